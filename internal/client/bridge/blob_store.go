package bridge

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"sync"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/store/blobs"
	"github.com/sortie-hpc/sortie/internal/task"
)

// slowFile is how long a value may take to be stored or read before the user is told of the wait.
const slowFile = 10 * time.Second

// blobStore uploads the job's large values, and releases each one when no later call can name it. No name is uploaded
// twice, so that the server's deletion of a blob cannot overtake an upload.
//
// A blob that the server refuses fails only the calls that need it. Such a call is still submitted, because Python has
// numbered it and other calls may wait for it, and is then canceled at once.
//
// The bridge's loop owns a blobStore. The forwarder may also use refusalOf.
type blobStore struct {
	destination
	notices io.Writer
	// await makes a request that the server may hold back.
	await    func(ctx context.Context, request func() error) error
	releases *releases

	parts     map[string]string            // each part's blob, whose name may end in a checksum, by Python's name
	functions map[[sha256.Size]byte]string // the blobs of the functions that steps can share, by their content
	steps     map[string]int               // how many steps that have not retired use each of those blobs

	refused      map[string]string         // the reason, by blob
	uncanceled   map[string][]task.Ordinal // the calls that need a refused blob, by reason
	refusedCalls sync.Map                  // the reason, by task
}

// destination is where a job's blobs go.
type destination struct {
	client *client.Client
	job    task.JobID
	local  *blobs.Blobs // the cluster's blob files, or nil if they are not on this host
}

func newBlobStore(
	to destination, notices io.Writer, releases *releases, await func(context.Context, func() error) error,
) *blobStore {
	return &blobStore{
		destination: to, notices: notices, await: await, releases: releases,
		parts: map[string]string{}, functions: map[[sha256.Size]byte]string{}, steps: map[string]int{},
		refused: map[string]string{}, uncanceled: map[string][]task.Ordinal{},
	}
}

// value makes a Value of a pickle. A large pickle becomes a blob.
func (s *blobStore) value(ctx context.Context, data []byte) (task.Value, error) {
	if len(data) <= task.MaxInlineValue {
		return task.Value{Data: data}, nil
	}
	name := s.withChecksum("sent-"+rand.Text(), data)
	return task.Value{Blob: name}, s.put(ctx, name, data)
}

// function is [blobStore.value] for the function of a step. Steps that differ only in their options share its blob.
func (s *blobStore) function(ctx context.Context, data []byte) (task.Value, error) {
	if len(data) <= task.MaxInlineValue {
		return task.Value{Data: data}, nil
	}
	content := sha256.Sum256(data)
	name, known := s.functions[content]
	if _, refused := s.refused[name]; refused || !known {
		value, err := s.value(ctx, data)
		if err != nil {
			return value, err
		}
		name = value.Blob
	}
	s.functions[content] = name
	s.steps[name]++
	return task.Value{Blob: name}, nil
}

// retire notes that a step has no tasks from next on, and so no longer needs the blob of its function.
func (s *blobStore) retire(name string, next task.Ordinal) {
	s.steps[name]--
	if s.steps[name] <= 0 {
		delete(s.steps, name)
		maps.DeleteFunc(s.functions, func(_ [sha256.Size]byte, each string) bool { return each == name })
		s.release(name, next)
	}
}

// dropPart releases a part at once, as Python keeps a part until its calls have ended.
func (s *blobStore) dropPart(part string) {
	s.release(s.parts[part], 0)
	delete(s.parts, part)
}

// release lets the server delete a blob, if there is one, once it has the tasks before neededBy and they have ended.
func (s *blobStore) release(name string, neededBy task.Ordinal) {
	if name != "" {
		delete(s.refused, name)
		s.releases.add(release{blob: name, neededBy: neededBy})
	}
}

// withChecksum adds to a name the checksum by which a reader notices damage. As with results, a cluster that ends with
// the script keeps its blobs too briefly to need a checksum.
func (s *blobStore) withChecksum(name string, data []byte) string {
	if s.local != nil && !s.local.Durable {
		return name
	}
	return blobs.WithDataChecksum(name, data)
}

// put sends a blob, and waits for room on the server's disk. A refusal is noted, and is not an error.
func (s *blobStore) put(ctx context.Context, name string, data []byte) error {
	err := s.await(ctx, func() error { return s.putWhileServerLives(ctx, name, data) })
	if err == nil {
		return nil
	}
	err = fmt.Errorf("cannot send a value of %s: %w", task.FormatBytes(int64(len(data))), err)
	if _, refused := errors.AsType[*api.Error](err); !refused {
		return err
	}
	s.refused[name] = err.Error()
	return nil
}

// putWhileServerLives repeats an upload that has timed out. The client of an embedded server has a short timeout, which
// also passes when the server's disk has merely filled up again.
func (s *blobStore) putWhileServerLives(ctx context.Context, name string, data []byte) error {
	for {
		err := s.client.Blobs(s.job).Put(ctx, name, data)
		if !errors.Is(err, client.ErrNoServer) {
			return err
		}
		if _, gone := s.client.Server(ctx); gone != nil {
			return err
		}
	}
}

// addPart stores a blob that Python has sent in a frame, or has written as a draft into the job's folder.
func (s *blobStore) addPart(ctx context.Context, m *message) error {
	if m.File == "" {
		name := s.withChecksum(m.Name, m.body)
		s.parts[m.Name] = name
		return s.put(ctx, name, m.body)
	}
	name, data := s.adopt(m)
	if data == nil {
		return nil
	}
	return s.put(ctx, name, data)
}

// adopt turns a part's draft into a blob with a hard link. On a file system without hard links, it returns the draft's
// content for an upload.
func (s *blobStore) adopt(m *message) (name string, upload []byte) {
	defer explainSlowFile(s.notices, "storing a large argument").Stop()
	defer removeDraft(m)
	name = m.Name
	if s.local.Durable {
		name = blobs.WithChecksum(name, m.File)
	}
	s.parts[m.Name] = name
	if s.local.Adopt(s.job, name, m.File) == nil {
		return name, nil
	}
	data, err := os.ReadFile(m.File)
	if err != nil {
		s.refused[name] = "cannot read a large argument back from the cluster's directory: " + err.Error()
		return name, nil
	}
	return name, data
}

// removeDraft deletes a message's file, if it has one.
func removeDraft(m *message) {
	if m.File != "" {
		_ = os.Remove(m.File)
	}
}

// arguments makes the Value of a call's arguments, and notes whether the call needs a blob that was refused.
func (s *blobStore) arguments(
	ctx context.Context, call task.Ordinal, data []byte, function string, parts []string,
) (task.Value, error) {
	args, err := s.value(ctx, data)
	if err != nil {
		return args, err
	}
	for i, part := range parts {
		parts[i] = s.parts[part]
	}
	args.Parts = parts
	defer s.release(args.Blob, call+1)
	if len(s.refused) == 0 {
		return args, nil
	}
	for _, name := range append([]string{args.Blob, function}, parts...) {
		if reason, refused := s.refused[name]; refused {
			s.refusedCalls.Store(task.ID{Job: s.job, Ordinal: call}, reason)
			s.uncanceled[reason] = append(s.uncanceled[reason], call)
			break
		}
	}
	return args, nil
}

// cancelRefused cancels, in the background, the calls that need a refused blob. It must follow their submission.
func (s *blobStore) cancelRefused(ctx context.Context, background *sync.WaitGroup) {
	for reason, calls := range s.uncanceled {
		// If the cancel fails, each call fails by itself, as no worker can fetch the blob.
		background.Go(func() { _, _ = s.client.Cancel(ctx, s.job, api.Cancel{Tasks: calls, Reason: reason}) })
	}
	clear(s.uncanceled)
}

// refusalOf says why a blob of a call was refused, or is empty. It forgets the answer.
func (s *blobStore) refusalOf(call task.ID) string {
	reason, _ := s.refusedCalls.LoadAndDelete(call)
	text, _ := reason.(string)
	return text
}

// explainSlowFile tells the user what the bridge is doing, unless the returned timer is stopped in time.
func explainSlowFile(notices io.Writer, doing string) *time.Timer {
	return time.AfterFunc(slowFile, func() {
		fmt.Fprintf(notices, "sortie: still %s after %s; the cluster's directory may be slow or hung\n",
			doing, slowFile)
	})
}

package bridge

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/store/blobs"
	"github.com/sortie-hpc/sortie/internal/task"
)

// slowFile is how long a value may take to be stored or read before the user is told of the wait.
const slowFile = 10 * time.Second

// blobStore uploads the job's large values, and deletes each one when nothing needs it any more.
//
// A blob that the server refuses fails only the calls that need it. Such a call is still submitted, because Python has
// numbered it and other calls may wait for it, and is then canceled at once.
//
// The bridge's loop owns a blobStore. The forwarder may also use users, localPath and refusalOf.
type blobStore struct {
	client  *client.Client
	job     task.JobID
	local   *blobs.Blobs // the cluster's blob files, or nil if they are not on this host
	notices io.Writer
	// await makes a request that the server may hold back.
	await func(ctx context.Context, request func() error) error
	users *blobUsers

	refused      map[string]string         // the reason, by blob
	uncanceled   map[string][]task.Ordinal // the calls that need a refused blob, by reason
	refusedCalls sync.Map                  // the reason, by ordinal
}

// value makes a Value of a pickle. A large pickle becomes a blob, which is held until the caller releases it.
func (s *blobStore) value(ctx context.Context, data []byte) (task.Value, error) {
	if len(data) <= task.MaxInlineValue {
		return task.Value{Data: data}, nil
	}
	name := s.withChecksum(fmt.Sprintf("sent-%x", sha256.Sum256(data)), data)
	return task.Value{Blob: name}, s.upload(ctx, name, data)
}

// withChecksum adds to a name the checksum by which a reader notices damage. As with results, a cluster that ends with
// the script keeps its blobs too briefly to need a checksum.
func (s *blobStore) withChecksum(name string, data []byte) string {
	if s.local != nil && !s.local.Durable {
		return name
	}
	return blobs.WithDataChecksum(name, data)
}

// upload holds a blob, and sends it unless the server has it.
func (s *blobStore) upload(ctx context.Context, name string, data []byte) error {
	if s.hold(name) {
		return nil
	}
	return s.put(ctx, name, data)
}

// hold adds a user to a blob, and reports whether the server has the blob. A blob that was refused gets another try.
func (s *blobStore) hold(name string) (stored bool) {
	_, refused := s.refused[name]
	delete(s.refused, name)
	return s.users.hold(name) && !refused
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

// addPart holds a blob that Python has sent in a frame, or has written as a draft into the job's folder.
func (s *blobStore) addPart(ctx context.Context, m *message) error {
	if m.File == "" {
		name := s.withChecksum(m.Name, m.body)
		s.users.namePart(m.Name, name)
		return s.upload(ctx, name, m.body)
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
	s.users.namePart(m.Name, name)
	if s.hold(name) || s.local.Adopt(s.job, name, m.File) == nil {
		return name, nil
	}
	data, err := os.ReadFile(m.File)
	if err != nil {
		s.refused[name] = "cannot read a large argument back from the cluster's directory: " + err.Error()
		return name, nil
	}
	return name, data
}

// removeDraft deletes a message's file, and reports whether the message had one.
func removeDraft(m *message) bool {
	if m.File != "" {
		_ = os.Remove(m.File)
	}
	return m.File != ""
}

// release handles a drop, release or sweep message. The blobs that it frees are deleted by the next sweep.
func (s *blobStore) release(m *message) {
	s.users.release(s.users.ofPart(m.Name))
	for _, call := range m.Ordinals {
		s.users.releaseFor(holder{call, true})
	}
}

// sweep deletes the blobs that nothing needs. A blob that cannot be deleted now is deleted with its job.
func (s *blobStore) sweep(ctx context.Context) error {
	for _, name := range s.users.takeUnused() {
		_ = s.client.Blobs(s.job).Delete(ctx, name)
	}
	return ctx.Err()
}

// arguments makes the Value of a call's arguments, and holds every blob that the call needs until the call has ended.
func (s *blobStore) arguments(
	ctx context.Context, call task.Ordinal, data []byte, function string, parts []string,
) (task.Value, error) {
	args, err := s.value(ctx, data)
	if err != nil {
		return args, err
	}
	for i, part := range parts {
		parts[i] = s.users.ofPart(part)
	}
	args.Parts = parts
	s.users.holdFor(holder{call: call}, args.Blob, function)
	s.users.holdFor(holder{call: call}, parts...)
	s.users.release(args.Blob)
	if len(s.refused) == 0 {
		return args, nil
	}
	for _, name := range append([]string{args.Blob, function}, parts...) {
		if reason, refused := s.refused[name]; refused {
			s.refusedCalls.Store(call, reason)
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
func (s *blobStore) refusalOf(call task.Ordinal) string {
	reason, _ := s.refusedCalls.LoadAndDelete(call)
	text, _ := reason.(string)
	return text
}

// localPath returns the file of an undamaged blob that Python can read in place, or "".
func (s *blobStore) localPath(name string) string {
	if s.local == nil || name == "" {
		return ""
	}
	path, err := s.local.Path(s.job, name)
	if err != nil || unix.Access(path, unix.R_OK) != nil || s.local.Verify(s.job, name) != nil {
		return ""
	}
	return path
}

// explainSlowFile tells the user what the bridge is doing, unless the returned timer is stopped in time.
func explainSlowFile(notices io.Writer, doing string) *time.Timer {
	return time.AfterFunc(slowFile, func() {
		fmt.Fprintf(notices, "sortie: still %s after %s; the cluster's directory may be slow or hung\n",
			doing, slowFile)
	})
}

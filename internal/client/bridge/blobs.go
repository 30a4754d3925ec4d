package bridge

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/store/blobs"
	"github.com/sortie-hpc/sortie/internal/task"
)

// blobUsers counts who needs each of the job's blobs: unfinished calls, steps, live futures and parts.
// A blob stays known until a sweep takes it, and no upload begins during a sweep, so a
// deletion never overtakes the upload of the same name. An empty name is no blob.
type blobUsers struct {
	mu     sync.Mutex
	users  map[string]int
	unused map[string]bool
	lent   map[task.Ordinal][]string // to calls that may yet run
	values map[task.Ordinal][]string // of futures
	parts  map[string]string         // the blob of each part, by Python's name for the part
}

func newBlobUsers() *blobUsers {
	return &blobUsers{
		users: map[string]int{}, unused: map[string]bool{},
		lent: map[task.Ordinal][]string{}, values: map[task.Ordinal][]string{}, parts: map[string]string{},
	}
}

// namePart notes which blob holds a part. The blob's name may end in a checksum, which Python does not know.
func (s *blobUsers) namePart(part, name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.parts[part] = name
}

// ofPart returns the name of the blob that holds a part.
func (s *blobUsers) ofPart(part string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return cmp.Or(s.parts[part], part)
}

// hold adds a user, and reports whether the server has the blob.
func (s *blobUsers) hold(name string) (stored bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.add(name)
}

func (s *blobUsers) release(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.drop(name)
}

// lend holds blobs until a call can run no more.
func (s *blobUsers) lend(call task.Ordinal, names ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range names {
		if name != "" {
			s.add(name)
			s.lent[call] = append(s.lent[call], name)
		}
	}
}

// finish takes back what a call was lent, and reports whether a sweep has work.
func (s *blobUsers) finish(call task.Ordinal) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	names := s.lent[call]
	s.drop(names...)
	delete(s.lent, call)
	return len(names) > 0 && len(s.unused) > 0
}

// holdValue holds a blob of a call's result until releaseValues.
func (s *blobUsers) holdValue(call task.Ordinal, name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.add(name)
	s.values[call] = append(s.values[call], name)
}

func (s *blobUsers) releaseValues(calls []task.Ordinal) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, call := range calls {
		s.drop(s.values[call]...)
		delete(s.values, call)
	}
}

func (s *blobUsers) releaseAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name := range s.users {
		s.unused[name] = true
	}
}

func (s *blobUsers) takeUnused() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var names []string
	for name := range s.unused {
		names = append(names, name)
		delete(s.users, name)
		delete(s.parts, blobs.WithoutChecksum(name))
	}
	clear(s.unused)
	return names
}

func (s *blobUsers) add(name string) (known bool) {
	_, known = s.users[name]
	s.users[name]++
	delete(s.unused, name)
	return known
}

func (s *blobUsers) drop(names ...string) {
	for _, name := range names {
		if s.users[name] > 0 {
			if s.users[name]--; s.users[name] == 0 {
				s.unused[name] = true
			}
		}
	}
}

// store makes a Value of a pickle. A large one is uploaded unless the server has it, and held.
func (b *bridge) store(ctx context.Context, data []byte) (task.Value, error) {
	if len(data) <= task.MaxInlineValue {
		return task.Value{Data: data}, nil
	}
	sum := sha256.Sum256(data)
	name := b.blobName("sent-"+hex.EncodeToString(sum[:]), data)
	return task.Value{Blob: name}, b.upload(ctx, name, data)
}

// blobName adds the checksum by which a reader notices damage. As with results, a cluster that ends with the script
// keeps its blobs too briefly to need a checksum.
func (b *bridge) blobName(name string, data []byte) string {
	if b.here != nil && !b.here.Durable {
		return name
	}
	return blobs.WithDataChecksum(name, data)
}

// upload holds a blob, and sends it unless the server has it.
func (b *bridge) upload(ctx context.Context, name string, data []byte) error {
	if b.holdStored(name) {
		return nil
	}
	return b.put(ctx, name, data)
}

// holdStored holds a blob, and reports whether the server has it. One that was refused gets another try.
func (b *bridge) holdStored(name string) bool {
	_, refused := b.refusals.blobs[name]
	delete(b.refusals.blobs, name)
	return b.blobs.hold(name) && !refused
}

// put waits for room on the server's disk. A blob that the server refuses fails only its calls.
func (b *bridge) put(ctx context.Context, name string, data []byte) error {
	err := b.withoutBlocking(ctx, func() error { return b.putPatiently(ctx, name, data) })
	if err == nil {
		return nil
	}
	err = fmt.Errorf("cannot send a value of %s: %w", task.FormatBytes(int64(len(data))), err)
	if _, refused := errors.AsType[*api.Error](err); !refused {
		return err
	}
	b.refusals.blobs[name] = err.Error()
	return nil
}

// putPatiently goes on for as long as the server lives. The client of an embedded one soon gives up,
// even on a server that has only run out of room again.
func (b *bridge) putPatiently(ctx context.Context, name string, data []byte) error {
	for {
		err := b.client.Blobs(b.job).Put(ctx, name, data)
		if !errors.Is(err, client.ErrNoServer) {
			return err
		}
		if _, gone := b.client.Server(ctx); gone != nil {
			return err
		}
	}
}

// addPart holds a blob that Python has sent, or has written into the job's folder.
func (b *bridge) addPart(ctx context.Context, m *message) error {
	if m.File == "" {
		name := b.blobName(m.Name, m.body)
		b.blobs.namePart(m.Name, name)
		return b.upload(ctx, name, m.body)
	}
	data, stored, err := b.adopt(m)
	name := b.blobs.ofPart(m.Name)
	if err != nil {
		b.refusals.blobs[name] = "cannot read a large argument back from the cluster's directory: " + err.Error()
	}
	if stored || err != nil {
		return nil
	}
	return b.put(ctx, name, data)
}

// adopt makes a blob of a part's file, or else returns the content, as some file systems have no hard links.
func (b *bridge) adopt(m *message) (data []byte, stored bool, err error) {
	defer b.explainSlowFile("storing a large argument").Stop()
	defer removeDraft(m)
	name := m.Name
	if b.here.Durable {
		name = blobs.WithChecksum(name, m.File)
	}
	b.blobs.namePart(m.Name, name)
	if b.holdStored(name) || b.here.Adopt(b.job, name, m.File) == nil {
		return nil, true, nil
	}
	data, err = os.ReadFile(m.File)
	return data, false, err
}

// removeDraft reports whether the message had a file.
func removeDraft(m *message) bool {
	if m.File != "" {
		_ = os.Remove(m.File)
	}
	return m.File != ""
}

// sweep deletes the blobs that nothing needs. One that it fails to delete goes with its job.
func (b *bridge) sweep(ctx context.Context) error {
	for _, name := range b.blobs.takeUnused() {
		_ = b.client.Blobs(b.job).Delete(ctx, name)
	}
	return ctx.Err()
}

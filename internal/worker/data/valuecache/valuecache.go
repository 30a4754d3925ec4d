// Package valuecache keeps a job's Python values as files on the node, and fetches each blob once.
package valuecache

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/node/scratch"
)

// Values that no call is using stay on the node within these limits, for each job. They are modest
// because the scratch folder is often memory.
const (
	idleValues    = 128 << 20 // bytes of those that were used once
	sharedPortion = 16        // those that were used again may have this fraction of the worker's memory
	// rememberedValues is how many evicted values are remembered by name. One that is wanted again counts as used
	// twice.
	rememberedValues = 256
)

// Cache holds one job's values. It is safe for concurrent use.
type Cache struct {
	fetch   Fetcher
	job     task.JobID
	scratch scratch.Folder
	within  string // the cache's folder within scratch

	mu             sync.Mutex
	byName, byPath map[string]*file
	made           int // entries so far
	once, shared   idleList
	gone           []string // names, oldest first
}

// Fetcher puts a blob into a file.
type Fetcher func(ctx context.Context, job task.JobID, name, path string) error

// idleList holds values that no call is using.
type idleList struct {
	values      []*file // oldest first
	size, limit int64
}

type file struct {
	name  string
	path  string // unique, so that the file can be removed without the lock
	users int
	list  *idleList // that holds the file while it has no users

	fetching chan struct{} // a lock whose wait can be canceled
	present  bool
	size     int64
}

// New returns a cache that writes into a folder within the worker's scratch folder. Mem is the worker's memory.
func New(fetch Fetcher, job task.JobID, folder scratch.Folder, within string, mem int64) *Cache {
	return &Cache{
		fetch: fetch, job: job, scratch: folder, within: within, byName: map[string]*file{}, byPath: map[string]*file{},
		once: idleList{limit: idleValues}, shared: idleList{limit: max(idleValues, mem/sharedPortion)},
	}
}

// Dir is the cache's folder, which is made on first use. Its owner removes it.
func (c *Cache) Dir() string { return filepath.Join(string(c.scratch), c.within) }

// MakeDir makes that folder, unless it is there.
func (c *Cache) MakeDir() error { return c.scratch.Make(c.within) }

// Name is equal for equal values, and "" for no value.
func Name(value task.Value) string {
	if value.Data == nil {
		return value.Blob
	}
	sum := sha256.Sum256(value.Data)
	return hex.EncodeToString(sum[:])
}

// Pin returns the path of a file that holds a value, or "" for no value. The file stays until it is unpinned.
func (c *Cache) Pin(ctx context.Context, value task.Value) (string, error) {
	name := Name(value)
	if name == "" {
		return "", nil
	}
	c.mu.Lock()
	entry := c.byName[name]
	if entry == nil {
		c.made++
		entry = &file{
			name: name, path: filepath.Join(c.Dir(), fmt.Sprint("value-", c.made)), list: &c.once,
			fetching: make(chan struct{}, 1),
		}
		c.byName[name], c.byPath[entry.path] = entry, entry
		if slices.Contains(c.gone, name) {
			entry.list = &c.shared
		}
	} else {
		if s := entry.list; entry.users == 0 {
			s.values = slices.DeleteFunc(s.values, func(other *file) bool { return other == entry })
			s.size -= entry.size
		}
		entry.list = &c.shared
	}
	entry.users++
	path := entry.path
	c.mu.Unlock()

	select {
	case entry.fetching <- struct{}{}:
		defer func() { <-entry.fetching }()
	case <-ctx.Done():
		return path, ctx.Err()
	}
	if err := c.MakeDir(); err != nil {
		return path, err
	}
	// A cleaner of /tmp may have removed the file. It spares one that was used lately.
	if now := time.Now(); entry.present && !errors.Is(os.Chtimes(path, now, now), fs.ErrNotExist) {
		return path, nil
	}
	size, err := c.write(ctx, value, path)
	entry.present = err == nil
	if err != nil {
		return path, fmt.Errorf("cannot fetch a value: %w", err)
	}
	entry.size = size
	return path, nil
}

// write gives the file its name only when it is whole, as a runner may still know that name from before a purge.
func (c *Cache) write(ctx context.Context, value task.Value, path string) (size int64, err error) {
	draft := path + ".draft"
	if value.Blob != "" {
		err = c.fetch(ctx, c.job, value.Blob, draft)
	} else {
		err = os.WriteFile(draft, value.Data, 0o600)
	}
	var info fs.FileInfo
	if err == nil {
		info, err = os.Stat(draft)
	}
	if err != nil {
		_ = os.Remove(draft)
		return 0, err
	}
	return info.Size(), os.Rename(draft, path)
}

// Share adds another pin to a path that the caller has already pinned, and returns the path.
func (c *Cache) Share(path string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if path != "" {
		c.byPath[path].users++
	}
	return path
}

// Unpin releases some paths, and evicts older values if the cache is over its limit. The released values stay whatever
// their size, because the next call may want them.
func (c *Cache) Unpin(paths ...string) {
	for _, path := range c.release(paths) {
		_ = os.Remove(path)
	}
}

func (c *Cache) release(paths []string) (evicted []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	once, shared := len(c.once.values), len(c.shared.values)
	for _, path := range paths {
		if path == "" {
			continue
		}
		entry := c.byPath[path]
		entry.users--
		if entry.users == 0 {
			entry.list.values = append(entry.list.values, entry)
			entry.list.size += entry.size
		}
	}
	return append(c.trim(&c.once, once), c.trim(&c.shared, shared)...)
}

// trim evicts the oldest values of a list until the list is within its limit. Only the first older values may be
// evicted, and only if the list has gained a value.
func (c *Cache) trim(s *idleList, older int) (evicted []string) {
	for spared := len(s.values) - older; spared > 0 && s.size > s.limit && len(s.values) > spared; {
		oldest := s.values[0]
		s.values = s.values[1:]
		s.size -= oldest.size
		delete(c.byName, oldest.name)
		delete(c.byPath, oldest.path)
		evicted = append(evicted, oldest.path)
		c.gone = append(c.gone[max(len(c.gone)-rememberedValues, 0):], oldest.name)
	}
	return evicted
}

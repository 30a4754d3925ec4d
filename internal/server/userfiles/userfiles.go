// Package userfiles offers the users' own files as values, to the workers that share no files with the server. Start
// with [Index.Name]. The index is only in memory: after a restart, a worker asks for its list of inputs again.
package userfiles

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/store/blobs"
	"github.com/sortie-hpc/sortie/internal/system/filestate"
	"github.com/sortie-hpc/sortie/internal/system/filetree"
)

// generationSize bounds the index, which remembers the files of two generations.
const generationSize = 2 * filetree.MaxEntries

// ErrUnlisted says that a value is of no file that is known and unchanged.
var ErrUnlisted = errors.New("the file has changed since it was listed")

// version tells a file from what it was before any change.
type version struct {
	path          string
	size, changed int64
}

func versionOf(path string, info fs.FileInfo) version {
	return version{path, info.Size(), filestate.Changed(info).UnixNano()}
}

// Index knows the names of files' contents, so that a file which many tasks read is itself read once. Any goroutine may
// use it, and its zero value is ready.
type Index struct {
	mu    sync.Mutex
	names recent[version, func() (string, error)]
	files recent[string, version]
}

// Name gives each file of some inputs the name of its content.
func (x *Index) Name(inputs *api.TaskInputs) error {
	var paths []string
	var entries []*api.FileEntry
	for _, tree := range slices.Concat(inputs.Reads, inputs.Earlier) {
		for i := range tree.Entries {
			if entry := &tree.Entries[i]; entry.Size > 0 {
				paths, entries = append(paths, filepath.Join(inputs.Dir, tree.Path, entry.Path)), append(entries, entry)
			}
		}
	}
	faults := make([]error, len(paths))
	filestate.InParallel(len(paths), func(i int) { entries[i].Value, faults[i] = x.name(paths[i], entries[i]) })
	for _, err := range faults {
		if err != nil {
			return fmt.Errorf("one of its inputs cannot be sent: %w", err)
		}
	}
	return nil
}

func (x *Index) name(path string, entry *api.FileEntry) (string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return "", err
	}
	// Within one tick of the file system's clock, a second change would leave the version the same.
	changed := filestate.Changed(info)
	time.Sleep(min(filestate.ClockTick(changed), time.Until(changed.Add(filestate.ClockTick(changed)))))
	known := versionOf(path, info)
	x.mu.Lock()
	read, found := x.names.get(known)
	if !found {
		read = sync.OnceValues(func() (string, error) { return blobs.NameOfFile(path) })
	}
	x.names.put(known, read)
	x.mu.Unlock()

	name, err := read()
	after, statErr := os.Stat(path)
	if err == nil && (statErr != nil || versionOf(path, after) != known || !filetree.Matches(entry, after)) {
		err = fmt.Errorf("%s: %w", path, filetree.ErrChanged)
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if err != nil {
		x.names.remove(known)
		return "", err
	}
	x.files.put(name, known)
	return name, nil
}

// Open returns the file that has a value's content.
func (x *Index) Open(name string) (io.ReadSeekCloser, error) {
	x.mu.Lock()
	known, found := x.files.get(name)
	x.mu.Unlock()
	if !found {
		return nil, ErrUnlisted
	}
	file, err := os.Open(known.path)
	if err != nil {
		return nil, err
	}
	opened := unchanged{file, file, known}
	if err := opened.check(); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return opened, nil
}

// unchanged reads a file for as long as it has some version, so that no reader gets all of another content.
type unchanged struct {
	io.ReadSeekCloser
	file  *os.File
	known version
}

func (u unchanged) Read(into []byte) (int, error) {
	n, err := u.file.Read(into)
	if err := u.check(); err != nil {
		return 0, err
	}
	return n, err
}

func (u unchanged) check() error {
	info, err := u.file.Stat()
	if err == nil && versionOf(u.known.path, info) != u.known {
		return fmt.Errorf("%s: %w", u.known.path, ErrUnlisted)
	}
	return err
}

// recent is a map that forgets the keys which have not been put for a generation or two.
type recent[K comparable, V any] struct{ young, old map[K]V }

func (r *recent[K, V]) get(key K) (V, bool) {
	if value, found := r.young[key]; found {
		return value, true
	}
	value, found := r.old[key]
	return value, found
}

func (r *recent[K, V]) put(key K, value V) {
	if r.young == nil || len(r.young) >= generationSize {
		r.young, r.old = map[K]V{}, r.young
	}
	r.young[key] = value
}

func (r *recent[K, V]) remove(key K) {
	delete(r.young, key)
	delete(r.old, key)
}

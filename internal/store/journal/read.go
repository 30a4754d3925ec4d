package journal

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Read passes the newest snapshot to restore, and each commit after it to apply. It calls neither
// when there is no journal, when a checksum fails, or when it refuses one with a [VersionError].
// A payload at which either fails or panics is a [DamageError] too.
// It changes nothing, so it may run beside a writer. The payloads share one buffer the size of
// the file: copy what is kept for long.
func Read(dir string, restore func(snapshot []byte) error, apply func(commit []byte) error) error {
	noted := readLength(dir) // first, as a writer may go on meanwhile
	path, data, err := loadAtLeast(dir, noted)
	if err != nil {
		return fmt.Errorf("cannot read the journal: %w", err)
	}
	if path == "" {
		return nil
	}
	snapshot, commits, err := decode(path, data, noted.sizeOf(path))
	if err != nil {
		return err
	}
	if err := use(restore, snapshot); err != nil {
		return &DamageError{Path: path, Offset: fileHeaderSize, Cause: fmt.Errorf("restore the snapshot: %w", err)}
	}
	for i, c := range commits {
		if err := use(apply, c.payload); err != nil {
			return &DamageError{Path: path, Offset: c.offset, Cause: fmt.Errorf("replay commit %d: %w", i+1, err)}
		}
	}
	return nil
}

// use turns a panic into an error, as a record may name something that does not exist.
func use(take func([]byte) error, payload []byte) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("it cannot be applied: %v", cause)
		}
	}()
	return take(payload)
}

// loadAtLeast is like load, but if the noted file has been deleted it returns that file's path with no data.
func loadAtLeast(dir string, noted length) (path string, data []byte, err error) {
	path, data, err = load(dir)
	if name, _ := parseName(filepath.Base(path)); err == nil && name.before(noted.name) {
		return filepath.Join(dir, noted.name.String()), nil, nil
	}
	return path, data, err
}

// load reads the newest file. The path is empty when there is none.
func load(dir string) (path string, data []byte, err error) {
	for {
		name, found, listErr := newest(dir)
		if listErr != nil && !errors.Is(listErr, fs.ErrNotExist) {
			return "", nil, listErr
		}
		previous := path
		path = filepath.Join(dir, name.String())
		if !found || path == previous {
			return "", nil, err
		}
		data, err = os.ReadFile(path)
		// A writer may have replaced the file, which NFS reports as ESTALE.
		if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.ESTALE) {
			return path, data, err
		}
	}
}

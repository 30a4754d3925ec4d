package disk

import (
	"cmp"
	"crypto/rand"
	"io"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	// ReserveSize is what a whole [Reserve] holds.
	ReserveSize = 4 << 20
	// reserveFloor is never spent, so that the next server can start.
	reserveFloor = 1 << 20
)

// Reserve is a file that only holds space, to be given up when the disk is full. It is safe for concurrent use.
type Reserve struct {
	Path string
	mu   sync.Mutex
}

func (r *Reserve) size() int64 {
	info, err := os.Stat(r.Path)
	if err != nil {
		return 0
	}
	return info.Size()
}

// Whole reports whether none of it has been spent or deleted.
func (r *Reserve) Whole() bool { return r.size() >= ReserveSize }

// Fill restores the reserve to its full size, and checks that more bytes would fit beside it. Writing is the only way
// to learn of a quota on every file system. After a failure the reserve is unchanged.
func (r *Reserve) Fill(more int64) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	had := min(r.size(), ReserveSize)
	file, err := os.OpenFile(r.Path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	lacking, keep := ReserveSize+more-had, had
	if lacking > 0 && unix.Fallocate(int(file.Fd()), 0, had, lacking) != nil {
		// Random bytes, as a file system that compresses would give zeros no room.
		_, err = io.CopyN(io.NewOffsetWriter(file, had), rand.Reader, lacking)
		if err == nil {
			err = SyncData(file)
		}
	}
	if err == nil {
		keep = ReserveSize
	}
	return cmp.Or(err, file.Truncate(keep), file.Close())
}

// TryNewFiles checks that a folder with a file could be made, as inodes run out apart from space.
func (r *Reserve) TryNewFiles() error {
	folder := r.Path + ".try"
	return cmp.Or(MakeDir(folder), os.WriteFile(filepath.Join(folder, "file"), nil, 0o600), os.RemoveAll(folder))
}

// Spend frees some of the reserve's bytes, and reports whether it had enough.
func (r *Reserve) Spend(bytes int64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	left := r.size() - bytes
	return left >= reserveFloor && os.Truncate(r.Path, left) == nil
}

// Remove deletes the reserve, and reports whether it existed.
func (r *Reserve) Remove() bool { return os.Remove(r.Path) == nil }

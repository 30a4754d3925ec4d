package disk

import (
	"cmp"
	"crypto/rand"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

const (
	// ReserveSize is what a whole [Reserve] holds.
	ReserveSize = 4 << 20
	// reserveFloor is kept back for the start of the next server.
	reserveFloor = 1 << 20
)

// Reserve is the path of a file that only holds space, to be given up when the disk is full.
type Reserve string

func (r Reserve) size() int64 {
	info, err := os.Stat(string(r))
	if err != nil {
		return 0
	}
	return info.Size()
}

// Whole reports whether none of it has been spent or deleted.
func (r Reserve) Whole() bool { return r.size() >= ReserveSize }

// Fill makes the reserve whole, and checks that so many more bytes would fit. That is the only
// way to learn of a quota on every file system. If it fails, the reserve is as it was.
func (r Reserve) Fill(more int64) error {
	had := min(r.size(), ReserveSize)
	file, err := os.OpenFile(string(r), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	lacking, keep := ReserveSize+more-had, had
	if lacking > 0 && unix.Fallocate(int(file.Fd()), 0, had, lacking) != nil {
		// Random bytes, as a file system that compresses would give zeros no room.
		if _, err = io.CopyN(io.NewOffsetWriter(file, had), rand.Reader, lacking); err == nil {
			err = SyncData(file)
		}
	}
	if err == nil {
		keep = ReserveSize
	}
	return cmp.Or(err, file.Truncate(keep), file.Close())
}

// Spend gives up so many bytes, and reports whether it had them to give.
func (r Reserve) Spend(bytes int64) bool {
	left := r.size() - bytes
	return left >= reserveFloor && os.Truncate(string(r), left) == nil
}

// Remove gives up all of it, and reports whether there was any.
func (r Reserve) Remove() bool { return os.Remove(string(r)) == nil }

package disk

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// IsFull reports whether a failure is for want of space, quota or inodes.
func IsFull(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

// Space measures the file system of a path. It knows nothing of quotas, and its total is 0 where the system does not
// say.
func Space(path string) (total, free int64) {
	var system unix.Statfs_t
	if unix.Statfs(path, &system) != nil {
		return 0, 0
	}
	return int64(system.Blocks) * system.Frsize, int64(system.Bavail) * system.Frsize
}

// SyncData writes an open file's data to its disk.
func SyncData(file *os.File) error {
	for {
		err := unix.Fdatasync(int(file.Fd()))
		if err == nil {
			return nil
		} else if !errors.Is(err, unix.EINTR) {
			return &os.PathError{Op: "sync", Path: file.Name(), Err: err}
		}
	}
}

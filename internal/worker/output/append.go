package output

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// SharedAppender returns a writer for a file to which several hosts append. On NFS each host would
// write at the end that it last saw, over the lines of the others. A lock makes it look again.
func SharedAppender(file *os.File) io.Writer {
	var system unix.Statfs_t
	if unix.Fstatfs(int(file.Fd()), &system) == nil && system.Type == unix.NFS_SUPER_MAGIC {
		return lockedFile{file}
	}
	return file
}

type lockedFile struct{ file *os.File }

func (f lockedFile) Write(data []byte) (int, error) {
	if err := f.lock(unix.F_WRLCK); err != nil {
		return 0, err
	}
	n, err := f.file.Write(data)
	return n, errors.Join(err, f.lock(unix.F_UNLCK))
}

func (f lockedFile) lock(kind int16) error {
	for {
		err := unix.FcntlFlock(f.file.Fd(), unix.F_OFD_SETLKW, &unix.Flock_t{Type: kind})
		if !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("lock the file that the task's nodes share", err)
		}
	}
}

package activity

import (
	"os"
	"path/filepath"

	"github.com/sortie-hpc/sortie/internal/system/disk"
)

// maxUnwritten bounds the memory that is used while the disk refuses writes. Later activity is dropped.
const maxUnwritten = 32 << 20

// appender adds to one file, and keeps what a full disk does not take until there is room.
type appender struct {
	path      string
	file      *os.File
	size      int64
	unwritten []byte
	closed    bool
}

func (a *appender) append(data []byte) (err error) {
	if len(a.unwritten) < maxUnwritten {
		a.unwritten = append(a.unwritten, data...)
	}
	if len(a.unwritten) == 0 || a.closed {
		return nil
	}
	if a.file == nil {
		if err := disk.MakeDir(filepath.Dir(a.path)); err != nil {
			return err
		}
		a.file, err = os.OpenFile(a.path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
		if err != nil {
			return err
		}
	}
	n, err := a.file.WriteAt(a.unwritten, a.size)
	a.size, a.unwritten = a.size+int64(n), a.unwritten[n:]
	if len(a.unwritten) == 0 {
		a.unwritten = nil
	}
	return err
}

func (a *appender) close() error {
	a.closed = true
	if a.file == nil {
		return nil
	}
	return a.file.Close()
}

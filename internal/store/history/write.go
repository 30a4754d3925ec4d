package history

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/sortie-hpc/sortie/internal/system/disk"
)

// writers is how many segments are written at once, which hides a file server's delay.
const writers = 16

// write is what one segment has pending.
type write struct {
	segment *segment
	start   int64
	data    []byte
	created bool
	err     error
}

// Sync writes every entry so far to the disk. It may be called again after a failure, and then writes the unsynced data
// again. The kernel drops data whose sync has failed, so a second sync alone would falsely report success.
func (s *Store) Sync() error {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.mu.Lock()
	writes := make([]write, 0, len(s.dirty))
	for _, g := range s.dirty {
		writes = append(writes, write{segment: g, start: g.start, data: g.pending})
	}
	s.mu.Unlock()

	var others sync.WaitGroup
	writeEvery := func(first int) {
		for i := first; i < len(writes); i += writers {
			writes[i].err = s.write(&writes[i])
		}
	}
	for first := 1; first < min(len(writes), writers); first++ {
		others.Go(func() { writeEvery(first) })
	}
	writeEvery(0)
	others.Wait()

	var err error
	s.mu.Lock()
	for _, w := range writes {
		err, s.dirUnsynced = cmp.Or(err, w.err), s.dirUnsynced || w.created
		if w.err == nil {
			s.release(w.segment, len(w.data))
		}
	}
	s.mu.Unlock()
	if err == nil && s.dirUnsynced && s.durable {
		err = errors.Join(disk.SyncDir(s.dir), disk.SyncDir(filepath.Dir(s.dir)))
		s.dirUnsynced = err != nil
	}
	return err
}

// write opens the file each time, so that no data goes into a file that a purge has deleted.
func (s *Store) write(w *write) error {
	path, g := s.path(w.segment), w.segment
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		if err := disk.MakeDir(s.dir); err != nil {
			return err
		}
		w.created, g.written = true, 0
		file, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	}
	if err != nil {
		return err
	}
	n, writeErr := file.WriteAt(w.data[g.written:], w.start+int64(g.written))
	if n > 0 && s.durable {
		err = disk.SyncData(file)
	}
	err = cmp.Or(err, file.Close())
	if err == nil {
		g.written += n
	}
	return cmp.Or(writeErr, err)
}

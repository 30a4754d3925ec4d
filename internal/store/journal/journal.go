// Package journal is an append-only, checksummed, versioned log of opaque payloads.
// Recover with [Read], then write with [Create].
//
// A commit survives a crash once [Journal.Commit] returns. Read drops a torn last commit and refuses damage anywhere
// else. Nothing is locked or mapped, because shared file systems do both badly. Instead each writer has an epoch and
// writes only to new files of its own. Only the newest file is read, so whatever a superseded writer still writes is
// ignored.
package journal

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/sortie-hpc/sortie/internal/system/disk"
)

const (
	// minGrowth keeps a small state from being written anew every few commits.
	minGrowth = 4 << 20
	// maxSpare keeps one huge commit from holding its buffer for good.
	maxSpare = 1 << 20
)

// Journal appends commits to the newest file of a directory. It is safe for concurrent use.
//
// A commit that has failed may be tried again, with the same payload. It is then written anew, as a
// second sync alone may report success for data that the kernel has dropped.
type Journal struct {
	dir string

	mu sync.Mutex
	// carried holds the commits since the snapshot of a compaction, and is nil while there is none.
	carried [][]byte
	// first is the snapshot, until the first file has been written.
	first []byte

	name          fileName
	file          *os.File
	dirUnsynced   bool  // the file has its name, but the directory has not been synced
	hasOlderFiles bool  // the earlier files have not been removed
	firstCommit   int64 // offset
	size          int64

	// stray is a newer file that may exist, because NFS can carry out a rename and still report a failure. It must be
	// removed, or a reader would take it instead of the current file.
	stray string

	noted  length
	spare  []byte
	failed bool // the last commit failed, so the file may end in a part of it
}

// Open prepares a journal that starts from a snapshot, and writes nothing until the first [Journal.Commit].
// That makes a new file, and removes the files that it replaces.
func Open(dir string, epoch uint32, snapshot []byte) (*Journal, error) {
	last, found, err := newest(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, writeError(dir, err)
	}
	if found && last.epoch > epoch {
		return nil, fmt.Errorf("the journal in %s is already at epoch %d, past this server's %d; "+
			"use the server that took over",
			dir, last.epoch, epoch)
	}
	name := fileName{epoch: epoch, number: 1}
	if found && last.epoch == epoch {
		name.number = last.number + 1
	}
	return &Journal{dir: dir, name: name, first: snapshot}, nil
}

// Create is [Open], and writes the file at once.
func Create(dir string, epoch uint32, snapshot []byte) (*Journal, error) {
	j, err := Open(dir, epoch, snapshot)
	if err == nil {
		err = j.Commit(nil)
	}
	if err != nil {
		return nil, err
	}
	return j, nil
}

// Commit appends a payload, whole or not at all. An empty payload is not recorded.
func (j *Journal) Commit(payload []byte) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	err := j.prepareFile()
	if err == nil && len(payload) > 0 {
		err = j.appendFrame(payload)
	}
	j.failed = err != nil
	if j.failed {
		return writeError(j.dir, err)
	}
	if j.carried != nil && len(payload) > 0 {
		j.carried = append(j.carried, bytes.Clone(payload))
	}
	return nil
}

// prepareFile does what an earlier call has left undone, so that the file is open and would be found after a crash.
func (j *Journal) prepareFile() error {
	if j.size == 0 {
		if err := makeDir(j.dir); err != nil {
			return err
		}
		next, err := startDraft(j.dir, j.name, j.first)
		if err == nil {
			err = j.moveTo(next)
		}
		if err != nil {
			return err
		}
	}
	if j.stray != "" {
		if err := os.Remove(j.stray); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		j.stray, j.dirUnsynced = "", true
	}
	// After a failure the file is opened again, because a file system that was remounted no longer knows the old
	// descriptor.
	if j.file == nil || j.failed {
		file, err := os.OpenFile(j.path(), os.O_WRONLY, 0)
		if err == nil {
			_, j.file = j.file.Close(), file
		} else if j.file == nil {
			return err
		}
	}
	if j.dirUnsynced {
		if err := disk.SyncDir(j.dir); err != nil {
			return err
		}
		j.dirUnsynced = false
	}
	if j.hasOlderFiles {
		j.hasOlderFiles = false
		removeBefore(j.dir, j.name)
	}
	return nil
}

func (j *Journal) path() string { return filepath.Join(j.dir, j.name.String()) }

// Missing reports whether the file has been deleted, as by a purge. A compaction writes it anew.
func (j *Journal) Missing() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	_, err := os.Stat(j.path())
	return j.size > 0 && errors.Is(err, fs.ErrNotExist)
}

// Restart gives up the file, and any commit that has failed. The next commit starts a new file from a snapshot.
// No compaction may be under way.
func (j *Journal) Restart(snapshot []byte) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.name.number += 2 // the next number may belong to a stray file
	j.first, j.size = snapshot, 0
}

// Compact begins to replace the snapshot and every commit so far with a new snapshot. The function that it returns does
// the writing, and commits may go on meanwhile. That function must return before the next Compact or Close. If it
// fails, the journal is unchanged.
func (j *Journal) Compact(snapshot []byte) (finish func() error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	name := fileName{epoch: j.name.epoch, number: j.name.number + 1}
	j.carried = [][]byte{}
	return func() error {
		next, err := startDraft(j.dir, name, snapshot)
		if err == nil {
			next.sync() // so that commits wait only for the sync of those that were carried
		}
		return writeError(j.dir, j.endCompaction(next, err))
	}
}

func (j *Journal) endCompaction(next *draft, err error) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	carried := j.carried
	j.carried = nil
	if err != nil {
		return err
	}
	for _, payload := range carried {
		next.add(payload)
	}
	if err := j.moveTo(next); err != nil {
		j.stray = filepath.Join(j.dir, next.name.String())
		return errors.Join(err, j.prepareFile())
	}
	return j.prepareFile()
}

// Growth returns the bytes committed since the snapshot, if there are enough of them to make [Journal.Compact] worth
// its cost. Otherwise, and during a compaction, it returns 0.
func (j *Journal) Growth() int64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	snapshot := j.firstCommit - fileHeaderSize - frameHeaderSize
	if growth := j.size - j.firstCommit; j.carried == nil && growth > max(minGrowth, snapshot) {
		return growth
	}
	return 0
}

// Size returns the size of the current file.
func (j *Journal) Size() int64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.size
}

// Close ends the file with an empty frame, so that later damage to the last commit is not taken
// for a torn write. Every commit is safe without that frame, and the file is released even if it fails.
func (j *Journal) Close() (err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.file == nil {
		return nil
	}
	if !j.failed && j.size > 0 {
		err = j.appendFrame(nil)
	}
	return writeError(j.dir, cmp.Or(err, j.file.Close()))
}

func (j *Journal) appendFrame(payload []byte) error {
	if len(payload) > maxPayload {
		return fmt.Errorf("%d bytes at once is over the limit of 4 GiB", len(payload))
	}
	frame := append(appendFrameHeader(j.spare[:0], j.name.salt(), j.size, payload), payload...)
	if cap(frame) <= maxSpare {
		j.spare = frame
	}
	_, err := j.file.WriteAt(frame, j.size)
	if err == nil {
		err = disk.SyncData(j.file)
	}
	if err == nil {
		j.size += int64(len(frame))
	}
	return err
}

// moveTo makes a draft the journal's file. Once the draft has its name, readers will use it, whatever fails afterwards.
func (j *Journal) moveTo(next *draft) error {
	if err := next.publish(); err != nil {
		return err
	}
	_ = j.file.Close() // its content no longer matters
	j.name, j.file, j.dirUnsynced, j.first = next.name, nil, true, nil
	j.firstCommit, j.size, j.hasOlderFiles, j.stray = next.firstCommit, next.size, true, ""
	return nil
}

// Package journal is an append-only, checksummed, versioned log of opaque payloads.
// Recover with [Read], then write with [Create].
//
// A commit survives a crash once [Journal.Commit] returns. Read drops a torn last commit and
// refuses damage anywhere else. Nothing is locked or mapped, as shared file systems do both badly.
// Instead each writer has an epoch and writes only to new files of its own, and only the newest
// file is read, so what a deposed writer still writes is ignored.
package journal

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	// minGrowth keeps a small state from being written anew every few commits.
	minGrowth = 4 << 20
	// maxSpare keeps one huge commit from holding its buffer for good.
	maxSpare = 1 << 20
)

// Journal appends commits to the newest file of a directory. Goroutines may share it.
//
// After any failure every later call fails: what reached the disk is then unknown, and a sync
// that is tried again may report success for data that the kernel has dropped.
type Journal struct {
	dir  string
	sync bool

	mu sync.Mutex
	// carried holds the commits since the snapshot of a compaction, and is nil while there is none.
	carried [][]byte

	name        fileName
	file        *os.File
	firstCommit int64 // offset
	size        int64

	spare []byte
	err   error
}

// Create starts a file that holds the snapshot, and removes the files that it replaces.
// Without sync, commits survive the death of the process but not that of the machine.
func Create(dir string, epoch uint32, snapshot []byte, sync bool) (*Journal, error) {
	if err := makeDir(dir, sync); err != nil {
		return nil, writeError(dir, err)
	}
	last, found, err := newest(dir)
	if err != nil {
		return nil, writeError(dir, err)
	}
	if found && last.epoch > epoch {
		return nil, fmt.Errorf("the journal in %s is already at epoch %d, past this server's %d; use the server that took over",
			dir, last.epoch, epoch)
	}
	name := fileName{epoch: epoch, number: 1}
	if found && last.epoch == epoch {
		name.number = last.number + 1
	}
	j := &Journal{dir: dir, sync: sync}
	// Even a journal that does not sync must not trade a durable file for one that is not.
	next, err := startDraft(dir, name, snapshot)
	if err == nil {
		err = j.moveTo(next, sync || found)
	}
	if err != nil {
		return nil, writeError(dir, err)
	}
	removeBefore(dir, name)
	return j, nil
}

// Commit appends a payload, whole or not at all. An empty payload is not recorded.
func (j *Journal) Commit(payload []byte) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.err != nil || len(payload) == 0 {
		return j.err
	}
	if j.carried != nil {
		j.carried = append(j.carried, bytes.Clone(payload))
	}
	return j.latch(j.appendFrame(payload))
}

// Compact sets out to replace the snapshot and every commit so far with a new snapshot. Finish does
// the writing, and commits may go on meanwhile. It must return before the next Compact, or Close.
func (j *Journal) Compact(snapshot []byte) (finish func() error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if err := j.err; err != nil {
		return func() error { return err }
	}
	name := fileName{epoch: j.name.epoch, number: j.name.number + 1}
	j.carried = [][]byte{}
	return func() error {
		next, err := startDraft(j.dir, name, snapshot)
		if err == nil {
			next.sync() // so that commits wait only for the sync of those that were carried
		}
		if err = j.endCompaction(next, err); err == nil {
			removeBefore(j.dir, name)
		}
		return err
	}
}

func (j *Journal) endCompaction(next *draft, err error) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	carried := j.carried
	if j.carried = nil; err != nil {
		return j.latch(err)
	}
	if j.err != nil {
		next.discard()
		return j.err
	}
	for _, payload := range carried {
		next.add(payload)
	}
	return j.latch(j.moveTo(next, true))
}

// Growth is the bytes of commits since the snapshot, once they have outgrown it enough to pay for
// [Journal.Compact]. It is 0 until then, and during a compaction.
func (j *Journal) Growth() int64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	if growth := j.size - j.firstCommit; j.carried == nil && growth > max(minGrowth, j.firstCommit-fileHeaderSize-frameHeaderSize) {
		return growth
	}
	return 0
}

// Close ends the file with an empty frame, so that later damage to the last commit is not taken
// for a torn write. It releases the file even when it fails.
func (j *Journal) Close() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.err == nil {
		j.err = j.latch(j.appendFrame(nil))
	}
	closeErr := j.file.Close()
	if j.err != nil {
		return j.err
	}
	if closeErr != nil {
		return j.latch(closeErr)
	}
	j.err = writeError(j.dir, os.ErrClosed)
	return nil
}

func (j *Journal) appendFrame(payload []byte) error {
	if err := checkSize(payload); err != nil {
		return err
	}
	frame := append(appendFrameHeader(j.spare[:0], j.name.salt(), j.size, payload), payload...)
	if cap(frame) <= maxSpare {
		j.spare = frame
	}
	if _, err := j.file.Write(frame); err != nil {
		return err
	}
	j.size += int64(len(frame))
	if !j.sync {
		return nil
	}
	for {
		if err := unix.Fdatasync(int(j.file.Fd())); !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("fdatasync", err)
		}
	}
}

// moveTo makes a draft the journal's file.
func (j *Journal) moveTo(next *draft, durable bool) error {
	file, err := next.publish(durable)
	if err != nil {
		return err
	}
	if j.file != nil {
		_ = j.file.Close() // its content no longer matters
	}
	j.name, j.file, j.size = next.name, file, next.size
	j.firstCommit = next.firstCommit
	return nil
}

// latch makes a failure permanent.
func (j *Journal) latch(err error) error {
	if err != nil {
		j.err = writeError(j.dir, err)
	}
	return j.err
}

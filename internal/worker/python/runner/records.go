package runner

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// A runner sends each log record as one message, the other way through the socket of its calls.
// The first byte says whether the rest is the record, or the path of a file that holds it.
const recordData, recordFile = 'D', 'F'

const (
	// RecordBuffer is the size of a buffer for [Runner.ReadRecord], with room to spare for any message.
	RecordBuffer = 64 << 10
	// maxRecord keeps one record from filling the memory of the server, and the link that other jobs share.
	maxRecord = 64 << 20
)

// RecordSocket is the descriptor to watch for [Runner.ReadRecord].
func (r *Runner) RecordSocket() int { return r.calls }

// WaitingRecords is the size of the messages that [Runner.ReadRecord] has yet to read.
func (r *Runner) WaitingRecords() int {
	size, _ := unix.IoctlGetUint32(r.calls, unix.SIOCINQ)
	return int(size)
}

// ReadRecord takes one message, and returns its size, or 0 if none waits. The record is nil if the message
// held none. With [io.EOF] no more can come. It may run beside the runner's other methods, but for Close.
func (r *Runner) ReadRecord(buffer []byte) (record []byte, size int, err error) {
	size, _, err = unix.Recvfrom(r.calls, buffer, unix.MSG_DONTWAIT|unix.MSG_TRUNC)
	switch {
	case errors.Is(err, unix.EAGAIN):
		return nil, 0, nil
	case err != nil || size == 0:
		return nil, 0, io.EOF
	case size > len(buffer):
		return nil, size, nil
	case buffer[0] == recordData:
		return slices.Clone(buffer[1:size]), size, nil
	case buffer[0] == recordFile:
		return r.takeRecordFile(string(buffer[1:size])), size, nil
	default:
		return nil, size, nil
	}
}

// takeRecordFile touches only the runner's own folder, as a call may write anything to the socket by mistake.
func (r *Runner) takeRecordFile(path string) []byte {
	if filepath.Dir(path) != filepath.Clean(r.folder) {
		return nil
	}
	info, err := os.Lstat(path)
	if err != nil || !info.Mode().IsRegular() {
		return nil
	}
	defer os.Remove(path) //nolint:errcheck // the folder goes with the job
	if info.Size() > maxRecord {
		return nil
	}
	record, err := os.ReadFile(path)
	if err != nil {
		return nil
	}
	return record
}

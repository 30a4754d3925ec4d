// Package intent keeps cancels and forgets safe while the journal cannot be written, as on a full disk.
// They go into a file whose space was taken beforehand, and a server that starts applies them again.
package intent

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"slices"
	"sync"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/system/disk"
	"github.com/sortie-hpc/sortie/internal/task"
)

// fileSize holds some hundreds of intents.
const fileSize = 64 << 10

// Intent is one request. The file has a line of JSON for each, and zeros elsewhere.
type Intent struct {
	Job task.JobID `json:"job"`
	// Client tells this job from a later job that got the same id after a crash.
	Client string     `json:"client"`
	Cancel api.Cancel `json:"cancel,omitzero"`
	Forget bool       `json:"forget,omitempty"`
}

// Log is the file of intents. It is safe for concurrent use.
type Log struct {
	path string

	mu      sync.Mutex
	lines   []line // by offset
	cleared uint64
}

// line is the place of one intent in the file. The intent is needed until the journal has committed its records up to
// mark.
type line struct {
	offset, size int
	mark         uint64
}

var errNoRoom = errors.New("the file of intents is full")

// Open returns the intents that an earlier server left. They stay in the file until after [Log.Adopt].
func Open(path string) (*Log, []Intent, error) {
	data, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, err
	}
	var left []Intent
	for text := range bytes.FieldsFuncSeq(data, func(r rune) bool { return r == 0 || r == '\n' }) {
		// A line that is torn was never acknowledged.
		if intent := (Intent{}); json.Unmarshal(text, &intent) == nil {
			left = append(left, intent)
		}
	}
	l := &Log{path: path}
	if used := len(bytes.TrimRight(data, "\x00")); used > 0 {
		l.lines = []line{{size: used, mark: unknown}}
	}
	return l, left, nil
}

const unknown = ^uint64(0)

// Adopt says that the intents from [Open] have been applied, in the journal's records up to mark.
func (l *Log) Adopt(mark uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.lines) > 0 && l.lines[0].mark == unknown {
		l.lines[0].mark = mark
	}
}

// Allocate grows the file to its full size. It writes real zeros, because space that was only reserved may need more
// room on its first use.
func (l *Log) Allocate() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	var size int
	if info, err := os.Stat(l.path); err == nil {
		size = int(info.Size())
	}
	if size >= fileSize {
		return nil
	}
	return l.write(make([]byte, fileSize-size), size)
}

// Add writes and syncs an intent, which has been applied in the journal's records up to mark.
func (l *Log) Add(intent Intent, mark uint64) error {
	text, err := json.Marshal(intent)
	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil || mark <= l.cleared {
		return err
	}
	next := line{size: len(text) + 1, mark: mark}
	if n := len(l.lines); n > 0 {
		next.offset = l.lines[n-1].offset + l.lines[n-1].size
	}
	if next.offset+next.size > fileSize {
		return errNoRoom
	}
	l.lines = append(l.lines, next) // even if the write fails, as it may yet reach the disk
	return l.write(append(text, '\n'), next.offset)
}

// Clear erases the intents that the journal now has, since its records up to mark are committed. No later request may
// be acknowledged before Clear returns. Otherwise a crash would let an old cancel undo a newer retry.
func (l *Log) Clear(mark uint64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cleared = max(l.cleared, mark)
	committed := func(line line) bool { return line.mark <= mark }
	for _, line := range l.lines {
		if !committed(line) {
			continue
		}
		if err := l.write(make([]byte, line.size), line.offset); err != nil {
			return err
		}
	}
	l.lines = slices.DeleteFunc(l.lines, committed)
	return nil
}

func (l *Log) write(data []byte, offset int) error {
	file, err := os.OpenFile(l.path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(data, int64(offset))
	if err == nil {
		err = disk.SyncData(file)
	}
	return cmp.Or(err, file.Close())
}

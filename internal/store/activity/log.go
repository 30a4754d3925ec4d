// Package activity records how the cluster's time was spent, and sums it up as a timeline, as costs and as advice.
// Start with [Log] and [Log.Read].
//
// No guarantee depends on this log, so it is never synced, and a part that cannot be read is skipped.
package activity

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"
	"sort"
	"strings"
	"sync"
	"time"
	"unsafe"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/task"
)

const (
	spanSize = int(unsafe.Sizeof(core.Interval{}))
	// brief is the longest span that several attempts may be joined into.
	brief = 100 * time.Millisecond
	// unjoined is how many spans of a server stay as they are, so that a small campaign shows each task.
	unjoined = 2000
	chunk    = 1024 // spans, read at once
)

// The files of earlier servers are kept, so each file's name says which layout it has.
const (
	spansFile = ".v1.spans" // spans as they lie in memory, in the order in which they were noted
	staysFile = ".v1.stays" // a line of JSON for each
)

// Log is a folder with two files for each epoch.
type Log struct {
	dir string

	mu           sync.Mutex
	pending      core.Activity
	added        int
	last         map[place]int // in pending.Spans
	writing      sync.Mutex
	spans, stays appender
	failing      bool
}

type place struct {
	worker uint32
	core   uint16
}

// Open prepares the log of one epoch. Its files are made by the first [Log.Flush].
func Open(dir string, epoch uint32) *Log {
	stem := filepath.Join(dir, fmt.Sprintf("%06d", epoch))
	return &Log{
		dir: dir, last: map[place]int{}, spans: appender{path: stem + spansFile},
		stays: appender{path: stem + staysFile},
	}
}

// Add keeps activity in memory until the next [Log.Flush].
func (l *Log) Add(a core.Activity) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pending.Uptimes = append(l.pending.Uptimes, a.Uptimes...)
	for _, span := range a.Intervals {
		at := place{uint32(span.Worker), span.Core}
		l.added++
		if i, found := l.last[at]; found && l.added > unjoined && join(&l.pending.Intervals[i], &span) {
			continue
		}
		l.last[at], l.pending.Intervals = len(l.pending.Intervals), append(l.pending.Intervals, span)
	}
}

func join(first, next *core.Interval) bool {
	whole := func(s *core.Interval) bool { return s.Width == uint32(s.Cores) && s.Outcome == core.IntervalDone }
	if !whole(first) || !whole(next) || first.Job != next.Job || first.Step != next.Step || first.Cores != next.Cores ||
		first.Borrowed != next.Borrowed || next.To.Since(first.From) > brief || first.Attempts == 1<<16-1 {
		return false
	}
	first.To, first.CPU, first.PeakMem = max(first.To, next.To), first.CPU+next.CPU, max(first.PeakMem, next.PeakMem)
	first.Attempts++
	return true
}

func bytesOf(spans []core.Interval) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(spans))), len(spans)*spanSize)
}

// Flush writes what was added, and keeps what it cannot write for the next call. Of several failures in a row it
// reports only the first.
func (l *Log) Flush() error {
	l.writing.Lock()
	defer l.writing.Unlock()
	l.mu.Lock()
	pending := l.pending
	l.pending = core.Activity{}
	clear(l.last)
	l.mu.Unlock()
	var lines bytes.Buffer
	for _, stay := range pending.Uptimes {
		_ = json.NewEncoder(&lines).Encode(stay) // it holds nothing that JSON cannot
	}
	err := errors.Join(l.spans.append(bytesOf(pending.Intervals)), l.stays.append(lines.Bytes()))
	wasFailing := l.failing
	l.failing = err != nil
	if wasFailing {
		return nil
	}
	return err
}

// Close writes the rest.
func (l *Log) Close() error {
	err := l.Flush()
	l.writing.Lock()
	defer l.writing.Unlock()
	return errors.Join(err, l.spans.close(), l.stays.close())
}

func (l *Log) files(kind string) []string {
	var paths []string
	entries, _ := os.ReadDir(l.dir)
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), kind) {
			paths = append(paths, filepath.Join(l.dir, entry.Name()))
		}
	}
	return paths
}

func (l *Log) readStays() (stays []core.Uptime) {
	for _, path := range l.files(staysFile) {
		text, _ := os.ReadFile(path)
		for line := range bytes.Lines(text) {
			var stay core.Uptime
			if json.Unmarshal(line, &stay) == nil {
				stays = append(stays, stay)
			}
		}
	}
	return stays
}

// readSpans yields the spans that were noted between two times. Each is valid until the next.
func (l *Log) readSpans(ctx context.Context, from, to task.Instant) iter.Seq[*core.Interval] {
	return func(yield func(*core.Interval) bool) {
		buffer := make([]core.Interval, chunk)
		for _, path := range l.files(spansFile) {
			if !scan(ctx, path, buffer, from,
				func(span *core.Interval) bool { return span.Noted > to || yield(span) }) {
				return
			}
		}
	}
}

func scan(
	ctx context.Context, path string, buffer []core.Interval, from task.Instant, yield func(*core.Interval) bool,
) bool {
	file, err := os.Open(path)
	if err != nil {
		return true
	}
	defer file.Close()
	size, _ := file.Seek(0, io.SeekEnd)
	read := func(first int, into []core.Interval) []core.Interval {
		n, _ := file.ReadAt(bytesOf(into), int64(first)*int64(spanSize))
		return into[:n/spanSize]
	}
	count := int(size) / spanSize
	next := sort.Search(count, func(i int) bool {
		one := read(i, buffer[:1])
		return len(one) == 0 || one[0].Noted.Add(brief) >= from || one[0].Noted == 0 // a crash may leave zeros
	})
	for ; next < count && ctx.Err() == nil; next += chunk {
		spans := read(next, buffer)
		for i := range spans {
			if !yield(&spans[i]) {
				return false
			}
		}
	}
	return true
}

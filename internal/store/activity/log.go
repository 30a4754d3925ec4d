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
	"os"
	"path/filepath"
	"sort"
	"sync"
	"time"
	"unsafe"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/system/disk"
	"github.com/sortie-hpc/sortie/internal/task"
)

const (
	intervalSize = int(unsafe.Sizeof(core.Interval{}))
	// longestJoined is the longest interval that several attempts may be joined into.
	longestJoined = 100 * time.Millisecond
	// unjoined is how many of a server's first intervals are never joined, so that a small campaign shows each task.
	unjoined = 2000
	chunk    = 1024 // intervals, read at once
)

// The files of earlier servers are kept, so each file's name says which layout it has.
const (
	intervalsFile = ".v1.spans" // intervals as they lie in memory, in the order in which they were noted
	uptimesFile   = ".v1.stays" // a line of JSON for each uptime of a worker or a block
)

// Log is a folder with two files for each epoch.
type Log struct {
	dir string

	mu                 sync.Mutex
	pending            core.Activity
	added              int
	last               map[place]int // in pending.Intervals
	writing            sync.Mutex
	intervals, uptimes appender
	failing            bool
}

type place struct {
	worker uint32
	core   uint16
}

// Open prepares the log of one epoch. Its files are made by the first [Log.Flush].
func Open(dir string, epoch uint32) *Log {
	stem := filepath.Join(dir, fmt.Sprintf("%06d", epoch))
	return &Log{
		dir: dir, last: map[place]int{}, intervals: appender{path: stem + intervalsFile},
		uptimes: appender{path: stem + uptimesFile},
	}
}

// Add keeps activity in memory until the next [Log.Flush].
func (l *Log) Add(a core.Activity) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pending.Uptimes = append(l.pending.Uptimes, a.Uptimes...)
	for _, interval := range a.Intervals {
		at := place{uint32(interval.Worker), interval.Core}
		l.added++
		if i, found := l.last[at]; found && l.added > unjoined && join(&l.pending.Intervals[i], &interval) {
			continue
		}
		l.last[at], l.pending.Intervals = len(l.pending.Intervals), append(l.pending.Intervals, interval)
	}
}

func join(first, next *core.Interval) bool {
	whole := func(s *core.Interval) bool { return s.Width == uint32(s.Cores) && s.Outcome == core.IntervalDone }
	if !whole(first) || !whole(next) || first.Job != next.Job || first.Step != next.Step || first.Cores != next.Cores ||
		first.Borrowed != next.Borrowed || next.To.Since(first.From) > longestJoined || first.Attempts == 1<<16-1 {
		return false
	}
	first.To, first.CPU, first.PeakMem = max(first.To, next.To), first.CPU+next.CPU, max(first.PeakMem, next.PeakMem)
	first.Attempts++
	return true
}

func bytesOf(intervals []core.Interval) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(intervals))), len(intervals)*intervalSize)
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
	for _, uptime := range pending.Uptimes {
		_ = json.NewEncoder(&lines).Encode(uptime) // it holds nothing that JSON cannot
	}
	err := errors.Join(l.intervals.append(bytesOf(pending.Intervals)), l.uptimes.append(lines.Bytes()))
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
	return errors.Join(err, l.intervals.close(), l.uptimes.close())
}

func (l *Log) readUptimes() (uptimes []core.Uptime) {
	for _, path := range disk.List(l.dir, uptimesFile) {
		text, _ := os.ReadFile(path)
		for line := range bytes.Lines(text) {
			var uptime core.Uptime
			if json.Unmarshal(line, &uptime) == nil {
				uptimes = append(uptimes, uptime)
			}
		}
	}
	return uptimes
}

// scanFile calls take for each interval of one file that was noted between two times.
// An interval is valid only during its call.
func scanFile(ctx context.Context, path string, from, to task.Instant, take func(*core.Interval)) {
	file, err := os.Open(path)
	if err != nil {
		return
	}
	defer file.Close()
	size, _ := file.Seek(0, io.SeekEnd)
	read := func(first int, into []core.Interval) []core.Interval {
		n, _ := file.ReadAt(bytesOf(into), int64(first)*int64(intervalSize))
		return into[:n/intervalSize]
	}
	buffer := make([]core.Interval, chunk)
	count := int(size) / intervalSize
	next := sort.Search(count, func(i int) bool {
		one := read(i, buffer[:1])
		return len(one) == 0 || one[0].Noted.Add(longestJoined) >= from || one[0].Noted == 0 // a crash may leave zeros
	})
	for ; next < count && ctx.Err() == nil; next += chunk {
		intervals := read(next, buffer)
		for i := range intervals {
			if intervals[i].Noted <= to {
				take(&intervals[i])
			}
		}
	}
}

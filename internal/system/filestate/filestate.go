// Package filestate tells whether files have changed. Start with [Of]. Sizes and times answer most questions. Where
// only the times differ, the contents are compared, as far as reading them is cheap.
package filestate

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"
	"syscall"
	"time"
)

const (
	// maxReadBytes and maxReadFiles bound what is read to compare one path by its content. A file that does not fit
	// is compared by its size and its time of modification.
	maxReadBytes = 64 << 20
	maxReadFiles = 1000
	// maxRemembered bounds the digests of contents that a process keeps, for the tasks that share an input.
	maxRemembered = 10_000
)

// State is what some files were like at one moment. Later releases read it, so a field's tag never changes.
type State struct {
	// Stamp is a digest of the names, sizes and times. It is empty if a change could have left those the same.
	Stamp   string `json:"stamp,omitempty"`
	Content string `json:"content"`
}

// Files are a file, the files in a folder, or the matches of a pattern, as they were when they were listed.
type Files struct {
	entries []entry
	stamp   string
	recent  bool
}

type entry struct {
	name string // without the path that was asked for, so that a copy of the files has the same content
	path string
	info fs.FileInfo
}

func newFiles(entries []entry, listed time.Time) *Files {
	f := &Files{entries: entries}
	var text []byte
	for _, e := range entries {
		if !e.info.Mode().IsRegular() {
			text = fmt.Appendln(text, e.name, e.info.Mode().Type())
			continue
		}
		changed := Changed(e.info)
		text = fmt.Appendln(text, e.name, e.info.Size(), e.info.ModTime().UnixNano(), changed.UnixNano())
		f.recent = f.recent || listed.Sub(changed).Abs() < ClockTick(changed)
	}
	f.stamp = Digest(text)
	return f
}

// ClockTick is how long after one change a second change may get the same time. Some file systems keep only seconds.
func ClockTick(changed time.Time) time.Duration {
	if changed.Nanosecond() == 0 {
		return 2 * time.Second
	}
	return 20 * time.Millisecond
}

// Changed is when a file was last written or renamed. No program can set this time back.
func Changed(info fs.FileInfo) time.Time { return time.Unix(info.Sys().(*syscall.Stat_t).Ctim.Unix()) }

// Digest is short, because a record holds several and nobody gains from forging one.
func Digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:10])
}

// Modified is the latest time at which one of the files was modified.
func (f *Files) Modified() (latest time.Time) {
	for _, e := range f.entries {
		if e.info.ModTime().After(latest) {
			latest = e.info.ModTime()
		}
	}
	return latest
}

// Changed is the latest time at which one of the files was written or renamed.
func (f *Files) Changed() (latest time.Time) {
	for _, e := range f.entries {
		if changed := Changed(e.info); changed.After(latest) {
			latest = changed
		}
	}
	return latest
}

// Count is the number of files in a folder and in the folders below it. It is 0 for a file.
func (f *Files) Count() (count int) {
	for _, e := range f.entries {
		if e.name != "" && !e.info.IsDir() {
			count++
		}
	}
	return count
}

// IsFile reports whether the files are one file, and not a folder or the matches of a pattern.
func (f *Files) IsFile() bool { return f.entries[0].name == "" && !f.entries[0].info.IsDir() }

// State reads as much of the files as is cheap.
func (f *Files) State() State {
	if f.recent {
		return State{Content: f.readContent()}
	}
	return State{Stamp: f.stamp, Content: contents.of(f)}
}

// Same reports whether the files are as they were in an earlier state.
func (f *Files) Same(earlier State) bool {
	return f.stamp == earlier.Stamp || f.State().Content == earlier.Content
}

func (f *Files) readContent() string {
	var text []byte
	bytesLeft, filesLeft := int64(maxReadBytes), maxReadFiles
	for _, e := range f.entries {
		text = fmt.Appendln(text, e.name, e.info.Mode().Type())
		if !e.info.Mode().IsRegular() {
			continue
		}
		var sum []byte
		if e.info.Size() <= bytesLeft && filesLeft > 0 {
			bytesLeft, filesLeft = bytesLeft-e.info.Size(), filesLeft-1
			sum = hashFile(e.path)
		}
		if sum == nil {
			sum = fmt.Append(nil, e.info.Size(), e.info.ModTime().UnixNano())
		}
		text = append(text, sum...)
	}
	return Digest(text)
}

// hashFile returns nil for a file that cannot be read.
func hashFile(path string) []byte {
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	sum := sha256.New()
	if _, err := io.Copy(sum, io.LimitReader(file, maxReadBytes)); err != nil {
		return nil
	}
	return sum.Sum(nil)
}

// contentCache remembers digests of contents by the files' path and stamp.
type contentCache struct {
	mu    sync.Mutex
	known map[[2]string]func() string
}

var contents contentCache

func (c *contentCache) of(f *Files) string {
	key := [2]string{f.entries[0].path, f.stamp}
	c.mu.Lock()
	if c.known == nil || len(c.known) >= maxRemembered {
		c.known = map[[2]string]func() string{}
	}
	if c.known[key] == nil {
		c.known[key] = sync.OnceValue(f.readContent)
	}
	read := c.known[key]
	c.mu.Unlock()
	return read()
}

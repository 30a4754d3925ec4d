// Package shellreport hears from shell text which of its commands failed. Start with [Source].
//
// All of a worker's shells write to one named pipe, which they open only to write a line. So a task needs no file or
// descriptor of its own, and its programs inherit none.
package shellreport

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"sync"
	"syscall"
)

// maxReports bounds what is kept for one shell, which may report in a loop.
const maxReports = 1024

// Pipe is the worker's end. It is safe for concurrent use.
type Pipe struct {
	path string
	// lasting is a path in /proc that leads to the pipe even after its name is removed. It does not work from a
	// container, and may be "".
	lasting string
	file    *os.File

	mu      sync.Mutex
	fd      uintptr
	buffer  [4096]byte
	rest    []byte // of a line that was read in part
	lastID  int
	reports map[string][]string
}

// open makes the pipe, and reads it until the process ends, so that no shell waits for room in it.
func open(path string) (*Pipe, error) {
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		return nil, fmt.Errorf("cannot make the pipe %s: %w", path, err)
	}
	fd, err := syscall.Open(path, syscall.O_RDWR|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("cannot open the pipe %s: %w", path, err)
	}
	p := &Pipe{path: path, fd: uintptr(fd), file: os.NewFile(uintptr(fd), path), reports: map[string][]string{}}
	raw, err := p.file.SyscallConn()
	if err != nil {
		return nil, err
	}
	go func() {
		_ = raw.Read(func(uintptr) (done bool) { // without it, Reports still reads the pipe
			p.mu.Lock()
			defer p.mu.Unlock()
			p.drain()
			return false
		})
	}()
	return p, nil
}

// Expect returns the id with which a new shell is to start its lines. [Pipe.Forget] must follow.
func (p *Pipe) Expect() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lastID++
	id := strconv.Itoa(p.lastID)
	p.reports[id] = nil
	return id
}

// Reports returns all that a shell has written so far, less its id.
func (p *Pipe) Reports(id string) []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.drain()
	return p.reports[id]
}

// Forget drops a shell's reports, and any that come later.
func (p *Pipe) Forget(id string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.reports, id)
}

func (p *Pipe) drain() {
	for {
		n, _ := syscall.Read(int(p.fd), p.buffer[:])
		if n <= 0 {
			return
		}
		lines := bytes.Split(append(p.rest, p.buffer[:n]...), []byte("\n"))
		p.rest = lines[len(lines)-1]
		for _, line := range lines[:len(lines)-1] {
			id, report, _ := bytes.Cut(line, []byte(" "))
			if kept, expected := p.reports[string(id)]; expected && len(kept) < maxReports {
				p.reports[string(id)] = append(kept, string(report))
			}
		}
	}
}

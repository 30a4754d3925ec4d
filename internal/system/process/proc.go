package process

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// procTimeout bounds a read in /proc. A process that is stuck on a file system, in an exec or
// in a page fault, may hold a lock that the read needs.
const procTimeout = time.Second

// procFile is one file of one process.
type procFile struct {
	pid  int
	name string
}

// blockedReads holds each procFile whose read has timed out and not yet returned. That read occupies a thread, so no
// second read of the file begins meanwhile.
var blockedReads sync.Map

// readProc returns what read gives, unless that blocks.
func readProc[T any](file procFile, read func(procfs.Proc) (T, error)) (T, error) {
	return readProcWithin(procTimeout, file, read)
}

func readProcWithin[T any](
	timeout time.Duration, file procFile, read func(procfs.Proc) (T, error),
) (value T, err error) {
	if _, blocked := blockedReads.Load(file); blocked {
		return value, os.ErrDeadlineExceeded
	}
	type answer struct {
		value T
		err   error
	}
	answers := make(chan answer, 1)
	go func() {
		var a answer
		var proc procfs.Proc
		proc, a.err = procOf(file.pid)
		if a.err == nil {
			a.value, a.err = read(proc)
		}
		answers <- a
	}()
	select {
	case a := <-answers:
		return a.value, a.err
	case <-time.After(timeout):
		skipUntil(file, func() { <-answers })
		return value, os.ErrDeadlineExceeded
	}
}

func skipUntil(file procFile, await func()) {
	blockedReads.Store(file, true)
	go func() {
		await()
		blockedReads.Delete(file)
	}()
}

func environOf(pid int) ([]string, error) {
	return readProc(procFile{pid, "environ"}, procfs.Proc.Environ)
}

// readStats returns the stats of those of some processes that exist. One goroutine reads them in turn,
// and if it blocks, another takes over.
func readStats(pids []int) (all []procfs.ProcStat) {
	for len(pids) > 0 {
		stats := make(chan *procfs.ProcStat, len(pids))
		abandoned := make(chan struct{})
		go sendStats(pids, stats, abandoned)
		timer := time.NewTimer(procTimeout)
		for blocked := false; !blocked && len(pids) > 0; timer.Reset(procTimeout) {
			select {
			case stat := <-stats:
				pids = pids[1:]
				if stat != nil {
					all = append(all, *stat)
				}
			case <-timer.C:
				blocked = true
				close(abandoned)
				skipUntil(procFile{pids[0], "stat"}, func() { <-stats })
			}
		}
		timer.Stop()
	}
	return all
}

func sendStats(pids []int, stats chan<- *procfs.ProcStat, abandoned <-chan struct{}) {
	for _, pid := range pids {
		stats <- statOf(pid)
		select {
		case <-abandoned:
			return
		default:
		}
	}
}

// statOf returns nil for a process that has gone. If the process's stat file blocks, only its name, parent and group
// are filled in.
func statOf(pid int) *procfs.ProcStat {
	if _, blocked := blockedReads.Load(procFile{pid, "stat"}); blocked {
		return statFromStatus(pid)
	}
	proc, err := procOf(pid)
	if err != nil {
		return nil
	}
	stat, err := proc.Stat()
	if err != nil {
		return nil
	}
	return &stat
}

// Status is the fields of /proc/PID/status, by name. Unlike the stat file, that file can be read without a lock.
type Status map[string]string

// ReadStatus returns no fields for a process that has gone.
func ReadStatus(pid int) Status {
	status := Status{}
	text, _ := os.ReadFile(fmt.Sprint("/proc/", pid, "/status"))
	for line := range strings.Lines(string(text)) {
		name, value, _ := strings.Cut(line, ":")
		status[name] = strings.TrimSpace(value)
	}
	return status
}

// HasSignal reports whether any of some masks, such as SigCgt, holds a signal.
func (s Status) HasSignal(signal syscall.Signal, masks ...string) bool {
	return slices.ContainsFunc(masks, func(name string) bool {
		mask, _ := strconv.ParseUint(s[name], 16, 64)
		return mask&(1<<(signal-1)) != 0
	})
}

func statFromStatus(pid int) *procfs.ProcStat {
	status := ReadStatus(pid)
	parent, err := strconv.Atoi(status["PPid"])
	if err != nil {
		return nil
	}
	group, _ := unix.Getpgid(pid)
	return &procfs.ProcStat{PID: pid, PPID: parent, PGRP: group, Comm: status["Name"], State: "D"}
}

var procFS = sync.OnceValues(procfs.NewDefaultFS)

func procOf(pid int) (procfs.Proc, error) {
	fs, err := procFS()
	if err != nil {
		return procfs.Proc{}, err
	}
	return fs.Proc(pid)
}

func allPIDs() (pids []int) {
	procs, _ := procfs.AllProcs()
	for _, proc := range procs {
		pids = append(pids, proc.PID)
	}
	return pids
}

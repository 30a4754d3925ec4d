package self

import (
	"errors"
	"math"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
)

const (
	limitOnProcesses = 6 // RLIMIT_NPROC, which counts threads too
	// laterThreads is how many this program may need beyond those that it starts with.
	laterThreads = 12
	// firstThreads is how many the runtime starts before any of this program's code can run.
	firstThreads = 6
	// WorkerThreads is what a worker and its keeper take, with one small task.
	WorkerThreads = 2*firstThreads + laterThreads + TaskThreads
	// TaskThreads is allowed for each task: a shell, a short pipeline, and the worker's thread that starts them.
	TaskThreads = 4
	// nearLimit is the room below which a few tasks could take the rest.
	nearLimit = 256
	// leastFiles is what a server needs, or a worker with one task.
	leastFiles = 24
)

// ProcessRoom returns how many more processes and threads `ulimit -u` allows this user. It stops counting at enough.
func ProcessRoom(enough int) int {
	limit := processLimit()
	var system syscall.Sysinfo_t
	if os.Getuid() == 0 || (syscall.Sysinfo(&system) == nil && limit-int(system.Procs) >= enough) {
		return enough
	}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		var tasks syscall.Stat_t
		isProcess := strings.Trim(entry.Name(), "0123456789") == ""
		if isProcess && syscall.Stat("/proc/"+entry.Name()+"/task", &tasks) == nil && int(tasks.Uid) == os.Getuid() {
			limit -= max(int(tasks.Nlink)-2, 1) // the folder has a link from each thread
		}
	}
	return min(max(limit, 0), enough)
}

func processLimit() int {
	limit := syscall.Rlimit{Cur: math.MaxInt32}
	_ = syscall.Getrlimit(limitOnProcesses, &limit)
	return int(min(limit.Cur, math.MaxInt32))
}

// CheckProcessRoom fails unless the user may start the needed number of further processes and threads.
func CheckProcessRoom(needed int) error { return lackOf(needed, ProcessRoom(needed)) }

func lackOf(needed, room int) error {
	if room >= needed {
		return nil
	}
	return errors.New("your limit of " + strconv.Itoa(processLimit()) + " processes and threads leaves room for " +
		strconv.Itoa(room) + " more, and sortie needs " + strconv.Itoa(needed) +
		"; raise `ulimit -u`, or end some of the processes that `ps -Lu $USER` lists")
}

func checkFileLimit() error {
	limit := syscall.Rlimit{Cur: leastFiles}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) // Go has raised it to the hard limit
	if limit.Cur >= leastFiles {
		return nil
	}
	return errors.New("your limit on open files is too low for even one task; start sortie where `ulimit -Hn` is " +
		"at least " + strconv.Itoa(leastFiles+1))
}

// holdThreads starts this program's threads now if the user is near the limit on processes. Go's runtime crashes when
// it cannot get a new thread, but it reuses the threads that it already has.
func holdThreads() error {
	room := ProcessRoom(nearLimit)
	if room < laterThreads || room == nearLimit {
		return lackOf(laterThreads, room)
	}
	var started, released sync.WaitGroup
	released.Add(1)
	defer released.Done()
	for range laterThreads - 2 { // the runtime may start some by itself meanwhile
		started.Add(1)
		go func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			started.Done()
			released.Wait()
		}()
		started.Wait()
	}
	return nil
}

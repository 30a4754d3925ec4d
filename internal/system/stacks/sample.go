package stacks

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/system/self"
)

// A process is sampled several times, because a single sample could catch one rank between two sleeps and set it apart
// from the others.
const (
	samples        = 9
	sampleInterval = 50 * time.Millisecond
)

var states = map[string]string{
	"R": api.ProcessRunning, "D": api.ProcessBlocked, "T": api.ProcessStopped, "t": api.ProcessStopped,
}

// activity is what a main thread does at one sample.
type activity struct{ state, syscall, file, waitChannel string }

type tally struct {
	seen     map[activity]int
	usual    activity
	since    time.Time
	firstCPU float64
}

// sample fills in each process's state and use of CPU.
func sample(targets []*target) {
	tallies := make([]tally, len(targets))
	for round := range samples {
		if round > 0 {
			time.Sleep(sampleInterval)
		}
		for i, s := range targets {
			stat, alive := s.stat()
			if !alive {
				s.State = api.ProcessExited
				continue
			}
			s.Name = stat.Comm // it may have been about to exec
			t := &tallies[i]
			if t.seen == nil {
				t.seen, t.since, t.firstCPU = map[activity]int{}, time.Now(), stat.CPUTime()
			} else {
				s.CPUPercent = int(math.Round(100 * (stat.CPUTime() - t.firstCPU) / time.Since(t.since).Seconds()))
			}
			now := activity{state: cmp.Or(states[stat.State], api.ProcessSleeping)}
			if now.state == api.ProcessSleeping || now.state == api.ProcessBlocked {
				now.syscall, now.file = s.systemCall()
				if channel := s.read("wchan"); channel != "0" {
					now.waitChannel = channel
				}
			}
			t.seen[now]++
			if t.seen[now] >= t.seen[t.usual] {
				t.usual = now
			}
			s.State, s.WaitChannel = t.usual.state, t.usual.waitChannel
			s.Syscall, s.File = t.usual.syscall, t.usual.file
		}
	}
}

// systemCall names the call in which the main thread waits, and its file if it has one.
func (s *target) systemCall() (name, file string) {
	fields := strings.Fields(s.read("syscall"))
	if len(fields) < 2 || self.Emulator() != "" { // the numbers would be another architecture's
		return "", ""
	}
	number, err := strconv.Atoi(fields[0])
	if err != nil || number < 0 {
		return "", ""
	}
	name = callsOnFiles[number]
	if name != "" {
		if fd, err := strconv.ParseUint(fields[1], 0, 31); err == nil {
			file, _ = os.Readlink(s.path(fmt.Sprint("fd/", fd)))
		}
	}
	return cmp.Or(name, otherCalls[number], "system call "+fields[0]), file
}

// callsOnFiles take a descriptor first.
var callsOnFiles = map[int]string{
	unix.SYS_READ: "read", unix.SYS_READV: "readv", unix.SYS_PREAD64: "pread",
	unix.SYS_WRITE: "write", unix.SYS_WRITEV: "writev", unix.SYS_PWRITE64: "pwrite",
	unix.SYS_FSYNC: "fsync", unix.SYS_FDATASYNC: "fdatasync", unix.SYS_FSTAT: "fstat", unix.SYS_FTRUNCATE: "ftruncate",
	unix.SYS_FLOCK: "flock", unix.SYS_FCNTL: "fcntl", unix.SYS_IOCTL: "ioctl", unix.SYS_GETDENTS64: "getdents",
	unix.SYS_ACCEPT: "accept", unix.SYS_ACCEPT4: "accept", unix.SYS_CONNECT: "connect",
	unix.SYS_RECVFROM: "recv", unix.SYS_RECVMSG: "recvmsg", unix.SYS_SENDTO: "send", unix.SYS_SENDMSG: "sendmsg",
}

var otherCalls = func() map[int]string {
	calls := map[int]string{
		unix.SYS_FUTEX: "futex", unix.SYS_NANOSLEEP: "nanosleep", unix.SYS_CLOCK_NANOSLEEP: "nanosleep",
		unix.SYS_PPOLL: "poll", unix.SYS_PSELECT6: "select", unix.SYS_EPOLL_PWAIT: "epoll_wait",
		unix.SYS_WAIT4: "wait", unix.SYS_WAITID: "wait", unix.SYS_RT_SIGSUSPEND: "sigsuspend",
		unix.SYS_RT_SIGTIMEDWAIT: "sigwait",
		unix.SYS_OPENAT:          "open", unix.SYS_CLOSE: "close", unix.SYS_STATX: "stat", unix.SYS_STATFS: "statfs",
		unix.SYS_FACCESSAT: "access", unix.SYS_MKDIRAT: "mkdir", unix.SYS_UNLINKAT: "unlink",
		unix.SYS_RENAMEAT: "rename",
		unix.SYS_CHDIR:    "chdir", unix.SYS_SYNC: "sync", unix.SYS_MMAP: "mmap", unix.SYS_MSYNC: "msync",
		unix.SYS_CLONE: "clone", unix.SYS_CLONE3: "clone", unix.SYS_EXECVE: "execve", unix.SYS_SEMTIMEDOP: "semop",
		unix.SYS_RESTART_SYSCALL: "restart_syscall",
	}
	maps.Copy(calls, architectureCalls)
	return calls
}()

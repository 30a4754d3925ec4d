package process

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

const (
	// idleJob is how long a background job may do nothing before it is taken never to end.
	idleJob = 5 * time.Second
	// idleDaemon is the same for a process in a session of its own, such as an ssh master, which is meant to stay.
	idleDaemon = 250 * time.Millisecond
	// busyShare is the part of a core above which processes are at work. A monitor that wakes now and then is below it.
	busyShare = 0.5
	// busyBytes is the same for what they read and write in a second, as an upload needs little of a core.
	busyBytes = 256 << 10
	// maxCheckInterval bounds the pause between two checks, each of which reads all of /proc.
	maxCheckInterval = time.Second
)

// Background follows what some processes left running when they exited, as after `./simulate > out &`
// or `./simulate > >(gzip > out.gz)`. To kill that at once would cut its output short.
type Background struct {
	leaders     []*Process
	began, next time.Time
	active      time.Time            // when they last did some work
	work        map[identity]float64 // the work that each had done by then, in busy seconds
	left        []procfs.ProcStat
}

// FindBackground returns nil if the exited processes left nothing running. That common case costs only a few system
// calls.
func FindBackground(leaders ...*Process) *Background {
	if !slices.ContainsFunc(leaders, func(p *Process) bool { return p.groupLives() || p.hasOrphan() }) {
		return nil
	}
	now := time.Now()
	return &Background{leaders: leaders, began: now, active: now}
}

// GroupsLive reports whether the group of any of some processes still has a member.
func GroupsLive(leaders ...*Process) bool { return slices.ContainsFunc(leaders, (*Process).groupLives) }

// groupLives reaps first, as a zombie still counts as a member.
func (p *Process) groupLives() bool {
	var peak inheritedPeak
	for syscall.Kill(-p.PID, 0) == nil {
		if reaped, _ := p.reaper.reapOne(-p.PID, unix.WNOHANG, &peak); !reaped {
			return true
		}
	}
	return false
}

// hasOrphan finds a descendant that has left the group, as `timeout` and `setsid` do.
func (p *Process) hasOrphan() bool {
	return slices.ContainsFunc(p.reaper.orphans(), func(pid int) bool {
		environment, err := environOf(pid)
		// A process in the middle of an exec shows no environment.
		return err == nil && (len(environment) == 0 || slices.Contains(environment, p.mark))
	})
}

// childList is the file that lists the children of the main thread, to which Linux hands orphans. Some kernels are
// built without it.
var childList = sync.OnceValue(func() *os.File {
	file, _ := os.Open(fmt.Sprintf("/proc/self/task/%d/children", os.Getpid()))
	return file
})

func (r *Reaper) orphans() (pids []int) {
	var list [8 << 10]byte
	size, _ := childList().ReadAt(list[:], 0)
	for word := range strings.FieldsSeq(string(list[:size])) {
		pid, _ := strconv.Atoi(word)
		pids = append(pids, pid)
	}
	pids = r.unknown(pids)
	if len(pids) == 0 {
		return nil
	}
	r.starting.Lock() // a child that has only just been started is then known
	defer r.starting.Unlock()
	return r.unknown(pids)
}

func (r *Reaper) unknown(pids []int) []int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(pids, func(pid int) bool { return r.running[pid] != nil || r.isUnkillable(pid) })
}

// Check returns when to check again, or a zero time once the wait is over. If it has given up on idle background jobs,
// it also returns a line for the task's stderr.
func (b *Background) Check(now time.Time) (next time.Time, message string) {
	if now.Before(b.next) {
		return b.next, ""
	}
	b.left = b.find()
	if len(b.left) == 0 && !GroupsLive(b.leaders...) {
		return time.Time{}, ""
	}
	b.noteWork(now)
	session, _ := unix.Getsid(0)
	jobs := slices.DeleteFunc(slices.Clone(b.left), func(stat procfs.ProcStat) bool {
		// A daemon with an open file may not have finished it.
		return stat.Session != session && writtenFiles(stat.PID) == nil
	})
	switch idleFor := now.Sub(b.active); {
	case len(jobs) == 0 && idleFor >= idleDaemon:
		return time.Time{}, ""
	case idleFor >= idleJob:
		return time.Time{}, "sortie: the command left " + names(jobs) +
			" idle in the background, which is now killed; " +
			"if it had work to do, end the script with `wait`\n"
	}
	b.next = now.Add(min(2*time.Millisecond+now.Sub(b.began)/4, maxCheckInterval))
	return b.next, ""
}

// WrittenFiles lists the files that the processes which were left at the last look have open for writing.
func (b *Background) WrittenFiles() (files []string) {
	for _, stat := range b.left {
		files = append(files, writtenFiles(stat.PID)...)
	}
	return files
}

func writtenFiles(pid int) []string {
	files, _ := readProc(procFile{pid, "fd"}, func(procfs.Proc) ([]string, error) { return listWrittenFiles(pid), nil })
	return files
}

func listWrittenFiles(pid int) (files []string) {
	links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	for _, link := range links {
		// The mode of such a link says how its descriptor was opened.
		opened, closed := os.Lstat(link)
		target, gone := os.Stat(link)
		if closed == nil && gone == nil && opened.Mode()&0o200 != 0 && target.Mode().IsRegular() {
			path, _ := os.Readlink(link)
			files = append(files, path)
		}
	}
	return files
}

// Overdue names the remaining processes once they have run for longer than an idle job could. Until then it returns "".
func (b *Background) Overdue(now time.Time) string {
	if now.Sub(b.began) < 2*idleJob {
		return ""
	}
	return names(b.left)
}

func (b *Background) find() (left []procfs.ProcStat) {
	members := b.leaders[0].reaper.membersByLeader()
	for _, leader := range b.leaders {
		left = append(left, members[leader]...)
	}
	return left
}

// noteWork counts a wait for a core, for a disk or for a slow reader as work too.
func (b *Background) noteWork(now time.Time) {
	work, added, running := map[identity]float64{}, 0.0, false
	for _, stat := range b.left {
		id := identity{stat.PID, stat.Starttime}
		stat.UTime += uint(stat.CUTime + stat.CSTime) // a loop of brief commands works through its children
		work[id] = stat.CPUTime()/busyShare + float64(bytesMoved(stat.PID))/busyBytes
		added += work[id] - b.work[id]
		running = running || stat.State == "R" || stat.State == "D" || waitsForReader(stat.PID)
	}
	if running || added > max(now.Sub(b.active), time.Second).Seconds() {
		b.active, b.work = now, work
	}
}

func waitsForReader(pid int) bool {
	channel, _ := readProc(procFile{pid, "wchan"}, procfs.Proc.Wchan)
	return strings.Contains(channel, "pipe_write")
}

// bytesMoved is 0 where Linux does not tell.
func bytesMoved(pid int) uint64 {
	counts, _ := readProc(procFile{pid, "io"}, procfs.Proc.IO)
	return counts.RChar + counts.WChar
}

func names(processes []procfs.ProcStat) string {
	const most = 5
	var all []string
	for _, stat := range processes {
		all = append(all, stat.Comm)
	}
	all = slices.Compact(slices.Sorted(slices.Values(all)))
	return strings.Join(all[:min(len(all), most)], ", ")
}

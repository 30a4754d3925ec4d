package process

import (
	"fmt"
	"os"
	"time"

	"github.com/prometheus/procfs"
)

// clockTick is the unit of the times in /proc, on every architecture that sortie is built for.
const clockTick = 10 * time.Millisecond

// Meter measures the CPU and memory use of all that a [Reaper] has started, except for processes that were excluded. It
// is not safe for concurrent use.
type Meter struct {
	reaper *Reaper
	// unrelated holds the node's other processes. They can never become our descendants, so each is read only once.
	unrelated map[int]bool
	last      reading
}

type reading struct {
	at  time.Time
	mem int64
	// total includes the processes that have ended, as their parents took over their time.
	total time.Duration
	each  map[identity]time.Duration
}

// NewMeter takes the first reading.
func (r *Reaper) NewMeter() *Meter {
	m := &Meter{reaper: r}
	m.last = m.read()
	return m
}

// Read returns how many cores were kept busy since the last reading, and how much memory is held now.
func (m *Meter) Read() (cores float64, mem int64) {
	now := m.read()
	if now.total < m.last.total { // a process may have ended between its parent's reading and its own
		now = m.read()
	}
	// The total forgets a process that none of ours waited for, such as an engine's container.
	var survivors time.Duration
	for id, spent := range now.each {
		if before, known := m.last.each[id]; known {
			survivors += spent - before
		}
	}
	cores = float64(max(now.total-m.last.total, survivors)) / float64(max(now.at.Sub(m.last.at), clockTick))
	m.last = now
	return cores, now.mem
}

func (m *Meter) read() reading {
	r, self := m.reaper, os.Getpid()
	now := reading{at: time.Now(), each: map[identity]time.Duration{}}
	children, byPID, unrelated := processTable{}, map[int]procfs.ProcStat{}, map[int]bool{}
	proxied, unmetered := r.proxiedAndUnmetered()
	var unknown []int
	for _, pid := range allPIDs() {
		if m.unrelated[pid] && len(proxied) == 0 {
			unrelated[pid] = true
		} else if !unmetered[pid] {
			unknown = append(unknown, pid)
		}
	}
	for _, stat := range readStats(unknown) {
		children[stat.PPID], byPID[stat.PID] = append(children[stat.PPID], stat), stat
	}
	// A process counts as unrelated only if all its ancestors are known. One whose parent has just ended may be ours.
	for _, stat := range byPID {
		if _, parentRead := byPID[stat.PPID]; stat.PPID == 0 || (m.unrelated[stat.PPID] && !parentRead) {
			for _, member := range children.appendTree(nil, stat) {
				unrelated[member.PID] = true
			}
		}
	}
	var tree []procfs.ProcStat
	for _, root := range append(proxied, self) {
		if stat, alive := byPID[root]; alive {
			tree = children.appendTree(tree, stat)
		}
	}
	var mostShared int64
	for _, member := range tree {
		if _, first := byPID[member.PID]; !first { // a container's tree may be within ours
			continue
		}
		delete(byPID, member.PID)
		delete(unrelated, member.PID)
		now.total += time.Duration(member.CUTime+member.CSTime) * clockTick
		if member.PID == self {
			continue
		}
		own := time.Duration(member.UTime+member.STime) * clockTick
		now.total, now.each[identity{member.PID, member.Starttime}] = now.total+own, own
		private, shared := resident(member.PID)
		now.mem, mostShared = now.mem+private, max(mostShared, shared)
	}
	// Ranks map the same libraries and segments, and the exact sum would stall them to walk their page tables.
	now.mem += mostShared
	now.total -= time.Duration(r.unmeteredTime.Load())
	m.unrelated = unrelated
	return now
}

func resident(pid int) (private, shared int64) {
	var size, all int64
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
	_, _ = fmt.Sscan(string(text), &size, &all, &shared)
	page := int64(os.Getpagesize())
	return (all - shared) * page, shared * page
}

// proxiedAndUnmetered lists the roots of the proxied trees, and the processes that a [Meter] leaves out.
func (r *Reaper) proxiedAndUnmetered() (proxied []int, unmetered map[int]bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	unmetered = map[int]bool{}
	for pid, p := range r.running {
		if root := int(p.proxyFor.Load()); root != 0 {
			proxied = append(proxied, root)
		} else if p.unmetered.Load() {
			unmetered[pid] = true
		}
	}
	return proxied, unmetered
}

// ExcludeFromMeter keeps a process that belongs to no task out of what a [Meter] reads.
func (p *Process) ExcludeFromMeter() { p.unmetered.Store(true) }

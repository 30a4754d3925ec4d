package process

import (
	"errors"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

const (
	// A sweep reads all of /proc, so routine sweeps are spaced out. The pause is at least sweepPause, and at least
	// sweepPauseFactor times as long as the last sweep took.
	sweepPause       = 200 * time.Millisecond
	sweepPauseFactor = 100
	// execTime is how long a new child may still show the size of this process.
	execTime = 50 * time.Millisecond
)

type sweeper struct {
	urgent chan chan struct{}
	due    chan struct{}
	// seen holds the owner of each process at the last sweep. It identifies a process that has since lost its parent
	// and has no mark.
	seen map[identity]*Process
}

// identity identifies a process even though pids are reused.
type identity struct {
	pid   int
	birth uint64
}

// sweepNow returns after a sweep that began after the call.
func (r *Reaper) sweepNow() {
	done := make(chan struct{})
	r.urgent <- done
	<-done
}

func (r *Reaper) sweepWhenAsked() {
	var timer <-chan time.Time
	pause := sweepPause
	for {
		var askers []chan struct{}
		due := r.due
		if timer != nil {
			due = nil
		}
		select {
		case <-due:
			timer = time.After(pause)
			continue
		case <-timer:
			timer = nil
		case asker := <-r.urgent:
			for askers = append(askers, asker); len(r.urgent) > 0; {
				askers = append(askers, <-r.urgent)
			}
		}
		began := time.Now()
		killed := r.sweep()
		pause = min(max(sweepPause, sweepPauseFactor*time.Since(began)), 10*sweepPause)
		for round := 0; killed && round < 10; round++ {
			time.Sleep(time.Millisecond)
			killed = r.sweep()
		}
		for _, asker := range askers {
			close(asker)
		}
	}
}

// sweep kills the descendants whose task has ended, and measures the trees that have a limit.
// It reports whether it killed any.
func (r *Reaper) sweep() (killed bool) {
	began := time.Now()
	children := readChildren()
	r.starting.Lock() // once this lock is held, every child that was just seen is in running
	running := r.copyRunning()
	r.starting.Unlock()

	trees := map[*Process][]procfs.ProcStat{}
	for _, root := range children[os.Getpid()] {
		if r.isUnkillable(root.PID) {
			continue
		}
		owner, doomed := r.ownerOf(root, running, children[os.Getpid()])
		if owner != nil {
			trees[owner] = children.appendTree(trees[owner], root)
		} else if doomed {
			killed = killAll(children.appendTree(nil, root)) || killed
		}
	}
	r.seen = map[identity]*Process{}
	for _, p := range running {
		terminate := p.terminate.Swap(false)
		for _, member := range trees[p] {
			r.seen[identity{member.PID, member.Starttime}] = p
			if terminate && member.PGRP != p.PID {
				_ = syscall.Kill(member.PID, syscall.SIGTERM)
			}
		}
		if limit := p.memLimit.Load(); limit > 0 {
			if began.Sub(p.startedAt) > execTime {
				p.measure(trees[p], limit)
			}
			wake(r.due)
		}
	}
	return killed
}

func (r *Reaper) copyRunning() map[int]*Process {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.running)
}

// ownerOf finds the Process to which one of our children belongs. If there is no owner, doomed says whether the child's
// task has certainly ended.
func (s *sweeper) ownerOf(
	child procfs.ProcStat, running map[int]*Process, siblings []procfs.ProcStat,
) (owner *Process, doomed bool) {
	for _, leader := range []int{child.PID, child.PGRP} {
		if p := running[leader]; p != nil {
			return p, false
		}
	}
	environment, unread := environOf(child.PID)
	if i := slices.IndexFunc(environment, func(v string) bool { return strings.HasPrefix(v, markPrefix) }); i >= 0 {
		for _, p := range running {
			if p.mark == environment[i] {
				return p, false
			}
		}
		return nil, true
	}
	if p := s.seen[identity{child.PID, child.Starttime}]; p != nil {
		if running[p.PID] == p {
			return p, false
		}
		return nil, true
	}
	if errors.Is(unread, os.ErrDeadlineExceeded) || child.Starttime == 0 { // its mark or its age cannot be read
		return nil, false
	}
	// It has cleared its environment, so it may belong to any process that is older.
	return nil, !slices.ContainsFunc(siblings, func(sibling procfs.ProcStat) bool {
		return running[sibling.PID] != nil && sibling.Starttime <= child.Starttime
	})
}

func (p *Process) measure(tree []procfs.ProcStat, limit int64) {
	var used int64
	for _, member := range tree {
		used += int64(member.ResidentMemory())
	}
	// Resident sizes count a shared page once for each process. The proportional size is exact but slow to read, so it
	// is used only to confirm that the limit is exceeded.
	if used > limit && len(tree) > 1 {
		used = proportionalSize(tree)
	}
	p.peakMem.Store(max(used, p.peakMem.Load()))
	if used > limit {
		p.notifyOwner()
	}
}

// proportionalSize sums a tree's memory, and counts each shared page once. If a process cannot be read, the result is
// at least that process's resident size.
func proportionalSize(tree []procfs.ProcStat) int64 {
	const slowestWalk = 4 << 30 // bytes a second, as Linux looks at every page for this
	var sum, least int64
	for _, member := range tree {
		resident := int64(member.ResidentMemory())
		timeout := procTimeout + time.Duration(resident/slowestWalk)*time.Second
		rollup, err := readProcWithin(timeout, procFile{member.PID, "smaps_rollup"}, procfs.Proc.ProcSMapsRollup)
		sum += int64(rollup.Pss)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			least = max(least, resident)
		}
	}
	return max(sum, least)
}

// processTable lists the live processes by their parent's pid.
type processTable map[int][]procfs.ProcStat

func readChildren() processTable {
	children := processTable{}
	for _, stat := range readStats(allPIDs()) {
		if isLive(stat) {
			children[stat.PPID] = append(children[stat.PPID], stat)
		}
	}
	return children
}

// isLive counts a zombie with threads, which is a live process whose main thread has ended.
func isLive(stat procfs.ProcStat) bool { return stat.State != "Z" || stat.NumThreads > 1 }

// appendTree appends a process and all its descendants.
func (t processTable) appendTree(tree []procfs.ProcStat, root procfs.ProcStat) []procfs.ProcStat {
	next := len(tree)
	for tree = append(tree, root); next < len(tree); next++ {
		tree = append(tree, t[tree[next].PID]...)
	}
	return tree
}

func killAll(processes []procfs.ProcStat) (killed bool) {
	for _, p := range processes {
		killed = syscall.Kill(p.PID, syscall.SIGKILL) == nil || killed
	}
	return killed
}

// Birth returns the start time of a live process, which tells it from a later process with the same pid.
func Birth(pid int) (birth uint64, alive bool) {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return 0, false
	}
	stat, err := proc.Stat()
	return stat.Starttime, err == nil && stat.State != "Z"
}

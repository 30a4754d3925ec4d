package process

import (
	"sync"
	"time"
)

// ExitPoll is how often to check [Process.Exit] when another goroutine owns [Process.Notify].
const ExitPoll = 50 * time.Millisecond

// Gone reports whether the process has exited or been released.
func (p *Process) Gone() bool { return p.Exit() != nil || p.released.Load() }

// WaitAsProxy waits until the process is gone. Meanwhile the process's memory limit also applies to the tree under the
// pid root, which something else started on its behalf, as a container engine does. With a root of 0 it only waits.
func (p *Process) WaitAsProxy(root int) {
	p.proxyFor.Store(int64(root))
	var measured time.Time
	for ; !p.Gone(); time.Sleep(ExitPoll) {
		limit := p.memLimit.Load()
		if limit == 0 || root == 0 || time.Since(measured) < sweepPause {
			continue
		}
		measured = time.Now()
		if stat := statOf(root); stat != nil {
			p.measure(recentProcessTable().appendTree(nil, *stat), limit)
		}
	}
}

var recent struct {
	sync.Mutex
	table   processTable
	staleAt time.Time
}

// recentProcessTable lets all proxied trees share one reading of /proc, which is repeated no more often than a sweep.
func recentProcessTable() processTable {
	recent.Lock()
	defer recent.Unlock()
	if began := time.Now(); began.After(recent.staleAt) {
		recent.table = readChildren()
		recent.staleAt = began.Add(min(max(sweepPause, sweepPauseFactor*time.Since(began)), 10*sweepPause))
	}
	return recent.table
}

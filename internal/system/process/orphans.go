package process

import "sync"

// keptFailures bounds how many failed orphans are remembered. Only the last few are ever asked about.
const keptFailures = 4096

// failedOrphans remembers the exit codes of adopted processes that failed, as their own parents never saw those.
type failedOrphans struct {
	mu            sync.Mutex
	recent, older map[int]int // by pid
}

func (f *failedOrphans) note(pid, code int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.recent, pid)
	delete(f.older, pid)
	if code == 0 {
		return
	}
	if f.recent == nil || len(f.recent) == keptFailures {
		f.older, f.recent = f.recent, map[int]int{}
	}
	f.recent[pid] = code
}

// OrphanFailure returns the exit code of an adopted process that has lately failed, or else 0.
func (r *Reaper) OrphanFailure(pid int) int {
	r.orphanFailures.mu.Lock()
	defer r.orphanFailures.mu.Unlock()
	return max(r.orphanFailures.recent[pid], r.orphanFailures.older[pid])
}

package placement

import (
	"slices"

	"github.com/sortie-hpc/sortie/internal/task"
)

// headroom is the most of each resource that is free on any one node, among the nodes that gained room between two
// versions. It is measured when one request finds no room, and then turns a thousand others away without a search.
type headroom struct {
	since, until Version
	cores        int
	mem          int64
	gpu          bool
}

// measureHeadroom looks at the nodes that have gained room since a version, or with 0 at every open node.
func (l *Ledger) measureHeadroom(since Version) {
	s := headroom{since: since, until: l.version}
	for e := l.gains.Front(); e != nil; e = e.Next() {
		n := e.Value.(*node)
		if since != 0 && n.gainedAt <= since {
			break
		}
		if n.open && n.freeCores > 0 {
			s.cores, s.mem = max(s.cores, n.freeCores), max(s.mem, n.size.Mem-n.usedMem)
			s.gpu = s.gpu || (len(n.gpuUsed) > 0 && slices.Min(n.gpuUsed) < task.WholeGPU)
		}
	}
	l.headroom = s
}

// MayFit is false only where [Ledger.Fit] would find nothing for a request with no reservation, and costs far less.
func (l *Ledger) MayFit(r *Request) bool {
	needs, s := &r.Needs, &l.headroom
	if needs.Width() > l.open.freeCores {
		return false
	}
	within := needs.CPUs <= s.cores && needs.Mem <= s.mem && (needs.GPUs == 0 || s.gpu)
	if within || s.until != l.version || l.knownFullAt(r) < s.since {
		return true
	}
	r.missedAt = l.version
	return false
}

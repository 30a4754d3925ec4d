package sim

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// store is a model of one worker's large values, and of its transfers.
type store struct {
	*worker
	copies map[protocol.ValueID]*protocol.Copy
	wants  map[protocol.ValueID]*fetch
	// cutUntil is when this worker reaches other workers directly again.
	cutUntil task.Instant
}

// fetch is a value that a worker is getting, with the parts that wait for it.
type fetch struct {
	waiters []*part
	keep    bool
	busy    bool // a transfer is under way
}

func sortedIDs[V any](m map[protocol.ValueID]V) []protocol.ValueID {
	return slices.SortedFunc(maps.Keys(m), func(a, b protocol.ValueID) int {
		return cmp.Or(cmp.Compare(a.Job, b.Job), cmp.Compare(a.Name, b.Name))
	})
}

// tell sends news, which is lost if the worker is not connected. The next hello then says how things stand.
func (s *store) tell(news protocol.ValueNews) {
	if s.link != nil {
		_ = s.link.toServer(&protocol.FromWorker{Values: &news}) // a simulated write does not fail
	}
}

func (s *store) listAll() *protocol.ValueNews {
	news := &protocol.ValueNews{}
	for _, id := range sortedIDs(s.copies) {
		news.Held = append(news.Held, *s.copies[id])
	}
	for _, id := range sortedIDs(s.wants) {
		news.Wanted = append(news.Wanted, protocol.Want{ValueID: id})
	}
	return news
}

func (s *store) add(id protocol.ValueID, kept bool) {
	if c := s.named[id]; c != nil {
		c.item.holders = append(c.item.holders, s.worker)
	}
	s.copies[id] = &protocol.Copy{ValueID: id, Size: s.sizes[id], Kept: kept}
	s.tell(protocol.ValueNews{Held: []protocol.Copy{*s.copies[id]}})
}

// remove says nothing of a value that is being fetched, like the real store, because Gone would end that want.
func (s *store) remove(id protocol.ValueID) {
	delete(s.copies, id)
	if s.wants[id] == nil {
		s.tell(protocol.ValueNews{Gone: []protocol.ValueID{id}})
	}
}

// get has a part wait for a value, unless the value is here.
func (s *store) get(p *part, id protocol.ValueID) {
	if s.copies[id] != nil {
		s.tally["values that were found in place"]++
		return
	}
	if s.wants[id] == nil {
		s.wants[id] = &fetch{}
		s.tell(protocol.ValueNews{Wanted: []protocol.Want{{ValueID: id}}})
	}
	s.wants[id].waiters = append(s.wants[id].waiters, p)
	p.lacking++
}

func (s *store) obeyValue(order *protocol.ValueOrder) {
	id := order.ValueID
	switch c := s.copies[id]; {
	case order.Drop:
		delete(s.copies, id)
	case order.Missing:
		s.endFetch(id, false)
	case order.Source != nil && c == nil:
		s.transfer(id, order.Source, order.Keep)
	case c == nil:
		s.remove(id)
	case order.Store:
		s.after(s.lag(5*latency), func() { s.whenAwake(func() { s.upload(id) }) })
	default:
		s.add(id, c.Kept || order.Keep)
	}
}

func (s *store) upload(id protocol.ValueID) {
	switch {
	case s.copies[id] == nil:
		s.remove(id)
	case s.now < s.disk.fullUntil:
		s.tell(protocol.ValueNews{Unstored: []protocol.ValueID{id}})
	default:
		s.tally["stored values"]++
		s.disk.blobs[id], s.copies[id].Kept = true, false
		s.tell(protocol.ValueNews{Stored: []protocol.ValueID{id}})
	}
}

func (s *store) transfer(id protocol.ValueID, source *protocol.Source, keep bool) {
	if s.wants[id] == nil && keep {
		s.wants[id] = &fetch{}
	}
	f := s.wants[id]
	if f == nil {
		s.tell(protocol.ValueNews{Unwanted: []protocol.ValueID{id}})
		return
	}
	f.keep = f.keep || keep
	if f.busy {
		return
	}
	f.busy = true
	s.after(s.lag(20*time.Millisecond), func() {
		s.whenAwake(func() {
			f.busy = false
			switch {
			case s.wants[id] != f:
			case source.Peer == nil:
				s.arriveFromServer(id, f)
			case s.reach(id, source):
				s.tally["transfers between workers"]++
				s.endFetch(id, true)
			default:
				s.tally["failed transfers"]++
				s.tell(protocol.ValueNews{Wanted: []protocol.Want{{ValueID: id, Failed: source.Peer.Token}}})
			}
		})
	})
}

// reach reports whether a peer gives a value.
func (s *store) reach(id protocol.ValueID, source *protocol.Source) bool {
	i := slices.IndexFunc(s.workers, func(k *worker) bool { return k.identity.Token == source.Peer.Token })
	if i < 0 || s.workers[i].frozen {
		return false
	}
	peer := s.workers[i].store
	if s.now < max(s.cutUntil, peer.cutUntil) {
		if !source.Relay || s.server == nil {
			return false
		}
		s.tally["relayed transfers"]++
	}
	if peer.copies[id] == nil {
		peer.remove(id)
	}
	return peer.copies[id] != nil
}

func (s *store) arriveFromServer(id protocol.ValueID, f *fetch) {
	if s.disk.blobs[id] {
		s.tally["transfers from the server"]++
		s.endFetch(id, true)
		return
	}
	for _, p := range f.waiters {
		s.require(!s.counts(p), "%v is gone from the directory, while task %v needs it", id, p.Task)
	}
	s.tell(protocol.ValueNews{Unwanted: []protocol.ValueID{id}})
	s.endFetch(id, false)
}

// counts reports whether a part is running, and the server may still take its report.
func (s *store) counts(p *part) bool {
	return s.find(p.Attempt) == p && p.running() && s.server != nil && s.server.state.View.Parts(p.Attempt) != nil
}

func (s *store) endFetch(id protocol.ValueID, arrived bool) {
	f := s.wants[id]
	if f == nil {
		return
	}
	delete(s.wants, id)
	if arrived {
		s.add(id, f.keep)
	}
	if arrived && f.keep {
		s.tally["moved values"]++
	}
	for _, p := range f.waiters {
		p.lacking--
		switch {
		case s.find(p.Attempt) != p || !p.running():
		case !arrived:
			s.tally["attempts with a lost input"]++
			s.attempts[p.Attempt].excused = true
			s.finish(p, task.InputLost)
		case p.lacking == 0:
			s.run(p)
		}
	}
	s.proceed()
}

// makeRoom evicts some copies, as a full node does. It stores a kept copy first.
func (s *store) makeRoom() {
	for _, id := range sortedIDs(s.copies) {
		if s.copies[id].Kept && s.chance(0.3) {
			s.upload(id)
		}
		if !s.copies[id].Kept && s.chance(0.7) {
			s.tally["evicted copies"]++
			s.remove(id)
		}
	}
}

// saveKept is what a worker does for its values as it leaves.
func (s *store) saveKept() {
	for _, id := range sortedIDs(s.copies) {
		if s.copies[id].Kept {
			s.upload(id)
		}
	}
}

func (s *store) keepsAny() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(s.copies)), func(c *protocol.Copy) bool { return c.Kept })
}

// hasLeftovers reports whether a result of an attached executor is here. A run ends only once those are dropped.
func (s *store) hasLeftovers() bool {
	return slices.ContainsFunc(sortedIDs(s.copies), func(id protocol.ValueID) bool {
		return s.named[id] != nil && s.jobOf[id.Job].attached
	})
}

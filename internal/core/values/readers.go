package values

import (
	"cmp"
	"slices"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// This file answers those who are about to read a value: the script, and the scheduler on behalf of a call.

// Location is where the large values of a call that is done are. At most one field is set.
type Location struct {
	// Holders has the workers for each value that is not in the cluster's directory, by the value's name.
	Holders          map[string][]api.Peer
	Waiting, Failure string
}

// Locate finds the values of a call that is done, for a client. It has them made again if they are lost, and with
// stored it has them put into the cluster's directory. An answer with neither Waiting nor Failure counts as a reading.
func (t *Table) Locate(id task.ID, stored bool) Location {
	c := t.Lineage.call(id)
	switch {
	case c != nil && c.Changed:
		return Location{Failure: t.Lineage.Fault(id)}
	case c == nil || !c.onlyOnWorkers() || !t.server.Live:
		return Location{}
	}
	if !c.asked || (stored && !c.toStore) {
		c.asked, c.toStore = true, c.toStore || stored
		t.Lineage.mark(c)
	}
	at, lost := Location{Holders: map[string][]api.Peer{}}, len(c.Parts) == 0
	for i := range c.Parts {
		if c.Parts[i].Stored {
			continue
		}
		v := cmp.Or(t.copies.values[c.idOf(&c.Parts[i])], &value{})
		lost = lost || v.search == notFound
		for _, h := range v.holders {
			if w := t.cluster.Worker(h.node.id); w.Connected {
				at.Holders[v.id.Name] = append(at.Holders[v.id.Name], w.Peer)
			}
		}
		if at.Holders[v.id.Name] == nil {
			at.Waiting = "the worker that has its value does not answer"
		} else if stored {
			at.Waiting = "its value is being copied to the cluster's directory"
		}
	}
	switch obstacle := t.cluster.Obstacle(id); {
	case lost && c.Unpinned:
		return Location{Failure: "its value was lost with its worker, and " + unpinned}
	case lost && obstacle != "":
		return Location{Failure: "its value was lost with its worker, and cannot be made again, as " + obstacle}
	case lost:
		return Location{Waiting: BeingRemade}
	case stored && t.neverFits(c) != "":
		return Location{Failure: "no worker gives its value, and " + t.neverFits(c)}
	case at.Waiting != "":
		return Location{Waiting: at.Waiting}
	}
	c.asked = false
	if !c.Read {
		t.cluster.Record(Change{Read: &id})
	}
	return at
}

// BeingRemade is the [Location.Waiting] of a call that was done, and that runs again.
const BeingRemade = "its value was lost with its worker, and is being made again"

// widespread is how many copies of a value are too many to choose among. Most workers then have one, or soon will.
const widespread = 16

// Nearby is how many bytes of a call's inputs and arguments a worker has, or is fetching.
type Nearby struct {
	Worker placement.WorkerID
	Bytes  int64
	// Cores are those on which the largest input was made, if it was made on this worker.
	Cores []int
}

// Near lists the workers that have some of what a call takes, with the most bytes first.
func (t *Table) Near(id task.ID) (workers []Nearby) {
	c := t.Lineage.call(id)
	if c == nil || len(t.copies.values) == 0 {
		return nil
	}
	bytes := map[placement.WorkerID]int64{}
	add := func(name string) (size int64) {
		v := t.copies.values[protocol.ValueID{Job: id.Job, Name: name}]
		if v == nil || v.size == 0 || len(v.holders)+len(v.wants) > widespread {
			return 0
		}
		for _, h := range v.holders {
			bytes[h.node.id] += v.size
		}
		for _, w := range v.wants {
			bytes[w.node.id] += v.size
		}
		return v.size
	}
	for _, name := range c.Blobs {
		add(name)
	}
	var most int64
	var madeOn placement.Share
	for _, input := range c.inputs() {
		for _, p := range input.Parts {
			if size := add(p.Name); size > most {
				most, madeOn = size, input.madeOn
			}
		}
	}
	for worker, sum := range bytes {
		workers = append(workers, Nearby{Worker: worker, Bytes: sum})
		if worker == madeOn.Worker {
			workers[len(workers)-1].Cores = madeOn.Cores
		}
	}
	slices.SortFunc(workers, func(a, b Nearby) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Worker, b.Worker))
	})
	return workers
}

// Feeds reports whether a call has a value of at least some size, which an unfinished call takes.
func (l *Lineage) Feeds(id task.ID, size int64) bool {
	c := l.call(id)
	return c != nil && c.waiting > 0 && slices.ContainsFunc(c.Parts, func(p Part) bool { return p.Size >= size })
}

// OnlyReader returns the one call that will ever take the values of a call, if nobody else can ask for them.
func (l *Lineage) OnlyReader(id task.ID) (reader task.Ordinal, found bool) {
	// A value that is made again needs a checksum, and one that is handed over has none.
	c := l.call(id)
	if c != nil && c.released() && len(c.readers) == 1 && c.waiting == 1 && !c.Read && !c.madeBefore() {
		for o := range c.readers {
			return o, true
		}
	}
	return 0, false
}

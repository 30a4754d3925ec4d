package core

import (
	"bytes"
	"cmp"
	"fmt"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/core/sorted"
	"github.com/sortie-hpc/sortie/internal/core/supply"
	"github.com/sortie-hpc/sortie/internal/core/values"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/codec"
)

// Kept is the layout of a snapshot. It gathers what each part keeps.
type Kept struct {
	Epoch         uint32                         `cbor:"Epoch"`
	Embedded      bool                           `cbor:"Embedded"`
	Clock         task.Instant                   `cbor:"Clock"`
	LastJob       task.JobID                     `cbor:"LastJob"`
	LastWorker    placement.WorkerID             `cbor:"LastWorker"`
	Submissions   uint64                         `cbor:"Submissions"`
	Jobs          map[task.JobID]*job            `cbor:"Jobs"`
	Workers       map[placement.WorkerID]*worker `cbor:"Workers"`
	Slots         map[protocol.AttemptID]*slot   `cbor:"Slots"`
	LastSegment   protocol.Segment               `cbor:"LastSegment,omitempty"`
	Unheard       task.JobID                     `cbor:"Unheard,omitempty"`
	Notifications []*Notification                `cbor:"Notifications,omitempty"`
	Values        map[task.JobID]*values.Job     `cbor:"Values,omitempty"`
	supply.Kept

	Resources       task.Resources `cbor:"Resources,omitempty"`
	WorkerResources map[string]int `cbor:"WorkerResources,omitempty"`
}

// Snapshot encodes what the records so far add up to. Equal states give equal bytes.
func (s *State) Snapshot() []byte { return s.PrepareSnapshot()() }

// PrepareSnapshot returns the slow part of [State.Snapshot]. Another goroutine may run that part while views are
// taken, but no event may come until it has returned.
func (s *State) PrepareSnapshot() (encode func() []byte) {
	snapshot := Kept{
		Epoch: s.server.Epoch, Embedded: s.server.Embedded, Clock: s.server.Clock,
		LastJob: s.jobs.last, Submissions: s.queues.submissions, Unheard: s.jobs.lastUnheard,
		Jobs: make(map[task.JobID]*job, len(s.jobs.byID)), LastWorker: s.workers.last, Workers: s.workers.byID,
		Slots: s.slots.byID, LastSegment: s.segments.last, Kept: s.Supply.Kept(),
		Resources: s.server.Resources, WorkerResources: s.workers.mostResources,
		Notifications: s.Notifications.pending, Values: s.Values.Table.Lineage.Snapshot(),
	}
	size := s.SnapshotFloor() * 5 / 4
	// A snapshot holds a queued task as ready, so a job with queued tasks is changed in a copy.
	var copies []*job
	for id, j := range s.jobs.byID {
		if j.counts[queued] > 0 {
			j = new(*j)
			copies = append(copies, j)
		}
		snapshot.Jobs[id] = j
	}
	return func() []byte {
		for _, j := range copies {
			j.Phases = bytes.Clone(j.Phases)
			for o, p := range j.Phases {
				if p == queued {
					j.Phases[o] = ready
				}
			}
		}
		return codec.Append(make([]byte, 0, size), &snapshot)
	}
}

// SnapshotFloor estimates the fewest bytes that a snapshot would now take.
func (s *State) SnapshotFloor() int64 {
	const eachWorker, eachSlot, eachAttempt, eachPast = 200, 160, 55, 15
	size := eachWorker*len(s.workers.byID) + eachSlot*len(s.slots.byID) + eachAttempt*s.slots.attempts.count
	for _, j := range s.jobs.byID {
		size += len(j.Phases) + eachPast*len(j.Pasts)
	}
	return int64(size)
}

// Restore fills a [New] state from a snapshot.
func (s *State) Restore(snapshot []byte) error {
	var k Kept
	if err := codec.DecodeStrictly(snapshot, &k); err != nil {
		return fmt.Errorf("decode the snapshot: %w", err)
	}
	s.server.Epoch, s.server.Embedded, s.server.Clock = k.Epoch, k.Embedded, k.Clock
	s.jobs.last, s.jobs.lastUnheard = k.LastJob, k.Unheard
	s.queues.submissions = k.Submissions
	s.workers.last = k.LastWorker
	s.segments.last = k.LastSegment
	s.Notifications.pending = k.Notifications
	s.Supply.Restore(k.Kept)
	s.Values.Table.Lineage.Restore(k.Values)
	s.workers.mostResources = k.WorkerResources
	for _, w := range sorted.Values(k.Workers) {
		s.workers.add(w)
	}
	for _, j := range sorted.Values(k.Jobs) {
		s.jobs.restore(j)
	}
	for _, sl := range sorted.Values(k.Slots) {
		s.slots.add(sl)
		for _, a := range sl.Attempts {
			s.slots.indexAttempt(sl, a)
		}
	}
	s.Resources.applyDeclared(k.Resources)
	return nil
}

// restore adds a job from a snapshot, and works out again all that is derived about it.
func (t *jobTable) restore(j *job) {
	t.add(j)
	for position := range j.Steps {
		t.indexStep(j, position)
	}
	for _, call := range j.Calls {
		t.segments.countValue(j, &call.Args, 1)
	}
	t.segments.noteEnded(j)
	t.noteUnreleased(j)
	for _, b := range j.Batches {
		indexTasks(j, b, b.Count)
		for o := range b.all(j).ordinals {
			j.count(b, j.Phases[o], 1)
			if j.hasHandles(o) {
				j.indexActorUser(o, j.Calls[o])
			}
			if j.Phases[o] == blocked && j.Calls[o] != nil {
				verdictOnTasks(j, b, o) // this enters the call among the waiters of its input
			}
		}
	}
}

// Replay applies the records of one commit, as [codec.Encode] wrote them.
func (s *State) Replay(commit []byte) error {
	var records []Record
	if err := codec.DecodeStrictly(commit, &records); err != nil {
		return fmt.Errorf("decode the records: %w", err)
	}
	for i := range records {
		s.Apply(&records[i])
	}
	return nil
}

// Validate checks what is derived against what is kept. It costs a pass over every task.
func (s *State) Validate() error {
	var shares []placement.Share
	attempts := 0
	for _, sl := range s.slots.byID {
		shares = append(shares, sl.Shares...)
		attempts += len(sl.Attempts)
		if len(sl.Attempts) == 0 {
			return fmt.Errorf("slot %s holds cores for nothing", sl.ID)
		}
	}
	if attempts != s.slots.attempts.count {
		return fmt.Errorf("slots hold %d attempts, but %d are known", attempts, s.slots.attempts.count)
	}
	for _, j := range s.jobs.byID {
		if err := validateJob(j); err != nil {
			return fmt.Errorf("job %d: %w", j.ID, err)
		}
	}
	for _, saved := range s.locality.saved {
		shares = append(shares, saved.share)
	}
	isFinal := func(id task.ID) bool { return final(s.jobs.byID[id.Job].Phases[id.Ordinal]) }
	return cmp.Or(s.ledger.Validate(shares), s.Resources.validate(), s.Values.Table.Validate(isFinal))
}

func validateJob(j *job) error {
	var counts [phases]int
	for o, p := range j.Phases {
		counts[p]++
		if (p == sent) != (j.attempts.at(task.Ordinal(o)) != nil) {
			return fmt.Errorf("task %d is in phase %d, which does not match its attempts", o, p)
		}
		if v := j.Services[task.Ordinal(o)]; v != nil && v.Endpoint != nil && p != sent {
			return fmt.Errorf("service %d is ready in phase %d", o, p)
		}
	}
	if counts != j.counts {
		return fmt.Errorf("tasks are counted as %v, but are %v", j.counts, counts)
	}
	if j.over() != (j.Ended != 0) {
		return fmt.Errorf("it has %d unfinished tasks, and its end is %d", j.unfinished(), j.Ended)
	}
	return nil
}

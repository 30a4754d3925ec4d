package core

import (
	"bytes"
	"fmt"

	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/codec"
)

// Snapshot encodes what the records so far add up to. Equal states give equal bytes.
func (s *State) Snapshot() []byte { return s.PrepareSnapshot()() }

// PrepareSnapshot returns the slow part of [State.Snapshot]. Another goroutine may run that while
// views are taken, but no event may come until it has returned.
func (s *State) PrepareSnapshot() (encode func() []byte) {
	snapshot, size := s.kept, s.SnapshotFloor()*5/4
	snapshot.Jobs = make(map[task.JobID]*job, len(s.Jobs))
	var withQueued []*job
	for id, j := range s.Jobs {
		if j.counts[queued] > 0 {
			j = new(*j)
			withQueued = append(withQueued, j)
		}
		snapshot.Jobs[id] = j
	}
	return func() []byte {
		for _, j := range withQueued {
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

// SnapshotFloor is about the fewest bytes that a snapshot would now take.
func (s *State) SnapshotFloor() int64 {
	const eachWorker, eachSlot, eachAttempt, eachPast = 200, 160, 55, 15
	size := eachWorker*len(s.Workers) + eachSlot*len(s.Slots) + eachAttempt*s.attempts.count
	for _, j := range s.Jobs {
		size += len(j.Phases) + eachPast*len(j.Pasts)
	}
	return int64(size)
}

// Restore fills a [New] state from a snapshot.
func (s *State) Restore(snapshot []byte) error {
	if err := codec.DecodeStrictly(snapshot, &s.kept); err != nil {
		return fmt.Errorf("decode the snapshot: %w", err)
	}
	for _, w := range inOrder(s.Workers) {
		s.indexWorker(w)
	}
	for _, j := range inOrder(s.Jobs) {
		s.indexJob(j)
		for position, step := range j.Steps {
			j.indexStep(position)
			s.countStepValues(j, step)
		}
		for _, call := range j.Calls {
			s.countValue(j, &call.Args, 1)
		}
		s.noteUnneededArguments(j)
		for _, b := range j.Batches {
			j.indexTasks(b, b.Count)
			for o := task.Ordinal(b.First); int(o) < b.First+b.Count; o++ {
				j.count(b, j.Phases[o], 1)
				if j.Phases[o] == blocked && j.Calls[o] != nil {
					j.verdictOnTasks(b, o) // enters it among its input's waiters
				}
			}
		}
	}
	for _, sl := range inOrder(s.Slots) {
		s.indexSlot(sl)
		for _, a := range sl.Attempts {
			s.indexAttempt(sl, a)
		}
	}
	return nil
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

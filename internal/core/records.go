package core

import (
	"time"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Record is one change of state, as the journal keeps it. At most one kind of change is set.
// Any prefix of a journal's records is a sound state. The keys are part of the format.
type Record struct {
	At task.Instant `cbor:"0,keyasint,omitempty"` // 0 when it is that of the record before

	Began     *began             `cbor:"1,keyasint,omitempty"`
	Submitted *submitted         `cbor:"2,keyasint,omitempty"`
	Started   *started           `cbor:"3,keyasint,omitempty"`
	Ended     *ended             `cbor:"4,keyasint,omitempty"`
	Returned  *returned          `cbor:"5,keyasint,omitempty"`
	Canceled  *canceled          `cbor:"6,keyasint,omitempty"`
	Spared    protocol.AttemptID `cbor:"7,keyasint,omitempty"` // it had started, so it is not withdrawn after all
	Unfit     *unfit             `cbor:"8,keyasint,omitempty"`
	Reopened  *reopened          `cbor:"9,keyasint,omitempty"`
	Updated   *updated           `cbor:"10,keyasint,omitempty"`
	Forgotten task.JobID         `cbor:"11,keyasint,omitempty"`
	Joined    *protocol.Identity `cbor:"12,keyasint,omitempty"`
	Left      placement.WorkerID `cbor:"13,keyasint,omitempty"`
	Forsaken  protocol.AttemptID `cbor:"14,keyasint,omitempty"`
	Ready     *protocol.Ready    `cbor:"20,keyasint,omitempty"`
	Retired   task.JobID         `cbor:"21,keyasint,omitempty"` // its services are all that is left of it
	// These follow the end of an attempt of which its job has something to tell.
	Skipped task.JobID `cbor:"22,keyasint,omitempty"`
	Doubted *task.ID   `cbor:"23,keyasint,omitempty"`
	// These two replace what is kept of a block or a pool.
	Block  *Block   `cbor:"15,keyasint,omitempty"`
	Pool   *pool    `cbor:"16,keyasint,omitempty"`
	Budget *float64 `cbor:"17,keyasint,omitempty"`

	Stored           *stored    `cbor:"24,keyasint,omitempty"`
	ArgumentsDropped task.JobID `cbor:"25,keyasint,omitempty"`
	Unheard          task.JobID `cbor:"26,keyasint,omitempty"`

	// These two repeat what follows from earlier records, for [Salvage] alone. Given is the id of the job
	// of Submitted, or of the worker of Joined. Values are those that a retry gave the task of Started.
	Given  uint32   `cbor:"40,keyasint,omitempty"`
	Values []string `cbor:"41,keyasint,omitempty"`
}

type began struct {
	Epoch    uint32 `cbor:"Epoch"`
	Embedded bool   `cbor:"Embedded"`
}

type submitted struct {
	task.Submission
	HistoryEnd protocol.Ref `cbor:"HistoryEnd,omitempty"` // only in format 1
}

type started struct {
	_       struct{} `cbor:",toarray"`
	Attempt protocol.AttemptID
	Task    task.ID
	Slot    protocol.AttemptID
	Shares  []placement.Share // only when this opens the slot
}

type ended struct {
	_       struct{} `cbor:",toarray"`
	Attempt protocol.AttemptID
	Cause   task.Cause
	Ref     protocol.Ref
	// MinTime is set when the end of a block has shown that the task needs at least so long.
	MinTime time.Duration
}

type returned struct {
	Attempts []protocol.AttemptID `cbor:"Attempts"`
	// Suspect says that their worker was lost, so one of them may be what killed it.
	Suspect bool `cbor:"Suspect"`
}

type canceled struct {
	Job       task.JobID     `cbor:"Job"`
	Tasks     []task.Ordinal `cbor:"Tasks"` // empty: the whole job
	Unstarted bool           `cbor:"Unstarted"`
	Reason    string         `cbor:"Reason"`
}

type unfit struct {
	Job    task.JobID `cbor:"Job"`
	First  int        `cbor:"First"`
	Count  int        `cbor:"Count"`
	Needs  task.Needs `cbor:"Needs"`
	Reason string     `cbor:"Reason"`
}

type reopened struct {
	Job         task.JobID           `cbor:"Job"`
	Failed      bool                 `cbor:"Failed"`
	Canceled    bool                 `cbor:"Canceled"`
	Change      task.Change          `cbor:"Change"`
	Attached    bool                 `cbor:"Attached"`
	Tasks       []task.Ordinal       `cbor:"Tasks,omitempty"` // empty: the whole job
	Corrections []task.Correction    `cbor:"Corrections,omitempty"`
	Origins     map[int]*task.Origin `cbor:"Origins,omitempty"`
}

type updated struct {
	Job        task.JobID  `cbor:"Job"`
	Priority   int         `cbor:"Priority"`
	MaxRunning int         `cbor:"MaxRunning"`
	Attached   bool        `cbor:"Attached"`
	Change     task.Change `cbor:"Change"`
}

// Apply makes the change that a record describes, and all that follows from it by dependencies.
// It never places a task or gives an order.
func (s *State) Apply(r *Record) {
	if r.At != 0 {
		s.Clock = r.At
	}
	switch {
	case r.Started != nil:
		s.applyStarted(r.Started)
	case r.Ended != nil:
		s.applyEnded(r.Ended)
	case r.Submitted != nil:
		s.applySubmitted(r.Submitted)
	case r.Returned != nil:
		s.applyReturned(r.Returned)
	case r.Canceled != nil:
		s.applyCanceled(r.Canceled)
	case r.Spared != 0:
		s.attempts.at(r.Spared).Withdrawn = false
	case r.Forsaken != 0:
		s.attempts.at(r.Forsaken).Forsaken = true
	case r.Skipped != 0:
		s.Jobs[r.Skipped].Skipped++
	case r.Doubted != nil:
		s.Jobs[r.Doubted.Job].Doubted = append(s.Jobs[r.Doubted.Job].Doubted, r.Doubted.Ordinal)
	case r.Ready != nil:
		s.applyReady(r.Ready)
	case r.Retired != 0:
		s.applyRetired(s.Jobs[r.Retired])
	case r.Unfit != nil:
		s.applyUnfit(r.Unfit)
	case r.Reopened != nil:
		s.applyReopened(r.Reopened)
	case r.Updated != nil:
		s.applyUpdated(r.Updated)
	case r.Forgotten != 0:
		s.applyForgotten(r.Forgotten)
	case r.Unheard != 0:
		s.Unheard = r.Unheard
	case r.Stored != nil:
		s.addSegment(s.Jobs[r.Stored.Job], r.Stored.Segment)
	case r.ArgumentsDropped != 0:
		s.applyArgumentsDropped(s.Jobs[r.ArgumentsDropped])
	case r.Joined != nil:
		s.applyJoined(r.Joined)
	case r.Left != 0:
		s.applyLeft(r.Left)
	case r.Block != nil:
		s.applyBlock(r.Block)
	case r.Pool != nil:
		put(&s.Pools, r.Pool.Name, r.Pool)
	case r.Budget != nil:
		s.Budget = *r.Budget
	case r.Began != nil:
		s.Epoch, s.Embedded = r.Began.Epoch, r.Began.Embedded
	}
	s.reviewAll()
}

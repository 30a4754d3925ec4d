package core

import (
	"time"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/core/supply"
	"github.com/sortie-hpc/sortie/internal/core/values"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Record is one change of state, as the journal keeps it. At most one kind of change is set.
// Any prefix of a journal's records gives a valid state. The keys are part of the format.
type Record struct {
	At task.Instant `cbor:"0,keyasint,omitempty"` // 0 when the time is that of the record before

	Began     *began             `cbor:"1,keyasint,omitempty"`
	Submitted *submitted         `cbor:"2,keyasint,omitempty"`
	Started   *started           `cbor:"3,keyasint,omitempty"`
	Ended     *ended             `cbor:"4,keyasint,omitempty"`
	Returned  *returned          `cbor:"5,keyasint,omitempty"`
	Canceled  *canceled          `cbor:"6,keyasint,omitempty"`
	Spared    protocol.AttemptID `cbor:"7,keyasint,omitempty"` // it had started, so it is not withdrawn
	Unfit     *unfit             `cbor:"8,keyasint,omitempty"`
	Reopened  *reopened          `cbor:"9,keyasint,omitempty"`
	Updated   *updated           `cbor:"10,keyasint,omitempty"`
	Forgotten task.JobID         `cbor:"11,keyasint,omitempty"`
	Joined    *protocol.Identity `cbor:"12,keyasint,omitempty"`
	Left      placement.WorkerID `cbor:"13,keyasint,omitempty"`
	Abandoned protocol.AttemptID `cbor:"14,keyasint,omitempty"`
	Ready     *protocol.Ready    `cbor:"20,keyasint,omitempty"`
	Retired   task.JobID         `cbor:"21,keyasint,omitempty"` // only the job's services are left
	// These follow the end of an attempt that --creates made needless, or that has something to tell of its files.
	Skipped  task.JobID     `cbor:"22,keyasint,omitempty"`
	Stayed   *stayed        `cbor:"85,keyasint,omitempty"`
	Doubted  *task.ID       `cbor:"23,keyasint,omitempty"`
	Made     *made          `cbor:"27,keyasint,omitempty"`
	UpToDate *foundUpToDate `cbor:"28,keyasint,omitempty"`
	// This holds the changes to blocks, pools and the budget, under the keys 15 to 17.
	supply.Change

	Stored           *stored    `cbor:"24,keyasint,omitempty"`
	ArgumentsDropped task.JobID `cbor:"25,keyasint,omitempty"`
	Unheard          task.JobID `cbor:"26,keyasint,omitempty"`

	Grown      *grown          `cbor:"30,keyasint,omitempty"`
	ListFailed *listFailed     `cbor:"31,keyasint,omitempty"`
	Overran    *overran        `cbor:"34,keyasint,omitempty"`
	StartMoved *startMoved     `cbor:"35,keyasint,omitempty"`
	Notified   *notified       `cbor:"36,keyasint,omitempty"`
	Declared   *task.Resources `cbor:"42,keyasint,omitempty"` // all the counts of the whole cluster

	// Product comes with Ended, if the attempt has left large values. Remade takes back a call whose values are lost.
	Product *values.Product `cbor:"65,keyasint,omitempty"`
	Value   *values.Change  `cbor:"66,keyasint,omitempty"`
	Remade  *task.ID        `cbor:"67,keyasint,omitempty"`
	Refused *refused        `cbor:"68,keyasint,omitempty"`

	// These two are for [Salvage] alone, and repeat what follows from earlier records. Given is the id of a
	// Submitted job or a Joined worker. Values are the corrected values of a Started task.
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
	Shares  []placement.Share // set only when the attempt opens its slot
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
	// Suspect says that the worker was lost, and that one of these attempts may have killed it.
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
	StepChanges map[int]task.Change  `cbor:"StepChanges,omitempty"`
}

type updated struct {
	Job        task.JobID  `cbor:"Job"`
	Priority   int         `cbor:"Priority"`
	MaxRunning int         `cbor:"MaxRunning"`
	Attached   bool        `cbor:"Attached"`
	Change     task.Change `cbor:"Change"`
}

// stored says that a job has output in a segment.
type stored struct {
	Job     task.JobID       `cbor:"Job"`
	Segment protocol.Segment `cbor:"Segment"`
}

// Apply makes the change that a record describes, and all that follows from it through dependencies.
// It never places a task or gives an order.
func (s *State) Apply(r *Record) {
	if r.At != 0 {
		s.server.Clock = r.At
	}
	switch jobs := s.jobs.byID; {
	case r.Started != nil:
		s.slots.applyStarted(r.Started)
	case r.Ended != nil:
		if r.Product != nil {
			s.Values.Table.Lineage.ApplyProduct(r.Product)
		}
		s.slots.applyEnded(r.Ended)
	case r.Value != nil:
		s.Values.Table.Lineage.Apply(*r.Value)
	case r.Remade != nil:
		s.jobs.applyRemade(*r.Remade)
	case r.Refused != nil:
		s.jobs.applyRefused(r.Refused)
	case r.Submitted != nil:
		s.jobs.applySubmitted(r.Submitted)
	case r.Returned != nil:
		s.slots.applyReturned(r.Returned)
	case r.Canceled != nil:
		s.jobs.applyCanceled(r.Canceled)
	case r.Spared != 0:
		s.slots.attempts.at(r.Spared).Withdrawn = false
	case r.Abandoned != 0:
		s.slots.attempts.at(r.Abandoned).Abandoned = true
	case r.Skipped != 0:
		jobs[r.Skipped].noteSkip(jobs[r.Skipped].lastEnded)
	case r.Made != nil:
		jobs[r.Made.Task.Job].setVersion(r.Made.Task.Ordinal, r.Made.Version)
	case r.UpToDate != nil:
		s.jobs.applyUpToDate(r.UpToDate)
	case r.Stayed != nil:
		jobs[r.Stayed.Job].Stayed = append(jobs[r.Stayed.Job].Stayed, r.Stayed.Text)
	case r.Doubted != nil:
		jobs[r.Doubted.Job].Doubted = append(jobs[r.Doubted.Job].Doubted, r.Doubted.Ordinal)
	case r.Ready != nil:
		s.jobs.applyReady(s.slots.attempts.at(r.Ready.Attempt), r.Ready)
	case r.Retired != 0:
		s.jobs.applyRetired(jobs[r.Retired])
	case r.Unfit != nil:
		s.jobs.applyUnfit(r.Unfit)
	case r.Notified != nil:
		s.Notifications.applyNotified(r.Notified)
	case r.Overran != nil:
		s.jobs.applyOverran(r.Overran)
	case r.StartMoved != nil:
		put(&jobs[r.StartMoved.Job].Starts, r.StartMoved.Range, r.StartMoved.Start)
	case r.Reopened != nil:
		s.jobs.applyReopened(r.Reopened)
	case r.Grown != nil:
		s.jobs.applyGrown(r.Grown)
	case r.ListFailed != nil:
		s.jobs.applyListFailed(r.ListFailed)
	case r.Updated != nil:
		s.jobs.applyUpdated(r.Updated)
	case r.Forgotten != 0:
		s.jobs.applyForgotten(jobs[r.Forgotten])
		s.Values.Table.Lineage.Forget(r.Forgotten)
		s.out.effects.Freed = true
	case r.Unheard != 0:
		s.jobs.lastUnheard = r.Unheard
	case r.Stored != nil:
		s.segments.add(jobs[r.Stored.Job], r.Stored.Segment)
	case r.ArgumentsDropped != 0:
		s.segments.applyArgumentsDropped(jobs[r.ArgumentsDropped])
		s.Values.Table.Lineage.DropRetriable(r.ArgumentsDropped)
	case r.Joined != nil:
		s.workers.applyJoined(r.Joined)
	case r.Left != 0:
		s.workers.applyLeft(s.workers.byID[r.Left])
	case r.Declared != nil:
		s.Resources.applyDeclared(*r.Declared)
	case r.Began != nil:
		s.server.Epoch, s.server.Embedded = r.Began.Epoch, r.Began.Embedded
	default:
		s.Supply.Apply(r.Change)
	}
	s.jobs.reviewAll()
}

// applyNew applies a record that this server has just made, after adding what [Salvage] would need to read it.
func (s *State) applyNew(r *Record) {
	switch {
	case r.Started != nil:
		r.Values = s.jobs.byID[r.Started.Task.Job].Corrected[r.Started.Task.Ordinal]
	case r.Joined != nil:
		r.Given = uint32(s.workers.last + 1)
	case r.Submitted != nil && s.jobs.byClient[r.Submitted.Client] == nil:
		r.Given = uint32(s.jobs.last + 1)
	}
	s.Apply(r)
}

package core

import (
	"sort"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// phase is where a task stands. The values are part of the journal's format.
type phase = byte

const (
	blocked  phase = iota // on a dependency
	ready                 // but what made it so is not yet committed
	queued                // and may be placed; a snapshot holds this as ready
	sent                  // to a worker, to run now or ahead
	done                  // this and those below are final
	failed                // with no attempt left
	unplaced              // no worker could ever hold it
	stopped               // canceled by a user
	skipped               // canceled because a dependency did not succeed
	phases
)

func final(p phase) bool { return p >= done }

// job holds a few bytes for each task, and more only for those that are under way or went wrong.
type job struct {
	ID     task.JobID `cbor:"ID"`
	Client string     `cbor:"Client"`
	Seq    uint64     `cbor:"Seq"`
	Spec   *task.Job  `cbor:"Spec"` // never changed, as orders share it; the next three fields override it

	Priority   int  `cbor:"Priority"`
	MaxRunning int  `cbor:"MaxRunning"`
	Attached   bool `cbor:"Attached"`
	Open       bool `cbor:"Open"`
	// CancelReason is set from a cancel of the whole job until it is reopened.
	CancelReason string       `cbor:"CancelReason"`
	Submitted    task.Instant `cbor:"Submitted"`
	Ended        task.Instant `cbor:"Ended"`
	// Segments hold its attempts and their output, in rising order.
	Segments []protocol.Segment `cbor:"Segments,omitempty"`
	// ArgumentsDropped says that its calls can never run again.
	ArgumentsDropped bool `cbor:"ArgumentsDropped,omitempty"`
	format1Job

	Steps   []*task.Step                `cbor:"Steps"`
	Batches []*batch                    `cbor:"Batches"`
	Calls   map[task.Ordinal]*task.Call `cbor:"Calls"` // of the tasks that are not done

	Phases []phase `cbor:"Phases"`
	// Pasts and Tries hold each task's last attempt and count of attempts. They grow as tasks end.
	Pasts []protocol.Ref `cbor:"Pasts"`
	Tries []uint32       `cbor:"Tries"`
	// Finished lists tasks as they got an outcome. A client's cursor is a position in it.
	Finished  []task.Ordinal              `cbor:"Finished"`
	Setbacks  map[task.Ordinal]*setback   `cbor:"Setbacks"`
	Changed   map[task.Ordinal]task.Needs `cbor:"Changed"`             // by `retry`
	Corrected map[task.Ordinal][]string   `cbor:"Corrected,omitempty"` // values, likewise
	Unfit     []*unfit                    `cbor:"Unfit"`
	Services  map[task.Ordinal]*service   `cbor:"Services,omitempty"`
	// Skipped counts the tasks that --creates made needless. Doubted lists those whose ending was doubtful.
	Skipped int            `cbor:"Skipped,omitempty"`
	Doubted []task.Ordinal `cbor:"Doubted,omitempty"`

	counts     [phases]int
	steps      []stepTally
	dependents []*job
	arguments  map[protocol.Segment]int // how many of its values that are still needed each holds
	// waiters lists, for a task, the calls that wait for it as their first missing input.
	waiters   map[task.Ordinal][]task.Ordinal
	metInputs map[task.Ordinal]int
	attempts  index[task.Ordinal]
	slots     int
	cores     int // of its slots
	pace      pace
	backlog   backlog

	queues  map[queueKey]*queue
	parked  []*queue
	tallies map[placement.WorkerID]*tally
	// dormant jobs were left in the directory by others, and an embedded cluster does not run them.
	dormant bool
	// toWithdraw holds cancels of unstarted tasks until every worker has said what it started.
	toWithdraw []api.Cancel
	clients    int
	lastSeen   task.Instant
	// restarted tells whoever follows the job of its last restart after a checkpoint.
	restarted string
	ulimit    string // the notice of a worker whose limits hold it back
}

// batch is a task.Batch with its place in the job. Its calls are in job.Calls.
type batch struct {
	task.Batch
	First int    `cbor:"First"`
	Count int    `cbor:"Count"`
	Seq   uint64 `cbor:"Seq"` // orders submissions across jobs

	items *task.Items
	lines *task.RangeIndex // of its origin
}

// setback is what has gone wrong so far for a task that is to run again.
type setback struct {
	Failures int                `cbor:"Failures"`
	Losses   int                `cbor:"Losses"`
	Avoid    placement.WorkerID `cbor:"Avoid"`
	MinTime  time.Duration      `cbor:"MinTime"`
	// LostRetries is what its last loss was held to, which may be a pool's.
	LostRetries int `cbor:"LostRetries,omitempty"`
	// Unsaved counts the attempts in a row that did not save and exit at its checkpoint signal.
	Unsaved int `cbor:"Unsaved,omitempty"`
	// Interruptions counts the attempts that were cut off since it last saved.
	Interruptions int `cbor:"Interruptions,omitempty"`

	avoidedSince task.Instant
	relented     bool // it avoids that worker no longer; a restart begins its patience anew
}

// stepTally is what is derived about one step.
type stepTally struct {
	total, done, bad int
	slots            int
	limitedSlots     int // those that its max_running counts, which other steps may share
	widths           widths
	batches          []*batch // a step that pairs its tasks with another's has only one
	dependents       []int
	eachDependents   []int
}

func (j *job) batchOf(o task.Ordinal) *batch {
	return j.Batches[sort.Search(len(j.Batches), func(i int) bool {
		return j.Batches[i].First+j.Batches[i].Count > int(o)
	})]
}

func (j *job) needsOf(b *batch, o task.Ordinal) task.Needs {
	return toPlace(j.statedNeeds(b, o), j.Steps[b.Step])
}

// toPlace leaves out a service's time limit, as a service goes on from block to block.
func toPlace(needs task.Needs, step *task.Step) task.Needs {
	if step.Service {
		needs.Time = 0
	}
	return needs
}

func (j *job) statedNeeds(b *batch, o task.Ordinal) task.Needs {
	if needs, ok := j.Changed[o]; ok {
		return needs
	}
	return b.Needs[b.Variant(int(o)-b.First)]
}

func (j *job) itemOf(b *batch, o task.Ordinal) task.Item {
	item := b.items.At(int(o) - b.First)
	if values, ok := j.Corrected[o]; ok {
		item.Values = values
	}
	if j.Spec.Python != nil {
		item.Index = int64(o) // an executor's steps are interleaved, so its index runs through the job
	}
	return item
}

func (j *job) pastOf(o task.Ordinal) (last protocol.Ref, tries int) {
	if int(o) >= len(j.Pasts) {
		return 0, 0
	}
	return j.Pasts[o], int(j.Tries[o])
}

func (j *job) unfinished() int {
	return j.counts[blocked] + j.counts[ready] + j.counts[queued] + j.counts[sent]
}

func (j *job) over() bool { return !j.Open && j.unfinished() == 0 }

func (j *job) succeeded() bool {
	return j.over() && j.counts[done] == len(j.Phases) && j.CancelReason == ""
}

// count enters a task into the tallies of its phase, or with a negative n takes it out.
func (j *job) count(b *batch, p phase, n int) {
	j.counts[p] += n
	if p == done {
		j.steps[b.Step].done += n
	} else if final(p) {
		j.steps[b.Step].bad += n
	}
}

// move is the one way in which a task changes phase.
func (s *State) move(j *job, b *batch, o task.Ordinal, to phase) {
	from := j.Phases[o]
	j.Phases[o] = to
	j.count(b, from, -1)
	j.count(b, to, 1)
	s.thinned = s.thinned || (from == queued && to != sent)
	if !final(to) && j.Ended != 0 {
		j.Ended = 0
		s.noteAttachment(j)
	}
	switch {
	case to == ready:
		s.stage(j, b, o)
		if from == sent && s.usesServices(j, j.Steps[b.Step]) {
			s.toReview = append(s.toReview, stretch{j, b, int(o), 1})
		}
	case final(to):
		j.Finished = append(j.Finished, o)
		delete(j.Setbacks, o)
		delete(j.metInputs, o)
		if call := j.Calls[o]; call != nil && to == done {
			s.countValue(j, &call.Args, -1)
			delete(j.Calls, o)
		}
		if j.Steps[b.Step].Service {
			*j.Services[o] = service{}
			s.reviewUsers(j)
		}
		s.wakeDependents(j, b, o)
		s.noteEnd(j)
	}
}

// noteEnd does what follows from the end of a job, if it has just come.
func (s *State) noteEnd(j *job) {
	if j.Ended != 0 || !j.over() {
		return
	}
	j.Ended, j.pace, j.attempts = s.Clock, pace{}, index[task.Ordinal]{}
	s.noteAttachment(j)
	s.noteUnneededArguments(j)
	for _, dependent := range j.dependents {
		s.reviewJob(dependent)
	}
	if s.live {
		s.effects.Ended = append(s.effects.Ended, j.ID)
		s.dropQueues(j)
		s.closeTallies(j)
	}
}

// noteAttachment keeps up the lists of unfinished jobs.
func (s *State) noteAttachment(j *job) {
	if len(j.Services) > 0 && j.Ended == 0 {
		put(&s.serving, j.ID, j)
	} else {
		delete(s.serving, j.ID)
	}
	if j.Attached && j.Ended == 0 {
		if s.attached[j.ID] == nil {
			j.lastSeen = s.now
		}
		s.attached[j.ID] = j
	} else {
		delete(s.attached, j.ID)
	}
}

// put stores into a map that is made on first use, as most of a job's maps stay empty.
func put[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}

package core

import (
	"cmp"
	"maps"
	"slices"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Losses is what a [Salvage] could not save. With no Gaps, nothing is lost.
type Losses struct {
	Snapshot bool // and so every job from before it
	Gaps     []Gap
	// Gone lists the jobs that are known to be lost. Unnumbered names those whose ids are not known.
	Gone       []task.JobID
	Unnumbered []string
	// MoreJobs says that a gap may hold jobs of which nothing else tells.
	MoreJobs bool
	Jobs     []JobLoss
	// SureBlock is the last block from before the first gap. A later one that the state lacks may still run.
	SureBlock BlockID
	// Unusable counts the times that sound records could not be applied, and so were given up too.
	Unusable int

	gone map[task.JobID]bool
}

// Gap is a time from which records are missing. Each end is 0 if there is no record on that side.
type Gap struct{ From, To task.Instant }

// JobLoss is what the gaps mean for a job that is kept.
type JobLoss struct {
	ID    task.JobID `json:"id"`
	Name  string     `json:"name,omitempty"`
	Tasks int        `json:"tasks"`
	// Again counts the tasks that had started, and run again. Unsure ones wait, and may have run already.
	Again  int `json:"run_again"`
	Unsure int `json:"may_run_again"`
	// Running ones go on if their workers still have them, and otherwise run again.
	Running int `json:"running"`
	// Canceled counts the tasks that are canceled so that they do not run unasked, for the Reason.
	Canceled int    `json:"canceled"`
	Reason   string `json:"reason,omitempty"`
}

// Why a salvage cancels tasks.
const (
	partialReason  = "some of the job's submissions may have been lost from a damaged journal"
	orphanedReason = "the outcome of a job that it waits for was lost from a damaged journal"
	onceReason     = "how they ended may have been lost from a damaged journal, and they must not run twice"
)

// settle leaves a state from which a server can go on, and sums up the losses.
func (v *salvage) settle() {
	s := v.state
	s.Clock = cmp.Or(s.Clock, v.Now)
	once := v.poolsRunOnce()
	v.settleAttempts(once)
	// Later jobs go first, or a cancel of one that they wait for would hide their tasks.
	for _, j := range slices.Backward(inOrder(s.Jobs)) {
		if loss := v.settleJob(j, once); loss.Again+loss.Unsure+loss.Running > 0 || loss.Reason != "" {
			v.losses.Jobs = append(v.losses.Jobs, loss)
		}
	}
	slices.Reverse(v.losses.Jobs)
	for _, id := range slices.Sorted(maps.Keys(v.losses.gone)) {
		if v.losses.gone[id] {
			v.losses.Gone = append(v.losses.Gone, id)
		}
	}
	v.losses.MoreJobs = v.hiddenJobs > 0
	s.LastJob = max(s.LastJob, v.LastJob) + task.JobID(v.hiddenJobs)
	s.LastBlock = max(s.LastBlock, v.LastBlock) + BlockID(v.hiddenBlocks)
	s.Epoch = max(s.Epoch, v.Epoch)
}

// poolsRunOnce reports whether a lost start may have been in a pool that does not run tasks again.
func (v *salvage) poolsRunOnce() bool {
	for _, b := range v.state.Blocks {
		if b.Pool.FailInterrupted || (b.Pool.LostRetries != nil && *b.Pool.LostRetries == 0) {
			return true
		}
	}
	return false
}

func mayRunOnlyOnce(step *task.Step, byPool bool) bool {
	return step.LostRetries == 0 || (byPool && !step.OwnLostRetries)
}

// settleAttempts keeps the attempts that workers may still have. One that has ended in a gap looks
// to the next server as if it had never started, so only those stay that may then start again.
func (v *salvage) settleAttempts(once bool) {
	s := v.state
	for _, sl := range inOrder(s.Slots) {
		repeatable := len(sl.Shares) == 1 && !mayRunOnlyOnce(sl.job.Steps[sl.Step], once)
		for _, a := range slices.Clone(sl.Attempts) {
			if sl.Shares[0].Worker == standIn || (!v.sure[a.ID] && !repeatable) {
				v.drop(a)
			}
		}
	}
	delete(s.Workers, standIn)
	// A worker's word must not bring back an attempt from a gap, as its task may have had other values.
	for _, w := range s.Workers {
		w.LastAttempt = cmp.Or(v.newest, protocol.EpochStart(v.Epoch+1)-1)
	}
}

func (v *salvage) settleJob(j *job, once bool) JobLoss {
	s, d := v.state, v.doubtOf(j.ID)
	loss := JobLoss{ID: j.ID, Name: j.Spec.Name, Tasks: len(j.Phases)}
	afterPartial := slices.ContainsFunc(j.Spec.After, func(id task.JobID) bool { return v.doubtOf(id).partial })
	switch {
	case d.partial:
		loss.Reason = partialReason
	case (d.orphaned || afterPartial) && !d.released && !j.over():
		loss.Reason = orphanedReason
	}
	if loss.Reason != "" {
		loss.Canceled = j.unfinished()
		s.Apply(&Record{Canceled: &canceled{Job: j.ID, Reason: loss.Reason}})
		return loss
	}
	if !j.over() {
		s.reviveServices(j)
		s.reviewAll()
	}
	var held []task.Ordinal
	outlived := j.outlived() // a waiting service would then count as done, though it may have failed
	j.eachTask(func(b *batch, o task.Ordinal) {
		onlyOnce := mayRunOnlyOnce(j.Steps[b.Step], once)
		switch {
		case j.Phases[o] == skipped && d.started[o] && onlyOnce: // or a retry of its dependency would start it again
			s.move(j, b, o, blocked)
			held = append(held, o)
		case final(j.Phases[o]):
		case j.Phases[o] == sent:
			if !v.sure[j.attempts.at(o).ID] {
				loss.Running++
			}
		case int(o) >= d.exposed && !d.started[o]:
		case outlived || onlyOnce:
			held = append(held, o)
		case d.started[o]:
			j.setbackOf(o)
			loss.Again++
		default:
			loss.Unsure++
		}
	})
	if held != nil {
		loss.Canceled, loss.Reason = len(held), onceReason
		s.Apply(&Record{Canceled: &canceled{Job: j.ID, Tasks: held}})
		if j.over() {
			j.CancelReason = onceReason
		}
	}
	return loss
}

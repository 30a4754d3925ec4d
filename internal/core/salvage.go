package core

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/codec"
)

const (
	// smallestCreation is fewer bytes than any record takes that makes a job or a block.
	smallestCreation = 48
	// idsInASnapshot is how many ids are passed over for a lost snapshot, whose size says nothing of those that were forgotten.
	idsInASnapshot = 100_000
	// maxRestarts bounds the time of a salvage, which starts over at each record that cannot be applied.
	maxRestarts = 100
)

// Remains is what can be read of a damaged journal, and what else shows which ids were given out.
type Remains struct {
	Epoch    uint32
	Snapshot []byte // nil if it is lost
	Pieces   []Piece
	// LastJob and LastBlock are the highest that have files in the cluster's directory.
	LastJob   task.JobID
	LastBlock BlockID
	Now       task.Instant
}

// Piece is a commit, or else so many bytes of commits that are lost.
type Piece struct {
	Commit []byte
	Lost   int
}

// Salvage builds a sound state from the records that are certain.
//
// Up to the first gap that is a replay. After it, a record is applied only if all that it refers to is
// known, and a task's end only if its start was applied. That takes the task's dependencies to be done,
// so a task whose input is made again runs again too.
func Salvage(remains Remains) (*State, *Losses, error) {
	plan := salvagePlan{skip: map[recordPlace]bool{}, end: len(remains.Pieces)}
	for tries := 0; ; tries++ {
		v := newSalvage(remains, &plan)
		v.losses.Unusable = tries
		err := attemptTo(v.run)
		switch {
		case err == nil:
			return v.state, &v.losses, nil
		case v.place == inSnapshot:
			remains.Snapshot = nil
		case v.place != atEnd && len(plan.skip) < maxRestarts:
			plan.skip[v.place] = true
		case v.place != atEnd:
			plan.end = v.place.piece
		case plan.end > 0: // the records add up to no sound state, and fewer may
			plan.end /= 2
		case remains.Snapshot != nil:
			remains.Snapshot = nil
		default:
			return nil, nil, err
		}
	}
}

// attemptTo turns a panic into an error. Apply trusts its records, and may have stopped halfway.
func attemptTo(run func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	return run()
}

// annotate adds what [Salvage] needs to a record that is about to be applied.
func (s *State) annotate(r *Record) {
	switch {
	case r.Started != nil:
		r.Values = s.Jobs[r.Started.Task.Job].Corrected[r.Started.Task.Ordinal]
	case r.Joined != nil:
		r.Given = uint32(s.LastWorker + 1)
	case r.Submitted != nil && s.byClient[r.Submitted.Client] == nil:
		r.Given = uint32(s.LastJob + 1)
	}
}

// salvagePlan is what earlier tries have shown must count as lost: some records, and the pieces from end on.
type salvagePlan struct {
	skip map[recordPlace]bool
	end  int
}

type recordPlace struct{ piece, record int }

var inSnapshot, atEnd = recordPlace{piece: -1}, recordPlace{piece: -2}

// salvage is one try at reading the remains.
type salvage struct {
	Remains
	plan   *salvagePlan
	place  recordPlace
	state  *State
	losses Losses

	doubts map[task.JobID]*doubt
	// sure holds the attempts that have started since the last gap, and newest is the highest of its epoch.
	sure   map[protocol.AttemptID]bool
	newest protocol.AttemptID
	// ending is the job of the last Ended record, if that was applied.
	ending task.JobID
	// hiddenJobs and hiddenBlocks are how many ids the gaps may hold above the highest that are known.
	hiddenJobs, hiddenBlocks int
}

// doubt is what the gaps leave open about one job.
type doubt struct {
	// exposed counts the tasks that it had at the last gap, any of which may have run in a gap.
	exposed int
	// started holds the tasks that are known to have gone to a worker, with no outcome since.
	started map[task.Ordinal]bool
	// partial says that it may have had more tasks.
	partial bool
	// orphaned says that the outcome of a job that it waits for is lost, and released that it started all the same.
	orphaned, released bool
}

// standIn holds the slots whose workers or shares are lost, until the salvage ends. No real worker has its id.
const standIn placement.WorkerID = 0

func newSalvage(remains Remains, plan *salvagePlan) *salvage {
	return &salvage{Remains: remains, plan: plan, state: New(), place: inSnapshot, doubts: map[task.JobID]*doubt{}}
}

func (v *salvage) run() error {
	if v.Snapshot == nil {
		v.losses.Snapshot = true
		v.noteGap(idsInASnapshot * smallestCreation)
	} else if err := v.state.Restore(v.Snapshot); err != nil {
		return err
	}
	for i, piece := range v.Pieces {
		var records []Record
		if piece.Commit == nil || i >= v.plan.end || codec.DecodeStrictly(piece.Commit, &records) != nil {
			v.noteGap(piece.Lost + len(piece.Commit))
			continue
		}
		for k := range records {
			v.place = recordPlace{i, k}
			if v.plan.skip[v.place] {
				v.noteGap(smallestCreation)
			} else if err := v.take(&records[k]); err != nil {
				return err
			}
		}
	}
	if v.place = atEnd; v.losses.Gaps != nil {
		v.settle()
	}
	return v.state.Validate()
}

func (v *salvage) doubtOf(id task.JobID) *doubt {
	if v.doubts[id] == nil {
		v.doubts[id] = &doubt{}
	}
	return v.doubts[id]
}

func (v *salvage) noteGap(size int) {
	s := v.state
	if gaps := v.losses.Gaps; len(gaps) == 0 || gaps[len(gaps)-1].To != 0 {
		v.losses.Gaps = append(gaps, Gap{From: s.Clock})
	}
	if s.Workers[standIn] == nil {
		s.Workers[standIn], v.losses.SureBlock = &worker{}, s.LastBlock
	}
	v.hiddenJobs += size / smallestCreation
	v.hiddenBlocks += size / smallestCreation
	v.sure, v.newest, v.ending = map[protocol.AttemptID]bool{}, 0, 0
	for _, j := range s.Jobs {
		d := v.doubtOf(j.ID)
		d.exposed, d.partial = len(j.Phases), d.partial || j.Open
	}
}

func (v *salvage) take(r *Record) error {
	s, gaps := v.state, v.losses.Gaps
	if gaps == nil {
		s.Apply(r)
		if r.Given != 0 && r.Submitted != nil && task.JobID(r.Given) != s.LastJob {
			return errors.New("the job has another id than it was given")
		}
		return nil
	}
	if last := &gaps[len(gaps)-1]; last.To == 0 {
		last.To = r.At
	}
	s.Clock = cmp.Or(r.At, s.Clock, v.Now) // a job cannot end at time 0
	if v.prepare(r) {
		s.Apply(r)
	}
	return nil
}

// prepare makes the state ready for a record that follows a gap, and reports whether that can be applied.
// A kind that is not named here is applied as it is, and counts as lost if that fails.
func (v *salvage) prepare(r *Record) bool {
	s := v.state
	switch {
	case r.Submitted != nil:
		return v.prepareSubmitted(r.Submitted, task.JobID(r.Given))
	case r.Started != nil:
		return v.prepareStarted(r.Started, r.Values)
	case r.Ended != nil:
		v.ending = 0
		if a := s.attempts.at(r.Ended.Attempt); a != nil {
			v.ending = a.slot.Job
			delete(v.doubtOf(v.ending).started, a.Ordinal)
		}
		return v.ending != 0
	case r.Skipped != 0:
		return v.ending == r.Skipped
	case r.Doubted != nil:
		return v.ending == r.Doubted.Job
	case r.Returned != nil:
		r.Returned.Attempts = slices.DeleteFunc(r.Returned.Attempts, func(id protocol.AttemptID) bool { return s.attempts.at(id) == nil })
	case r.Spared != 0 || r.Forsaken != 0:
		return s.attempts.at(cmp.Or(r.Spared, r.Forsaken)) != nil
	case r.Ready != nil:
		return s.attempts.at(r.Ready.Attempt) != nil
	case r.Canceled != nil:
		return v.keepKnown(r.Canceled.Job, &r.Canceled.Tasks)
	case r.Reopened != nil:
		return v.keepKnown(r.Reopened.Job, &r.Reopened.Tasks)
	case r.Updated != nil:
		return v.job(r.Updated.Job) != nil
	case r.Unfit != nil:
		j := v.job(r.Unfit.Job)
		return j != nil && r.Unfit.First+r.Unfit.Count <= len(j.Phases)
	case r.Stored != nil:
		return v.job(r.Stored.Job) != nil
	case r.ArgumentsDropped != 0:
		j := v.job(r.ArgumentsDropped)
		return j != nil && j.over()
	case r.Retired != 0:
		return v.prepareRetired(v.job(r.Retired))
	case r.Forgotten != 0:
		return v.prepareForgotten(r.Forgotten)
	case r.Joined != nil:
		return v.prepareJoined(r.Joined, placement.WorkerID(r.Given))
	case r.Left != 0:
		return v.prepareLeft(s.Workers[r.Left])
	case r.Block != nil:
		v.LastBlock = max(v.LastBlock, s.LastBlock, r.Block.ID)
	}
	return true
}

// job returns nil for one that is lost, and notes that.
func (v *salvage) job(id task.JobID) *job {
	j := v.state.Jobs[id]
	if j == nil {
		v.LastJob = max(v.LastJob, id)
		put(&v.losses.gone, id, true)
	}
	return j
}

// keepKnown drops the tasks that are lost from a list, and reports whether it still means what it did.
func (v *salvage) keepKnown(id task.JobID, tasks *[]task.Ordinal) bool {
	j := v.job(id)
	if j == nil || len(*tasks) == 0 {
		return j != nil
	}
	*tasks = slices.DeleteFunc(*tasks, func(o task.Ordinal) bool { return int(o) >= len(j.Phases) })
	return len(*tasks) > 0
}

func (v *salvage) prepareSubmitted(r *submitted, given task.JobID) bool {
	s := v.state
	j := s.byClient[r.Client]
	if r.Seq > 0 {
		// After a lost submission, nothing says which ordinals the tasks of later ones have.
		follows := j != nil && j.Open && r.Seq == j.Seq+1
		if j != nil {
			v.doubtOf(j.ID).partial = !follows
		}
		return follows
	}
	if given == 0 { // format 1 does not say
		v.losses.Unnumbered = append(v.losses.Unnumbered, r.Job.Name)
		v.hiddenJobs++
		return false
	}
	if j != nil && v.prepareForgotten(j.ID) { // or its client could not have made another
		s.applyForgotten(j.ID)
	}
	for id := s.LastJob + 1; id < given && !v.losses.Snapshot; id++ {
		v.job(id)
	}
	s.LastJob, v.hiddenJobs = given-1, 0
	for _, id := range r.Job.After {
		if v.job(id) == nil {
			v.doubtOf(given).orphaned = true
		}
	}
	return true
}

func (v *salvage) prepareStarted(r *started, values []string) bool {
	s, j, o := v.state, v.job(r.Task.Job), r.Task.Ordinal
	if r.Attempt.Epoch() == v.Epoch {
		v.newest = max(v.newest, r.Attempt)
	}
	if j == nil || int(o) >= len(j.Phases) {
		return false
	}
	d, b := v.doubtOf(j.ID), j.batchOf(o)
	if j.Phases[o] == done && j.Services[o] == nil {
		return false
	}
	if earlier := j.attempts.at(o); earlier != nil {
		v.drop(earlier)
	}
	if final(j.Phases[o]) { // so a retry is lost
		j.CancelReason = ""
		s.move(j, b, o, blocked)
		s.toReview = append(s.toReview, stretch{j, b, int(o), 1})
		s.reviewAll()
	}
	if values != nil {
		j.correct(task.Correction{Ordinal: o, Values: values})
	}
	d.released = true
	if j.Phases[o] != ready {
		put(&d.started, o, true)
		return false
	}
	unknown := func(share placement.Share) bool { return s.Workers[share.Worker] == nil }
	if len(r.Shares) == 0 || slices.ContainsFunc(r.Shares, unknown) {
		r.Shares = []placement.Share{{Worker: standIn}}
	}
	v.sure[r.Attempt] = true
	return true
}

// drop takes back an attempt whose end is lost.
func (v *salvage) drop(a *attempt) {
	put(&v.doubtOf(a.slot.Job).started, a.Ordinal, true)
	v.state.applyReturned(&returned{Attempts: []protocol.AttemptID{a.ID}, Suspect: true})
	v.state.reviewAll()
}

// prepareRetired keeps a service from counting as done when the end of its attempt, which may be a failure, is lost.
func (v *salvage) prepareRetired(j *job) bool {
	if j == nil {
		return false
	}
	if d := v.doubtOf(j.ID); d.exposed == 0 && len(d.started) == 0 && j.outlived() {
		return true
	}
	for o := range j.Services {
		if a := j.attempts.at(o); a != nil {
			a.Retired = true
		}
	}
	return false
}

func (v *salvage) prepareForgotten(id task.JobID) bool {
	j := v.job(id)
	if j == nil {
		put(&v.losses.gone, id, false) // nobody misses it
		return false
	}
	for _, a := range j.attemptsOf(nil) {
		v.drop(a)
	}
	if !j.over() || v.doubtOf(id).partial {
		for _, dependent := range j.dependents {
			v.doubtOf(dependent.ID).orphaned = true
			v.state.reviewJob(dependent)
		}
	}
	delete(v.state.attached, id)
	delete(v.state.serving, id)
	return true
}

// prepareJoined leaves out a worker whose id or block is not known. If it still runs, it joins anew or is refused.
func (v *salvage) prepareJoined(identity *protocol.Identity, given placement.WorkerID) bool {
	s := v.state
	replaced := func(w *worker) bool {
		return w.ID != standIn && (w.Token == identity.Token || (w.Local != 0 && w.Local == identity.Local))
	}
	for _, w := range someInOrder(s.Workers, replaced) {
		v.prepareLeft(w)
		s.applyLeft(w.ID)
	}
	if given == 0 || (identity.Tag != "" && s.blockTagged(identity.Tag) == nil) {
		return false
	}
	s.LastWorker = given - 1
	return true
}

func (v *salvage) prepareLeft(w *worker) bool {
	if w == nil {
		return false
	}
	for _, sl := range inOrder(w.slots) {
		for _, a := range slices.Clone(sl.Attempts) {
			if len(sl.Shares) == 1 || !v.sure[a.ID] { // else its other parts have yet to report
				v.drop(a)
			}
		}
	}
	return true
}

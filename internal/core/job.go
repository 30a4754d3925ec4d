package core

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core/cause"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// job holds a few bytes for each of its tasks, and more only for the tasks that are under way or went wrong.
type job struct {
	ID     task.JobID `cbor:"ID"`
	Client string     `cbor:"Client"`
	Seq    uint64     `cbor:"Seq"`
	// Spec is never changed, because orders share it. Priority, MaxRunning and Attached override it.
	Spec *task.Job `cbor:"Spec"`

	Priority   int  `cbor:"Priority"`
	MaxRunning int  `cbor:"MaxRunning"`
	Attached   bool `cbor:"Attached"`
	Open       bool `cbor:"Open"`
	// CancelReason is set from a cancel of the whole job until a retry reopens the job.
	CancelReason string       `cbor:"CancelReason"`
	Submitted    task.Instant `cbor:"Submitted"`
	Ended        task.Instant `cbor:"Ended"`
	// Segments lists, in rising order, the segments of the history that hold the job's attempts and output.
	Segments []protocol.Segment `cbor:"Segments,omitempty"`
	// ArgumentsDropped says that the job's calls can never run again.
	ArgumentsDropped bool `cbor:"ArgumentsDropped,omitempty"`
	// Remade says that some call has had to run again for its values, so a call that was ready may have to wait again.
	Remade bool `cbor:"Remade,omitempty"`
	// EndedAs is the state in which the job had ended, while it goes on only to make lost values again.
	EndedAs task.State `cbor:"EndedAs,omitempty"`
	format1Job
	limitHistory

	Steps   []*task.Step                `cbor:"Steps"`
	Batches []*batch                    `cbor:"Batches"`
	Calls   map[task.Ordinal]*task.Call `cbor:"Calls"` // only for the tasks that may yet run

	Phases []phase `cbor:"Phases"`
	// Pasts and Tries hold each task's last attempt and its count of attempts. They grow as tasks end.
	Pasts []protocol.Ref `cbor:"Pasts"`
	Tries []uint32       `cbor:"Tries"`
	// Finished lists the tasks in the order in which they got an outcome. A client's cursor is a position in it.
	Finished  []task.Ordinal              `cbor:"Finished"`
	Setbacks  map[task.Ordinal]*setback   `cbor:"Setbacks"`
	Changed   map[task.Ordinal]task.Needs `cbor:"Changed"`             // the needs that a retry has changed
	Corrected map[task.Ordinal][]string   `cbor:"Corrected,omitempty"` // the values that a retry has changed
	Unfit     []*unfit                    `cbor:"Unfit"`
	Services  map[task.Ordinal]*service   `cbor:"Services,omitempty"`
	// Skipped counts the done tasks that --creates made needless. Skips marks them, and grows as such tasks end.
	Skipped int    `cbor:"Skipped,omitempty"`
	Skips   []bool `cbor:"Skips,omitempty"`
	// Versions holds the version of each task's results, if it has any. It grows as such tasks end.
	Versions []task.Version `cbor:"Versions,omitempty"`
	// Forgotten sums up the tasks of the jobs that this job waited for, and that have been forgotten.
	Forgotten task.Upstream `cbor:"Forgotten,omitzero"`
	// Notification is nil until the job has ended with a --notify command. It is replaced, and never changed.
	Notification *api.Notification `cbor:"Notification,omitempty"`
	// Doubted lists the tasks whose results an earlier attempt may also have written to.
	Doubted []task.Ordinal `cbor:"Doubted,omitempty"`
	// Stayed tells of the first tasks whose files have stayed on their nodes.
	Stayed []string `cbor:"Stayed,omitempty"`

	// Lists has the lists of late steps that have yet to be read, by the position of their step.
	Lists map[int]*list `cbor:"Lists,omitempty"`
	// Remarks are about doubtful values in the lists that have been read.
	Remarks []string `cbor:"Remarks,omitempty"`
	// Added counts the tasks that came after the submission. They get the Updates that the job has had before them.
	Added   int           `cbor:"Added,omitempty"`
	Updates []task.Change `cbor:"Updates,omitempty"`
	// Summaries has the steps of one task that wait for a step that was added to or retried. They are never skipped.
	Summaries map[int]bool `cbor:"Summaries,omitempty"`

	// lastEnded is the task of the last attempt that has ended, for a record that follows that end.
	lastEnded task.Ordinal
	// revision changes with whatever new tasks are checked against. See [Basis].
	revision int

	counts [phases]int
	steps  []stepCounts
	// after lists the jobs that this job waits for, without those that were forgotten. dependents is its reverse.
	after, dependents []*job
	// afterAny is like after, for the jobs that need only have ended. Those list this job among their dependents too.
	afterAny []*job
	// waiters lists, for a task, the calls whose first missing input is that task.
	waiters map[task.Ordinal][]task.Ordinal
	// actorUsers lists, for an actor, the calls that take it.
	actorUsers map[task.Ordinal][]task.Ordinal
	// metInputs counts, for a waiting call, its leading inputs that are known to be done.
	metInputs map[task.Ordinal]int
	// arguments counts, for each segment, the values in it that the job still needs.
	arguments map[protocol.Segment]int

	attempts index[task.Ordinal]
	holding  cause.Holding // what the job's slots hold, where Tasks counts the slots
	rate     rate
	backlog  backlog
	queues   map[queueKey]*queue
	parked   []*queue
	scores   map[placement.WorkerID]*score

	// dormant says that another run left the job in the directory, and that this embedded server does not run it.
	dormant bool
	// unsure says that workers which have not reported since a restart may be running the job's tasks.
	unsure bool
	// toWithdraw holds back cancels of unstarted tasks while the job is unsure.
	toWithdraw []api.Cancel
	clients    int
	lastSeen   task.Instant
	// These notices for whoever follows the job tell of a restart after a checkpoint, and of a ulimit.
	restarted, ulimit cause.Cause
}

// batch is a task.Batch with its place in the job. Its calls are in job.Calls.
type batch struct {
	task.Batch
	First int    `cbor:"First"`
	Count int    `cbor:"Count"`
	Seq   uint64 `cbor:"Seq"` // orders submissions across jobs

	items *task.Items
	lines *task.RangeIndex // the lines of the Origin that the items came from
}

// taskRange is consecutive tasks of one batch. In a review, one with no batch stands for the list of the step first.
type taskRange struct {
	job          *job
	batch        *batch
	first, count int
}

// positionOf returns a task's position in its step.
func (b *batch) positionOf(o task.Ordinal) int { return b.Offset + int(o) - b.First }

func (b *batch) all(j *job) taskRange { return taskRange{j, b, b.First, b.Count} }

func (b *batch) one(j *job, o task.Ordinal) taskRange { return taskRange{j, b, int(o), 1} }

func (r taskRange) ordinals(yield func(task.Ordinal) bool) {
	for o := r.first; o < r.first+r.count; o++ {
		if !yield(task.Ordinal(o)) {
			return
		}
	}
}

func (b *batch) setOrigin(origin *task.Origin) {
	b.Origin = origin
	if origin != nil {
		b.lines = new(origin.Lines.Index())
	}
}

// setback is what has gone wrong so far for a task that is to run again.
type setback struct {
	Failures int `cbor:"Failures"`
	Losses   int `cbor:"Losses"`
	// Avoid is the worker on which the task last failed.
	Avoid placement.WorkerID `cbor:"Avoid"`
	// MinTime is how long the task is known to need, since a block's end cut it off.
	MinTime time.Duration `cbor:"MinTime"`
	// LostRetries is the limit that applied at the last loss, which may have been a pool's limit.
	LostRetries int `cbor:"LostRetries,omitempty"`
	// Unsaved counts the consecutive attempts that did not save and exit at the checkpoint signal.
	Unsaved int `cbor:"Unsaved,omitempty"`
	// Interruptions counts the attempts that were cut off since the task last saved.
	Interruptions int `cbor:"Interruptions,omitempty"`

	avoidedSince task.Instant
	avoidExpired bool // not kept, so after a restart the task avoids the worker again
}

// stepCounts is what is derived about one step.
type stepCounts struct {
	total, done, bad int
	slots            int
	limitedSlots     int            // the slots that count against the step's max_running, which other steps may share
	slotsByWidth     map[int]int    // counts the slots by their cores, if the step's tasks differ in their needs
	batches          []*batch       // in the order of their tasks' positions in the step
	upstream         *task.Upstream // nil until a later task asks for it
	// These list the later steps that wait for this whole step, and those that wait for it task by task.
	dependents, eachDependents []int
}

func (j *job) ref() cause.Job { return cause.Job{ID: j.ID, Name: j.Spec.Name} }

func (j *job) taskRef(o task.Ordinal) cause.Task {
	return cause.Task{Job: j.ref(), Name: j.taskName(o)}
}

// taskName is INDEX, or STEP:INDEX in a workflow.
func (j *job) taskName(o task.Ordinal) string {
	b := j.batchOf(o)
	if step := j.Steps[b.Step].Name; step != "" {
		return fmt.Sprint(step, ":", j.itemOf(b, o).Index)
	}
	return fmt.Sprint(j.itemOf(b, o).Index)
}

func (j *job) batchOf(o task.Ordinal) *batch {
	return j.Batches[sort.Search(len(j.Batches), func(i int) bool {
		return j.Batches[i].First+j.Batches[i].Count > int(o)
	})]
}

// eachTask visits some of a job's tasks, or all of them if none is named.
func (j *job) eachTask(named []task.Ordinal, visit func(*batch, task.Ordinal)) {
	for _, o := range named {
		visit(j.batchOf(o), o)
	}
	if len(named) == 0 {
		for _, b := range j.Batches {
			for o := range b.all(j).ordinals {
				visit(b, o)
			}
		}
	}
}

// statedNeeds is what the user asked for.
func (j *job) statedNeeds(b *batch, o task.Ordinal) task.Needs {
	if needs, ok := j.Changed[o]; ok {
		return needs
	}
	return b.Needs[b.Variant(int(o)-b.First)]
}

func (j *job) needsOf(b *batch, o task.Ordinal) task.Needs {
	needs := j.statedNeeds(b, o)
	if needs.MaxMem != 0 || needs.MaxTime != 0 {
		needs = j.nextNeeds(needs, rangesOf(j, b, needs), o)
	}
	return needsToPlace(needs, j.Steps[b.Step])
}

// needsToPlace leaves out a service's time limit, because a service goes on from block to block.
func needsToPlace(needs task.Needs, step *task.Step) task.Needs {
	if step.Service {
		needs.Time = 0
	}
	return needs
}

// withLauncher adds to a task's needs what follows from how its step starts MPI ranks.
func withLauncher(needs task.Needs, step *task.Step) task.Needs {
	launcher := step.Launcher
	needs.WithoutSrun = needs.Ranks > 0 && launcher.Explicit() && launcher != task.Srun && launcher != task.Script
	return needs
}

func (j *job) itemOf(b *batch, o task.Ordinal) task.Item {
	item := b.items.At(int(o) - b.First)
	if values, ok := j.Corrected[o]; ok {
		item.Values = values
	}
	if j.Spec.Python != nil {
		item.Index = int64(o) // an executor's steps are interleaved, so its index runs through the whole job
	}
	return item
}

func (j *job) pastOf(o task.Ordinal) (last protocol.Ref, tries int) {
	if int(o) >= len(j.Pasts) {
		return 0, 0
	}
	return j.Pasts[o], int(j.Tries[o])
}

func (j *job) addPast(o task.Ordinal, ref protocol.Ref) {
	if missing := int(o) + 1 - len(j.Pasts); missing > 0 {
		j.Pasts = append(j.Pasts, make([]protocol.Ref, missing)...)
		j.Tries = append(j.Tries, make([]uint32, missing)...)
	}
	j.Pasts[o] = ref
	j.Tries[o]++
	if j.wasSkipped(o) {
		j.Skips[o] = false
	}
}

func (j *job) setbackOf(o task.Ordinal) *setback { return getOrAdd(&j.Setbacks, o) }

// attemptsOf lists by id the attempts that are under way for some tasks, or for all tasks if none is named.
func (j *job) attemptsOf(named []task.Ordinal) (attempts []*attempt) {
	if len(named) == 0 {
		attempts = slices.Collect(j.attempts.all())
	}
	for _, o := range named {
		if a := j.attempts.at(o); a != nil {
			attempts = append(attempts, a)
		}
	}
	slices.SortFunc(attempts, func(a, b *attempt) int { return cmp.Compare(a.ID, b.ID) })
	return attempts
}

// runningAttempts leaves out the attempts that were sent ahead and have not started.
func (j *job) runningAttempts() []*attempt {
	return slices.DeleteFunc(j.attemptsOf(nil), func(a *attempt) bool { return !a.running() })
}

// running counts the job's slots, each of which runs one task.
func (j *job) running() int { return j.holding.Tasks }

func (j *job) unfinished() int {
	return j.counts[blocked] + j.counts[ready] + j.counts[queued] + j.counts[sent]
}

func (j *job) countsByState() task.Counts {
	return task.Counts{
		Waiting: j.unfinished() - j.running(), Running: j.running(), Done: j.counts[done],
		Failed: j.counts[failed] + j.counts[unplaced], Canceled: j.counts[stopped] + j.counts[skipped],
	}
}

func (j *job) over() bool { return !j.Open && j.unfinished() == 0 && !j.awaitsList() }

func (j *job) succeeded() bool {
	return j.over() && j.counts[done] == len(j.Phases) && j.CancelReason == "" && len(j.Lists) == 0
}

// held reports whether none of the job's tasks may start now.
func (j *job) held() bool { return j.dormant || j.unsure }

// count enters n tasks into the counts of a phase, or with a negative n takes them out.
func (j *job) count(b *batch, p phase, n int) {
	j.counts[p] += n
	j.steps[b.Step].upstream = nil
	if p == done {
		j.steps[b.Step].done += n
	} else if final(p) {
		j.steps[b.Step].bad += n
	}
}

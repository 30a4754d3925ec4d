// Package plan works out, before a job is submitted, which of its tasks are up to date. Start with [Apply] for a job
// that is to run, and with [Print] for a dry run.
//
// A task is left out only if all that it waits for is left out too. For any other task the worker decides, by the same
// check, once the tasks before it have run. So a job that has nothing to do needs no node.
package plan

import (
	"cmp"
	"path/filepath"
	"slices"

	"github.com/sortie-hpc/sortie/internal/creates/notestore"
	"github.com/sortie-hpc/sortie/internal/creates/uptodate"
	"github.com/sortie-hpc/sortie/internal/system/filestate"
	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/growth"
	"github.com/sortie-hpc/sortie/internal/task/template"
)

// chunkSize is how many tasks are held in memory with their commands.
const chunkSize = 4096

// fate is what will become of a task. A task's fate is never lower than the fate of a task that it depends on.
type fate uint8

const (
	upToDate fate = iota
	// unrecorded is up to date too, but a worker must see it: it has to record a result that the user has made.
	unrecorded
	// undecided depends on what the tasks before it do.
	undecided
	runs
)

// outcome is the plan for one task.
type outcome struct {
	fate    fate
	command template.Command
	uptodate.Verdict
}

// earlier is the plan for the tasks that a task waits for.
type earlier struct {
	fate fate
	sum  task.Upstream
	what string // names one that has this fate
}

func (e *earlier) merge(other earlier) {
	e.sum.Merge(other.sum)
	if other.fate > e.fate {
		e.fate, e.what = other.fate, other.what
	}
}

// stepPlan is what later steps need to know of a step. It lists no tasks if they were not looked at.
type stepPlan struct {
	whole    earlier
	fates    []fate
	versions []task.Version
}

func (s *stepPlan) add(o *outcome) {
	s.fates, s.versions = append(s.fates, o.fate), append(s.versions, o.Version)
	s.whole.merge(s.at(len(s.fates) - 1))
}

func (s *stepPlan) at(position int) earlier {
	if position >= len(s.fates) {
		return s.whole
	}
	one := earlier{fate: s.fates[position], what: s.whole.what}
	one.sum.Add(s.versions[position])
	return one
}

// Setting is what a plan must know beyond the submission.
type Setting struct {
	// AfterJobs says that the job waits for others, which may change any file.
	AfterJobs bool
	// OtherFiles says that the tasks may run on nodes that share no files with this machine.
	OtherFiles bool
}

type planner struct {
	// submission is a copy, into which the lists are filled that have been read.
	submission *task.Submission
	listed     []task.Growth
	Setting
	steps  []stepPlan
	survey notestore.Survey
	shared uptodate.Shared
}

func newPlanner(submission *task.Submission, setting Setting) *planner {
	own := *submission
	own.Steps, own.Batches = slices.Clone(own.Steps), slices.Clone(own.Batches)
	return &planner{submission: &own, Setting: setting, steps: make([]stepPlan, len(submission.Steps))}
}

// before returns the plan for the whole steps and jobs that a step waits for.
func (p *planner) before(step *task.Step) (all earlier) {
	if p.AfterJobs {
		all = earlier{fate: undecided, what: "an earlier job"}
	}
	for _, position := range step.After {
		all.merge(p.steps[position].whole)
	}
	return all
}

// readList gives a late step its tasks now, if nothing will run before it and so change its list. It reports whether
// the step's tasks are known. A mistake in the list is left for the server to report.
func (p *planner) readList(position int) bool {
	step := &p.submission.Steps[position]
	if step.Late == nil {
		return true
	}
	settled := p.before(step).fate < undecided && len(step.AfterEach) == 0
	if settled {
		list, err := growth.ReadInto(p.submission, position)
		if err == nil {
			p.listed = append(p.listed, *list)
			return true
		}
	}
	p.assume(position, undecided)
	return false
}

// assume plans a step without a look at its tasks.
func (p *planner) assume(position int, assumed fate) {
	step := &p.submission.Steps[position]
	whole := earlier{fate: assumed, what: "step " + step.Name}
	if step.Service {
		whole.fate = max(unrecorded, min(p.before(step).fate, undecided))
		whole.sum.AddService(step)
	}
	p.steps[position] = stepPlan{whole: whole}
}

// visit plans the tasks of a batch, and gives them to a function in their order.
func (p *planner) visit(batch *task.Batch, each func(position int, o *outcome) error) error {
	step, planned := &p.submission.Steps[batch.Step], &p.steps[batch.Step]
	compiled, err := template.Compile(step)
	if err != nil {
		return err
	}
	count, items, before := batch.Len(step), batch.Items(step), p.before(step)
	switch {
	case count == 0: // it passes its own dependencies on
		p.assume(batch.Step, min(before.fate, undecided))
	case len(step.Creates) == 0:
		p.assume(batch.Step, runs)
	default:
		p.assume(batch.Step, upToDate)
	}
	plan := func(position int) (o outcome, err error) {
		item := items.At(position)
		o.fate = runs
		o.command, err = compiled.Expand(item)
		if err != nil || len(step.Creates) == 0 {
			return o, err
		}
		waited := before
		for _, partner := range step.AfterEach {
			waited.merge(p.steps[partner].at(position))
		}
		p.decide(&o, waited, &uptodate.Task{
			Job: p.submission.Job, Step: step, Template: compiled, Item: item, Command: &o.command,
			Ranks: batch.Needs[batch.Variant(position)].Ranks, Upstream: waited.sum, Shared: &p.shared,
			Files: p.filesOf(&o.command),
		})
		return o, nil
	}
	outcomes, faults := make([]outcome, min(count, chunkSize)), make([]error, min(count, chunkSize))
	for first := 0; first < count; first += chunkSize {
		size := min(chunkSize, count-first)
		filestate.InParallel(size, func(i int) { outcomes[i], faults[i] = plan(first + i) })
		for i := range size {
			if faults[i] != nil {
				return faults[i]
			}
			if len(step.Creates) > 0 {
				planned.add(&outcomes[i])
			}
			if err := each(first+i, &outcomes[i]); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *planner) filesOf(command *template.Command) *notestore.Files {
	return &notestore.Files{Dir: program.Within(p.submission.Job.Cwd, command.Cwd), Survey: &p.survey}
}

// decide gives a task with results its fate.
func (p *planner) decide(o *outcome, waited earlier, t *uptodate.Task) {
	var err error
	o.Verdict, err = t.Check()
	noted, unfinished, fault := readNotes(t)
	err = cmp.Or(err, fault)
	// What is still to run may bring a missing input back just as it was.
	ownReason := o.Reason != "" && (waited.fate < undecided || (!o.AfterUpstream && !o.LacksInput))
	switch {
	case o.OnNode || (p.OtherFiles && namesNodeFiles(t.Command)):
		o.fate, o.Verdict = undecided, uptodate.Verdict{Reason: "its results turn out to be out of date on its node"}
	case err != nil:
		o.fate = undecided
		o.Reason = "its results turn out to be out of date, which cannot be told here: " + err.Error()
	case unfinished:
		o.fate, o.Verdict = runs, uptodate.Verdict{Reason: "its last attempt has not succeeded", Absent: o.Absent}
	case ownReason:
		o.fate = runs
	case waited.fate == runs && t.FollowsUpstream():
		o.fate, o.Reason = runs, "it waits for "+waited.what+", which runs"
	case o.LacksInput:
		o.fate, o.Reason = undecided, waited.what+" does not restore what it reads, as "+o.Reason
	case waited.fate >= undecided && t.FollowsUpstream():
		o.fate, o.Reason = undecided, waited.what+" runs a task that it waits for"
	case waited.fate >= undecided:
		o.fate, o.Reason = undecided, waited.what+" changes a file that it reads"
	case waited.fate == unrecorded || o.Found != nil || noted:
		o.fate = unrecorded
	default:
		o.fate = upToDate
	}
}

// namesNodeFiles reports whether a task has an input or a result that would not travel to a node.
func namesNodeFiles(command *template.Command) bool {
	isAbsolute := func(read template.Read) bool { return filepath.IsAbs(read.Path) }
	return filepath.IsAbs(command.Cwd) || slices.ContainsFunc(command.Creates, filepath.IsAbs) ||
		slices.ContainsFunc(command.Reads, isAbsolute)
}

// readNotes reports whether any result of a task has a note, and whether a note says that its result is not complete.
func readNotes(t *uptodate.Task) (noted, unfinished bool, err error) {
	for _, path := range t.Command.Creates {
		note, err := t.Files.Note(path)
		if err != nil {
			return noted, false, err
		}
		if note == nil {
			continue
		}
		noted = true
		if complete, err := note.Allows(t.Files, path); !complete || err != nil {
			return true, !complete, err
		}
	}
	return noted, false, nil
}

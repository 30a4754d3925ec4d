package mpi

import (
	"cmp"
	"fmt"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/sortie-hpc/sortie/internal/cli/doctor/report"
	"github.com/sortie-hpc/sortie/internal/cli/doctor/tasks"
	"github.com/sortie-hpc/sortie/internal/task"
)

// program is an MPI program that is being checked.
type program struct {
	name string
	runs [][]string // the program passes when all of these commands pass
	// own says that this is the user's command. Unlike a probe, it does not print how far it has come.
	own bool

	mu         sync.Mutex
	library    library
	longestRun time.Duration // of the runs that passed, or 0
}

// silenceLimit is how long a run may print nothing. It grows with the time that earlier runs took, so that a slow
// machine is not taken for a hung one. A probe prints before each exchange, and no exchange takes long.
func (p *program) silenceLimit(stage string) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.own && p.longestRun == 0:
		return math.MaxInt64 // only the time limit applies
	case p.own:
		return 8*time.Second + 3*p.longestRun
	case stage == launching && p.longestRun == 0:
		return 90 * time.Second
	case stage == launching:
		return 20*time.Second + 3*p.longestRun
	case stage == startingUp && p.longestRun == 0:
		return 30 * time.Second
	case stage == startingUp:
		return 10*time.Second + 3*p.longestRun
	default:
		return 4*time.Second + 2*cmp.Or(p.longestRun, 3*time.Second)
	}
}

// learn remembers what a run has said about its MPI, and how long the run took to pass.
func (p *program) learn(printed progress, took time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.longestRun = max(p.longestRun, took)
	p.library.version = cmp.Or(printed.version, p.library.version)
	p.library.device = cmp.Or(printed.device, p.library.device)
}

// label names the program and its MPI in a finding.
func (p *program) label(finding report.Finding) report.Finding {
	name := p.name
	if version := p.library.version; version != "" {
		name += " (" + strings.Replace(version, " Version:", "", 1) + ")"
	}
	finding.Program = p.name
	finding.Summary = name + ": " + finding.Summary
	return finding
}

// outcome is how a program did with one setting.
type outcome struct {
	kind  outcomeKind
	words string // as in "hangs in MPI_Init"
	last  tasks.Result
	speed report.Speed
	// finalizeHangs says that all passed, except that MPI_Finalize did not return.
	finalizeHangs bool
	// threadless says that threads may not call this MPI at the same time.
	threadless bool
}

type outcomeKind int

const (
	unfinished outcomeKind = iota
	passed
	hung
	failed
	// No transport setting can fix the rest.
	unlaunched
	alone // each rank took itself for the only one
	tooLong
	inconclusive
)

// judge adds the last run to the outcome, given what that run printed.
func (o *outcome) judge(p progress, ranks int) {
	o.speed = cmp.Or(p.speed, o.speed)
	o.threadless = p.threadless
	r, where := &o.last, stageWords[p.stage]
	switch {
	case r.Inconclusive || r.Cause == task.NotStarted:
		o.kind, o.words = inconclusive, "could not be run: "+r.Reason
	case p.size != 0 && p.size != ranks:
		seen := task.Plural(p.size, "rank")
		o.kind, o.words = alone, fmt.Sprintf("sees %s in MPI_COMM_WORLD, of the %d that were started", seen, ranks)
	case r.Passed():
	case r.Stuck() && p.stage == finalizing:
		o.finalizeHangs = true
	case r.Cause == task.TimedOut && r.Silence < r.Took/2:
		o.kind, o.words = tooLong, "was still at work after "+report.Duration(r.Took)
	case r.Cause == task.Hung:
		o.kind, o.words = hung, "hangs: "+r.Reason
	case r.Stuck():
		o.kind, o.words = hung, strings.TrimSpace("hangs "+where)+" (silent for "+report.Duration(r.Silence)+")"
	case r.Cause == task.LauncherFailed || r.Cause == task.OutOfSteps:
		o.kind, o.words = unlaunched, "cannot be launched: "+r.Reason
	case p.stage == launching: // the other ranks may only have been slower to print, so the stage is not known
		o.kind, o.words = failed, "fails: "+r.Reason
	default:
		o.kind, o.words = failed, strings.TrimSpace("fails "+where)+": "+r.Reason
	}
}

// output quotes the end of what the program printed, without the lines by which a probe tells its progress.
func (o *outcome) output(p *program) []string {
	if p.own {
		return report.Quote(o.last.Stdout + "\n" + o.last.Stderr)
	}
	return report.Quote(o.last.Stderr)
}

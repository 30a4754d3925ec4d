// Package launch makes an attempt ready to start, and cleans up after it. [Prepare] returns a [Launch], which has the
// attempt's placeholders filled in, its --creates paths claimed, its inputs fetched and its output files open. The
// launch then gives the environment of each process, and starts the program on the node or in a container.
// [Launch.Close] must follow.
//
// What is the same for many attempts is worked out once, in a [Job] and its [Step]s.
package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/sortie-hpc/sortie/internal/creates/uptodate"
	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/template"
	"github.com/sortie-hpc/sortie/internal/worker/attempt"
	"github.com/sortie-hpc/sortie/internal/worker/data"
	"github.com/sortie-hpc/sortie/internal/worker/launch/stdin"
	"github.com/sortie-hpc/sortie/internal/worker/results"
	"github.com/sortie-hpc/sortie/internal/worker/service"
	"github.com/sortie-hpc/sortie/internal/worker/staging"
)

// Launch is an attempt that is ready to start. It is for one goroutine at a time.
type Launch struct {
	Attempt *attempt.Attempt
	Step    *Step
	Command template.Command
	Cwd     string
	Image   string // of the container that its processes start in, if any

	Output     Output
	Checkpoint Checkpoint
	Pins       data.Pins
	Results    *results.Results // nil unless it holds --creates paths
	Actor      *service.Actor   // nil unless it is an actor

	staged  *staging.Files // nil unless it has files that travel
	service *service.Service
	stdin   *stdin.Feed
}

// Plain returns the launch of an attempt that needs no preparing, such as a call that follows another on its runner.
func Plain(a *attempt.Attempt, step *Step) *Launch {
	return &Launch{
		Attempt: a, Step: step,
		Output: Output{attempt: a}, Checkpoint: Checkpoint{step: step.Step},
	}
}

// Prepare returns a launch, or else the ending of an attempt that need not start or cannot.
func Prepare(a *attempt.Attempt, step *Step) (*Launch, *task.Ending) {
	if stop := a.StopRequest(); stop != nil {
		return nil, stop
	}
	l := Plain(a, step)
	if err := l.expand(); err != nil {
		return nil, new(a.NotStarted(err))
	}
	if ending := l.open(); ending != nil {
		return nil, new(l.Close(*ending))
	}
	return l, nil
}

// expand fills in the placeholders.
func (l *Launch) expand() error {
	a := l.Attempt
	if a.Fault != "" {
		return errors.New(a.Fault)
	}
	err := l.Step.prepare()
	if err != nil {
		return err
	}
	l.Command, err = l.Step.template.Expand(task.Item{Index: a.Index, Values: a.Values})
	if err != nil {
		return err
	}
	l.Cwd = program.Within(l.Step.Dir, l.Command.Cwd)
	l.Image = cmp.Or(l.Command.Container, a.Host.Placing.Container)
	if a.Services != nil {
		l.Command.Env = slices.Concat(a.Services, l.Command.Env)
	}
	return l.checkPodFiles()
}

// open does the part of the preparing that may have to wait, and that Close undoes.
func (l *Launch) open() (ending *task.Ending) {
	ending = l.reachDirectory()
	if ending != nil {
		return ending
	}
	if l.Step.Actor {
		ending = l.openActor()
		if ending != nil {
			return ending
		}
	} else if l.Step.Service {
		l.service, ending = service.Open(l.Attempt)
		if ending != nil {
			return ending
		}
		l.Command.Env = slices.Concat(l.Command.Env, l.service.Env())
	}
	ending = l.takeFiles()
	if ending != nil {
		return ending
	}
	// The directory comes after the claim, or a folder that --creates names would count as a finished result.
	ending = l.makeDirectory()
	if ending != nil {
		return ending
	}
	return l.openOutput()
}

// openActor gives an actor variables of its own, and thereby a runner that no other call has used.
func (l *Launch) openActor() *task.Ending {
	actor, err := service.OpenActor(l.Attempt)
	if err != nil {
		return new(l.Attempt.NotStarted(err))
	}
	l.Actor, l.Command.Env = actor, slices.Concat(l.Command.Env, actor.Env())
	return nil
}

// takeFiles claims the attempt's results, and fetches its inputs if they travel.
func (l *Launch) takeFiles() (ending *task.Ending) {
	step := l.Step
	if l.Attempt.Host.OwnEnv || step.Scratch {
		if err := staging.CheckReads(step.Step, &l.Command); err != nil {
			return new(l.Attempt.NotStarted(err))
		}
		l.staged = staging.For(l.Attempt, l.task(), step.submitted, l.Cwd, step.Dir)
	}
	if l.staged == nil {
		l.Results, ending = results.Claim(l.Attempt, l.task(), l.Cwd, step.Dir)
		return ending
	}
	l.Results, ending = l.staged.Begin()
	l.Cwd, l.Image = l.staged.Dir(), cmp.Or(l.staged.Image(), l.Image)
	return ending
}

// outputDir is the directory from which the output files that do not travel are named.
func (l *Launch) outputDir() string {
	if l.staged == nil {
		return l.Cwd
	}
	return l.staged.OutputDir()
}

// InFreshFolder reports whether the launch's directory was made for this attempt alone, and differs from node to node.
func (l *Launch) InFreshFolder() bool { return l.staged.Fresh() }

// makeDirectory makes the task's directory if its name has a placeholder. Each node of an MPI task does so, because
// the directory may be on the node's own disk.
func (l *Launch) makeDirectory() *task.Ending {
	if !l.Step.template.CwdVaries() {
		return nil
	}
	var err error
	cwd, local := l.outputDir(), l.Step.Job.Local
	ending := l.Attempt.UnlessStopped(cwd, func(context.Context) { err = local.MkdirAll(cwd) }, nil)
	mayBeInImage := l.Image != "" && filepath.IsAbs(l.Command.Cwd)
	if ending != nil || err == nil || mayBeInImage {
		return ending
	}
	return new(l.Attempt.NotStarted(fmt.Errorf("cannot make its directory: %w", err)))
}

// task describes what decides the attempt's results.
func (l *Launch) task() uptodate.Task {
	a := l.Attempt
	t := uptodate.Task{
		Job: &l.Step.Job.Job, Step: l.Step.Step, Template: l.Step.template, Command: &l.Command,
		Item: task.Item{Index: a.Index, Values: a.Values}, CallDigest: a.CallDigest, Upstream: a.Upstream,
		Force: a.Force, OwnEnv: a.Host.OwnEnv,
	}
	if a.MPI != nil {
		for _, ranks := range a.MPI.Ranks {
			t.Ranks += ranks
		}
	}
	return t
}

// reachDirectory waits until the file system of a new directory answers, because on some nodes a fork that hangs there
// cannot be given up.
func (l *Launch) reachDirectory() *task.Ending {
	reached := &l.Step.Job.reached
	if last := reached.Load(); last != nil && *last == l.Cwd {
		return nil
	}
	cwd := l.Cwd
	return l.Attempt.UnlessStopped(cwd, func(context.Context) {
		_ = program.CheckDirectory(cwd) // if the directory is missing, its first use says so
		reached.Store(&cwd)
	}, nil)
}

// With returns a launch of another program for the same attempt. It needs no closing.
func (l *Launch) With(argv []string) *Launch {
	other := Plain(l.Attempt, l.Step)
	other.Command, other.Cwd, other.Image = l.Command, l.Cwd, l.Image
	other.Command.Argv, other.Command.Shell = argv, ""
	return other
}

// IsCall reports whether the launch runs a Python call, and not a program.
func (l *Launch) IsCall() bool { return l.Step.Source == task.Calls && l.Command.Argv == nil }

// WholeShare stands in for a local rank, for a process that has all that the node gives to its attempt.
const WholeShare = -1

func (l *Launch) shareOf(local int) (cores, gpus []int) {
	share := &l.Attempt.Share
	if local == WholeShare {
		return share.Cores, share.GPUs
	}
	return share.OfRank(local)
}

// CPUs returns the ids of the CPUs to which a local rank is bound, or nil if tasks stay unbound.
func (l *Launch) CPUs(local int) []int {
	cores, _ := l.shareOf(local)
	return l.Attempt.Host.Node.Bind(cores)
}

// Close takes how the launch's processes ended, and returns how the attempt has ended. The two differ after
// a checkpoint signal, if output could not be written, or if a --creates path is missing.
func (l *Launch) Close(ending task.Ending) task.Ending {
	if l.service != nil {
		l.service.Close()
	}
	if l.Actor != nil {
		ending = l.Actor.Close(ending, l.Checkpoint.Signaled)
	} else if l.Checkpoint.Signaled {
		ending = l.Checkpoint.judge(ending, l.Results)
	}
	ending = l.Output.close(ending, l.Command.Stderr)
	l.Pins.Release()
	if a := l.Attempt; a.Host.OwnEnv || a.Step.Scratch {
		ending = l.staged.Explain(a, &l.Command, l.outputDir(), ending)
	}
	ending = l.staged.Return(ending)
	return l.staged.Close(l.Results.Conclude(ending, l.Output.LastLine()))
}

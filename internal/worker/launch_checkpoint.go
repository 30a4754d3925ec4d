package worker

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"mvdan.cc/sh/v3/syntax"

	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/system/taskfiles"
	"github.com/sortie-hpc/sortie/internal/task"
)

// warn sends an attempt its checkpoint signal once that is due, and until then returns when it will be.
func (w *worker) warn(l *launch, processes ...*process.Process) (due time.Time) {
	checkpoint := l.step.Checkpoint
	if checkpoint.Signal == 0 || w.End.IsZero() || l.warned {
		return time.Time{}
	}
	if due = w.End.Add(-checkpoint.Before); time.Now().Before(due) {
		return due
	}
	l.warned, l.savers = true, l.findSavers(processes)
	l.results.noteWarning()
	for _, p := range processes {
		p.Signal(syscall.Signal(checkpoint.Signal))
	}
	return time.Time{}
}

// savers has an entry for each process group with a wrapper that only exits at the signal, by the leader's pid.
// It lists the group's other processes that outlive the signal, which are the only ones that can save.
type savers map[int][]process.Survivor

func (l *launch) findSavers(leaders []*process.Process) savers {
	found := savers{}
	for leader, survivors := range process.Survivors(syscall.Signal(l.step.Checkpoint.Signal), leaders...) {
		others := slices.DeleteFunc(slices.Clone(survivors), func(s process.Survivor) bool {
			return onlyExits(l.shellText(s.ShellArguments()))
		})
		if len(others) < len(survivors) {
			found[leader] = others
		}
	}
	return found
}

// maxWrapper bounds what is read of a script.
const maxWrapper = 1 << 20

// shellText is what a shell with some arguments runs, or "" if that cannot be told.
func (l *launch) shellText(args []string) string {
	first := slices.IndexFunc(args, func(arg string) bool { return !strings.HasPrefix(arg, "-") })
	switch {
	case first < 0:
		return ""
	case l.command.Shell != "" && strings.Contains(strings.Join(args, " "), l.command.Shell):
		return l.command.Shell
	case slices.Contains(args[:first], "-c"):
		return args[first]
	}
	path := program.Within(l.cwd, args[first])
	text, _ := unlessHung(l.worker, l.attempt, path, func() (string, error) { return taskfiles.ReadStart(path, maxWrapper), nil })
	return text
}

// onlyExits reports whether shell text sets a trap, and each of its traps is a plain exit.
func onlyExits(text string) (traps bool) {
	file, err := syntax.NewParser().Parse(strings.NewReader(text), "")
	if err != nil {
		return false
	}
	for node := range syntax.Preorder(file) {
		call, ok := node.(*syntax.CallExpr)
		if !ok || len(call.Args) < 2 || call.Args[0].Lit() != "trap" {
			continue
		}
		action := text[call.Args[1].Pos().Offset():call.Args[1].End().Offset()]
		if strings.Trim(action, `'"`) != "exit" {
			return false
		}
		traps = true
	}
	return traps
}

// behindWrapper looks past a wrapper's `trap exit`, which gives 128+N whether or not its program saved.
// It must be asked before what is left of the leader's group is killed.
func (l *launch) behindWrapper(leader int, ending task.Ending) task.Ending {
	savers, wrapped := l.savers[leader]
	if !wrapped || l.step.Service || ending.Signal != 0 || ending.ExitCode != 128+l.step.Checkpoint.Signal {
		return ending
	}
	if len(savers) == 0 {
		ending.Cause, ending.Reason = task.CheckpointFailed, l.programKilled()
	} else if slices.ContainsFunc(savers, process.Survivor.Runs) {
		ending.Cause = task.CheckpointFailed
		ending.Reason = "its script exited at the checkpoint signal before its program had saved and ended " +
			"(run that program in the foreground)"
	}
	return ending
}

func (l *launch) programKilled() string {
	return "its checkpoint signal " + l.signalName() + " killed the program that its script ran, " +
		"so it has saved nothing (that program must catch the signal)"
}

// lostToSignal reports whether the checkpoint signal ended a script's ranks before they had saved.
func (l *launch) lostToSignal(world task.Ending) bool {
	killed := world.Cause == task.Exited && world.Signal != 0 && world.Signal == l.step.Checkpoint.Signal
	return !l.step.Service && (killed || world.Cause == task.CheckpointFailed)
}

func (l *launch) signalName() string {
	return unix.SignalName(syscall.Signal(l.step.Checkpoint.Signal))
}

// stoppedAsTold reports whether a process ended in one of the ways that mean "saved" after the checkpoint signal.
// One is the code 128+N, as a shell's `trap 'save; exit'` passes that on from its child.
func (l *launch) stoppedAsTold(ending task.Ending) bool {
	passedOn := 128 + l.step.Checkpoint.Signal
	switch {
	case !l.warned:
		return false
	case ending.Cause == task.Raised:
		_, code, exits := strings.Cut(ending.Reason, " raised SystemExit")
		return exits && slices.Contains([]string{"", ": None", ": 0", fmt.Sprint(": ", passedOn)}, code)
	case ending.Cause == task.Exited && ending.Signal == 0:
		return ending.ExitCode == 0 || ending.ExitCode == passedOn
	default:
		return l.step.Service && l.killedBySignal(ending)
	}
}

func (l *launch) killedBySignal(ending task.Ending) bool {
	return l.warned && ending.Cause == task.Exited && ending.Signal == l.step.Checkpoint.Signal
}

// othersMaySave reports whether one rank's ending leaves the others their time to save.
func (l *launch) othersMaySave(ending task.Ending) bool {
	return l.stoppedAsTold(ending) || l.killedBySignal(ending) || ending.Cause == task.CheckpointFailed
}

// afterWarning says how an attempt that has had its checkpoint signal ended. A program that saves and exits
// with 0 looks like one that has finished, so only --creates or a call's value proves that it has.
func (l *launch) afterWarning(ending task.Ending) task.Ending {
	switch {
	case ending.Cause == task.Succeeded && (l.step.Source == task.Calls || l.results.provesFinished()):
	case ending.Cause == task.Succeeded || l.stoppedAsTold(ending):
		ending.Cause, ending.Reason = task.Checkpointed, "it was told to checkpoint, as its block was about to end"
	case l.killedBySignal(ending):
		ending.Cause = task.CheckpointFailed
		ending.Reason = fmt.Sprintf("its checkpoint signal %s killed it, so it has saved nothing "+
			"(a script, or shell text of several commands, must begin with `trap exit %s`)",
			l.signalName(), strings.TrimPrefix(l.signalName(), "SIG"))
	case ending.Cause == task.Exited || ending.Cause == task.Aborted:
		ending.Reason += " after its checkpoint signal (a program that has saved must exit with 0)"
	case ending.Cause == task.Raised:
		ending.Reason += " after its checkpoint signal (a call that has saved must end with sys.exit())"
	}
	return ending
}

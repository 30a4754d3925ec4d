package launch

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
	"github.com/sortie-hpc/sortie/internal/worker/attempt"
	"github.com/sortie-hpc/sortie/internal/worker/results"
)

// Checkpoint judges whether an attempt has saved its work, after the signal that it gets before its block ends.
type Checkpoint struct {
	Signaled bool

	step *task.Step
	// savers has an entry, by the leader's pid, for each process group with a wrapper script that only exits at the
	// signal. The entry lists the group's other processes that survive the signal, as only those can save.
	savers map[int][]process.Survivor
}

// CheckpointDue is when the checkpoint signal is to be sent. It is zero if there is none, or if it has been sent.
func (l *Launch) CheckpointDue() time.Time {
	end := l.Attempt.Host.End
	if l.Step.Checkpoint.Signal == 0 || end.IsZero() || l.Checkpoint.Signaled {
		return time.Time{}
	}
	return end.Add(-l.Step.Checkpoint.Before)
}

// SendCheckpoint sends the checkpoint signal to the groups of some processes.
func (l *Launch) SendCheckpoint(leaders []*process.Process) {
	signal := syscall.Signal(l.Step.Checkpoint.Signal)
	l.Checkpoint.Signaled = true
	if l.Step.Actor && l.Image == "" { // a program that a method has started must be left to finish
		_ = syscall.Kill(leaders[0].PID, signal)
		return
	}
	l.Checkpoint.savers = map[int][]process.Survivor{}
	for leader, survivors := range process.Survivors(signal, leaders...) {
		others := slices.DeleteFunc(slices.Clone(survivors), func(s process.Survivor) bool {
			return onlyExits(l.shellText(s.ShellArguments()))
		})
		if len(others) < len(survivors) {
			l.Checkpoint.savers[leader] = others
		}
	}
	l.Results.BeforeCheckpoint()
	for _, p := range leaders {
		p.Signal(signal)
	}
}

// maxWrapper bounds what is read of a script.
const maxWrapper = 1 << 20

// shellText returns what a shell with some arguments runs, or "" if that cannot be told.
func (l *Launch) shellText(args []string) string {
	first := slices.IndexFunc(args, func(arg string) bool { return !strings.HasPrefix(arg, "-") })
	switch {
	case first < 0:
		return ""
	case l.Command.Shell != "" && strings.Contains(strings.Join(args, " "), l.Command.Shell):
		return l.Command.Shell
	case slices.Contains(args[:first], "-c"):
		return args[first]
	}
	path := program.Within(l.Cwd, args[first])
	read := func() (string, error) { return taskfiles.ReadStart(path, maxWrapper), nil }
	text, _ := attempt.UnlessHung(l.Attempt, path, read)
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

// BehindWrapper corrects the ending of a wrapper script with `trap exit`, which exits with 128+N whether or not
// its program has saved. Call it before the rest of the leader's process group is killed.
func (c *Checkpoint) BehindWrapper(leader int, ending task.Ending) task.Ending {
	savers, wrapped := c.savers[leader]
	switch {
	case !wrapped || c.step.Service || ending.Signal != 0 || ending.ExitCode != 128+c.step.Checkpoint.Signal:
	case len(savers) == 0:
		return c.ProgramKilled(ending)
	case slices.ContainsFunc(savers, process.Survivor.Runs):
		ending.Cause = task.CheckpointFailed
		ending.Reason = "its script exited at the checkpoint signal before its program had saved and ended " +
			"(run that program in the foreground)"
	}
	return ending
}

// ProgramKilled blames a script's ending on a program that the script ran, and that did not catch the signal.
func (c *Checkpoint) ProgramKilled(ending task.Ending) task.Ending {
	ending.Cause = task.CheckpointFailed
	ending.Reason = "its checkpoint signal " + c.signalName() + " killed the program that its script ran, " +
		"so it has saved nothing (that program must catch the signal)"
	return ending
}

// LostToSignal reports whether the checkpoint signal ended the ranks of a script's world before they had saved.
func (c *Checkpoint) LostToSignal(world task.Ending) bool {
	return !c.step.Service && (c.killedBySignal(world) || world.Cause == task.CheckpointFailed)
}

func (c *Checkpoint) killedBySignal(ending task.Ending) bool {
	return ending.Cause == task.Exited && ending.Signal != 0 && ending.Signal == c.step.Checkpoint.Signal
}

func (c *Checkpoint) signalName() string {
	return unix.SignalName(syscall.Signal(c.step.Checkpoint.Signal))
}

// Saved reports whether a process has ended, after the signal, in one of the ways that mean that it has saved.
// The exit code 128+N is among them, because a shell's `trap 'save; exit'` passes on that code from its child.
func (c *Checkpoint) Saved(ending task.Ending) bool {
	passedOn := 128 + c.step.Checkpoint.Signal
	switch {
	case !c.Signaled:
		return false
	case ending.Cause == task.Raised:
		_, code, exits := strings.Cut(ending.Reason, " raised SystemExit")
		return exits && slices.Contains([]string{"", ": None", ": 0", fmt.Sprint(": ", passedOn)}, code)
	case ending.Cause == task.Exited && ending.Signal == 0:
		return ending.ExitCode == 0 || ending.ExitCode == passedOn
	default:
		return c.step.Service && c.killedBySignal(ending)
	}
}

// OthersMaySave reports whether one rank's ending leaves the other ranks their time to save.
func (c *Checkpoint) OthersMaySave(ending task.Ending) bool {
	return c.Saved(ending) || (c.Signaled && c.killedBySignal(ending)) || ending.Cause == task.CheckpointFailed
}

// judge says how an attempt has ended that had its checkpoint signal. A program that saves and exits with 0 looks like
// a program that has finished, so only its --creates paths or a call's value can prove that it has finished.
func (c *Checkpoint) judge(ending task.Ending, made *results.Results) task.Ending {
	switch {
	case ending.Cause == task.Succeeded && (c.step.Source == task.Calls || made.ProvesFinished()):
	case ending.Cause == task.Succeeded || c.Saved(ending):
		ending.Cause, ending.Reason = task.Checkpointed, "it was told to checkpoint, as its block was about to end"
	case c.killedBySignal(ending):
		ending.Cause = task.CheckpointFailed
		ending.Reason = fmt.Sprintf("its checkpoint signal %s killed it, so it has saved nothing "+
			"(a script, or shell text of several commands, must begin with `trap exit %s`)",
			c.signalName(), strings.TrimPrefix(c.signalName(), "SIG"))
	case ending.Cause == task.Exited || ending.Cause == task.Aborted:
		ending.Reason += " after its checkpoint signal (a program that has saved must exit with 0)"
	case ending.Cause == task.Raised:
		ending.Reason += " after its checkpoint signal (a call that has saved must end with sys.exit())"
	}
	return ending
}

package process

import (
	"cmp"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"
)

// Unkillable is a process that is still there after SIGKILL, as one that waits for a hung file system is.
type Unkillable struct {
	PID     int
	Command string
	stat    procfs.ProcStat
}

// Runs reports whether the process is still there.
func (u Unkillable) Runs() bool { return stillRuns(u.stat) }

// AwaitKilled is called after [Release]. It waits until nothing is left of the process trees, or until the deadline,
// and returns the processes that remain.
func AwaitKilled(deadline time.Time, leaders ...*Process) (unkillable []Unkillable) {
	if !slices.ContainsFunc(leaders, func(p *Process) bool { return p.groupLives() || p.hasOrphan() }) {
		return nil
	}
	left := leftoversOf(leaders)
	killAll(left)
	for pause := time.Millisecond; len(left) > 0 && time.Now().Before(deadline); pause = min(2*pause, ExitPoll) {
		time.Sleep(pause)
		left = slices.DeleteFunc(left, func(stat procfs.ProcStat) bool { return !stillRuns(stat) })
	}
	for _, stat := range left {
		unkillable = append(unkillable, Unkillable{stat.PID, commandOf(stat, leaders), stat})
		if r := leaders[0].reaper; stat.PPID == os.Getpid() {
			r.unkillable.Store(stat.PID, true)
			if !stillRuns(stat) { // it may have been reaped just before
				r.unkillable.Delete(stat.PID)
			}
		}
	}
	return unkillable
}

func (r *Reaper) isUnkillable(pid int) bool {
	_, is := r.unkillable.Load(pid)
	return is
}

func leftoversOf(leaders []*Process) (left []procfs.ProcStat) {
	children := readChildren()
	for _, root := range children[os.Getpid()] {
		if r := leaders[0].reaper; r.lookUp(root.PID) != nil || r.isUnkillable(root.PID) {
			continue
		}
		environment, _ := environOf(root.PID)
		owns := func(p *Process) bool { return root.PGRP == p.PID || slices.Contains(environment, p.mark) }
		if slices.ContainsFunc(leaders, owns) {
			left = children.appendTree(left, root)
		}
	}
	return left
}

// commandOf returns a process's command line, shortened for a message.
func commandOf(stat procfs.ProcStat, leaders []*Process) string {
	const longest = 60
	argv, _ := readProc(procFile{stat.PID, "cmdline"}, procfs.Proc.CmdLine)
	for _, p := range leaders {
		if p.PID == stat.PID && p.unstarted != nil { // it still shows the arguments of this program
			argv = p.unstarted
		}
	}
	command := []rune(strings.Join(strings.Fields(strings.Join(argv, " ")), " "))
	if len(command) > longest {
		command = append(command[:longest], []rune("...")...)
	}
	return cmp.Or(string(command), strings.ToValidUTF8(stat.Comm, "?"))
}

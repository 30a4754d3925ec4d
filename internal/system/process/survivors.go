package process

import (
	"path/filepath"
	"slices"
	"syscall"

	"github.com/prometheus/procfs"
)

// Survivor is a process that a signal would not kill, as it catches, ignores or blocks it.
type Survivor struct{ stat procfs.ProcStat }

// Survivors lists the processes that would survive a signal, in the groups of some leaders, by each leader's pid.
func Survivors(signal syscall.Signal, leaders ...*Process) map[int][]Survivor {
	groups := map[int][]Survivor{}
	for _, stat := range readStats(allPIDs()) {
		leads := func(p *Process) bool { return p.PID == stat.PGRP }
		if slices.ContainsFunc(leaders, leads) && ReadStatus(stat.PID).HasSignal(signal, "SigCgt", "SigIgn", "SigBlk") {
			groups[stat.PGRP] = append(groups[stat.PGRP], Survivor{stat})
		}
	}
	return groups
}

// Runs reports whether the process is still there.
func (s Survivor) Runs() bool { return stillRuns(s.stat) }

// ShellArguments is nil unless the process is a shell.
func (s Survivor) ShellArguments() []string {
	path, _ := readProc(procFile{s.stat.PID, "exe"}, procfs.Proc.Executable)
	if !slices.Contains([]string{"bash", "dash", "sh", "ksh", "zsh"}, filepath.Base(path)) {
		return nil
	}
	argv, _ := readProc(procFile{s.stat.PID, "cmdline"}, procfs.Proc.CmdLine)
	return argv[min(1, len(argv)):]
}

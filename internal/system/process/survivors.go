package process

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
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
		if slices.ContainsFunc(leaders, leads) && survives(stat.PID, signal) {
			groups[stat.PGRP] = append(groups[stat.PGRP], Survivor{stat})
		}
	}
	return groups
}

func survives(pid int, signal syscall.Signal) bool {
	status, _ := os.ReadFile(fmt.Sprint("/proc/", pid, "/status"))
	for line := range strings.Lines(string(status)) {
		name, value, _ := strings.Cut(line, ":")
		mask, _ := strconv.ParseUint(strings.TrimSpace(value), 16, 64)
		if slices.Contains([]string{"SigCgt", "SigIgn", "SigBlk"}, name) && mask&(1<<(signal-1)) != 0 {
			return true
		}
	}
	return false
}

// Runs reports whether it is still there.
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

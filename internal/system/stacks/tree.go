package stacks

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/system/disk"
)

const (
	// These bound an answer, whatever a task starts.
	mostProcesses    = 256 // in a tree
	mostCommandBytes = 4096
	// memoryTimeout bounds a read of a process's memory, which is locked while the process waits for a page from a hung
	// file server.
	memoryTimeout = time.Second
)

// rankVariables are how launchers tell a process its rank.
var rankVariables = []string{"SORTIE_RANK", "PMIX_RANK", "PMI_RANK", "OMPI_COMM_WORLD_RANK", "PALS_RANKID"}

type tree struct {
	attempt protocol.AttemptID
	rank    int
	targets []*target
}

// target is a process that is being looked at.
type target struct {
	api.Process
	birth      uint64
	checkpoint int
}

func (s *target) path(name string) string { return fmt.Sprintf("/proc/%d/%s", s.PID, name) }

func (s *target) read(name string) string {
	data, _ := os.ReadFile(s.path(name)) // it may have ended, or be closed to us
	return strings.TrimSpace(string(data))
}

// stat fails once the process has ended, even if another has its pid.
func (s *target) stat() (stat procfs.ProcStat, alive bool) {
	proc, err := procfs.NewProc(s.PID)
	if err == nil {
		stat, err = proc.Stat()
	}
	return stat, err == nil && stat.Starttime == s.birth && live(stat)
}

func (s *target) alive() bool {
	_, alive := s.stat()
	return alive
}

// live counts a zombie with threads, in which only the main thread has ended.
func live(stat procfs.ProcStat) bool { return stat.State != "Z" || stat.NumThreads > 1 }

func (s *target) runsPython() bool {
	program, _ := os.Readlink(s.path("exe"))
	return strings.HasPrefix(filepath.Base(program), "python")
}

// processTable is the node's processes at one moment.
type processTable struct {
	ctx      context.Context
	notes    *notes
	byPID    map[int]procfs.ProcStat
	children map[int][]int
	taken    map[int]bool
	trees    []*tree
}

func findTrees(ctx context.Context, roots []Root, n *notes) []*tree {
	c := &processTable{
		ctx: ctx, notes: n, byPID: map[int]procfs.ProcStat{}, children: map[int][]int{}, taken: map[int]bool{},
	}
	procs, _ := procfs.AllProcs()
	slices.SortFunc(procs, func(a, b procfs.Proc) int { return a.PID - b.PID })
	for _, proc := range procs {
		if stat, err := proc.Stat(); err == nil && live(stat) {
			c.byPID[stat.PID], c.children[stat.PPID] = stat, append(c.children[stat.PPID], stat.PID)
		}
	}
	for _, root := range roots {
		c.taken[root.PID] = true
	}
	// An orphan is now a child of the worker, which is also the parent of this process.
	orphans := map[int][]string{}
	for _, pid := range c.children[os.Getppid()] {
		if !c.taken[pid] {
			orphans[pid] = c.words(pid, "environ")
		}
	}
	for _, root := range roots {
		t := c.newTree(root.Attempt, root.Rank)
		if _, alive := c.byPID[root.PID]; root.Exited || !alive {
			t.targets = []*target{{Process: api.Process{PID: root.PID, Command: []string{}, State: api.ProcessExited}}}
			continue
		}
		inherited := c.words(root.PID, "environ")
		c.add(t, root, inherited, root.PID, 0)
		for _, pid := range c.children[os.Getppid()] {
			if !c.taken[pid] && (c.byPID[pid].PGRP == root.PID || slices.Contains(orphans[pid], root.Mark)) {
				c.add(t, root, inherited, pid, 1)
			}
		}
	}
	return c.trees
}

func (c *processTable) newTree(attempt protocol.AttemptID, rank int) *tree {
	t := &tree{attempt: attempt, rank: rank}
	c.trees = append(c.trees, t)
	return t
}

// add adds a process and its descendants. A rank that a launcher among them has started gets a tree of its own.
func (c *processTable) add(t *tree, root Root, inherited []string, pid, depth int) {
	if t.rank < 0 && depth > 0 {
		if rank, ok := rankIn(c.words(pid, "environ"), inherited); ok {
			t, depth = c.newTree(t.attempt, rank), 0
		}
	}
	if len(t.targets) == mostProcesses {
		c.notes.add("only the first %d processes of a task are shown", mostProcesses)
		return
	}
	c.taken[pid] = true
	stat := c.byPID[pid]
	t.targets = append(t.targets, &target{
		Process: api.Process{PID: pid, Depth: depth, Name: stat.Comm, Command: clip(c.words(pid, "cmdline"))},
		birth:   stat.Starttime, checkpoint: root.Checkpoint,
	})
	for _, child := range c.children[pid] {
		if !c.taken[child] {
			c.add(t, root, inherited, child, depth+1)
		}
	}
}

func rankIn(environment, inherited []string) (rank int, found bool) {
	for _, variable := range environment {
		name, value, _ := strings.Cut(variable, "=")
		if slices.Contains(rankVariables, name) && !slices.Contains(inherited, variable) {
			if rank, err := strconv.Atoi(value); err == nil && rank >= 0 {
				return rank, true
			}
		}
	}
	return 0, false
}

// words reads a list from a process's memory, or gives up.
func (c *processTable) words(pid int, name string) []string {
	timeout := memoryTimeout
	if c.byPID[pid].State == "D" {
		timeout /= 20 // a whole node's processes may be blocked
	}
	deadline, _ := c.ctx.Deadline()
	data := disk.Within(min(timeout, time.Until(deadline)), func() []byte {
		data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
		return data
	})
	if len(data) == 0 {
		return []string{}
	}
	return strings.Split(strings.TrimSuffix(string(data), "\x00"), "\x00")
}

func clip(command []string) []string {
	room := mostCommandBytes
	for i, word := range command {
		if len(word) >= room {
			return append(command[:i], word[:room]+"…")
		}
		room -= len(word) + 1
	}
	return command
}

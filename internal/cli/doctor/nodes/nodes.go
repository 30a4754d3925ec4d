// Package nodes holds the doctor's checks of the nodes: their container, network, directories, hardware and Python.
// [Checker.Survey] asks every node about itself, and the later checks judge those answers.
package nodes

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/cli/doctor/report"
	"github.com/sortie-hpc/sortie/internal/cli/doctor/survey"
	"github.com/sortie-hpc/sortie/internal/cli/doctor/tasks"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/task"
)

const (
	// pullTimeout gives each node time to fetch and unpack an image.
	pullTimeout      = 10 * time.Minute
	deadlineVariable = "SORTIE_DEADLINE"
	// AnyDirectory exists on every node. Tasks start there if the nodes lack the current directory.
	AnyDirectory = "/tmp"
)

// Checker checks the nodes of a cluster whose workers have joined.
type Checker struct {
	Runner   *tasks.Runner
	Recorder *report.Recorder
	Pool     *site.Pool // the zero pool if there is no site file
	Dir      clusterdir.Dir
	// Imports are Python modules that must load on every node.
	Imports []string
	// Variables and Programs are looked up on each node, for checks in other packages.
	Variables, Programs []string

	// Facts are filled in by the checks.
	Facts Facts

	markers []marker
}

// Facts are what the checks have learned about the nodes.
type Facts struct {
	Nodes []survey.Node
	// TaskEnv is the environment of a task, or nil if it could not be read.
	TaskEnv []string
	// DeadLinks names, in order, the interfaces on which the nodes do not reach each other.
	DeadLinks []string
	// SharedDir is the cluster's directory if every node sees it, and otherwise "".
	SharedDir string
	// MPI4Py is a Python in which mpi4py loads on every node, or "".
	MPI4Py string
}

// image returns the container that every task runs in, or "".
func (c *Checker) image() string { return cmp.Or(c.Runner.Container, c.Pool.Container) }

// CheckContainer starts the container on every node.
func (c *Checker) CheckContainer(ctx context.Context) report.Finding {
	if c.image() == "" {
		return report.Skip("none is named; try one with --container")
	}
	defer c.Recorder.NoteIfSlow("waiting up to %s for %s to start", report.Duration(pullTimeout), c.image()).Stop()
	r := c.Runner.Run(ctx, tasks.Task{Argv: tasks.Sortie("--version"), Needs: c.Runner.EveryNode(), Limit: pullTimeout})
	if !r.Passed() {
		return r.Fault(c.image() + " does not run").
			Advise("check the image's name, that it has /bin/sh, and that the pool's setup puts its runtime on PATH")
	}
	return report.Pass("%s runs on every node", c.image())
}

// Survey runs a task on every node, which describes that node. The checks below need it to have passed.
func (c *Checker) Survey(ctx context.Context) report.Finding {
	defer c.removeMarkers()
	question := survey.Question{
		Paths:     c.placeMarkers(),
		Programs:  append([]string{"python3"}, c.Programs...),
		Variables: append([]string{deadlineVariable}, c.Variables...),
		Server:    c.serverAddresses(),
	}
	whole := c.Runner.EveryNode()
	whole.Exclusive = true
	nodes, r := c.Runner.Ask(ctx, whole, question)
	if r.Cause == task.NotStarted && !r.Inconclusive {
		c.Runner.Cwd = AnyDirectory // CheckDirectories reports that the current directory is missing
		nodes, r = c.Runner.Ask(ctx, whole, question)
	}
	if !r.Passed() {
		return r.Fault("a task failed").Advise("check that the nodes see this sortie at the same path, " +
			"and that the pool's setup and env leave /bin/sh working")
	}
	c.Facts.Nodes = nodes
	r = c.Runner.Run(ctx, tasks.Task{Argv: []string{"cat", "/proc/self/environ"}})
	if r.Passed() {
		c.Facts.TaskEnv = strings.Split(r.Stdout, "\x00")
	}
	var first time.Time
	for _, node := range nodes {
		seconds, _ := strconv.ParseInt(node.Variables[deadlineVariable], 10, 64)
		if end := time.Unix(seconds, 0); seconds > 0 && (first.IsZero() || end.Before(first)) {
			first = end
		}
	}
	c.Runner.SetEnd(first)
	return report.Pass("one ran on every node")
}

// CheckHardware compares what each worker offers with what a task finds on its node.
func (c *Checker) CheckHardware(context.Context) report.Finding {
	var sizes, doubts, lacks report.ByHost
	for _, w := range c.Runner.Workers {
		i := slices.IndexFunc(c.Facts.Nodes, func(n survey.Node) bool { return n.Host == w.Host })
		node := c.Facts.Nodes[max(i, 0)] // a container may have a host name of its own
		sizes.Add(w.Host, "%s, %s, %s", task.Plural(w.CPUs, "core"), task.FormatBytes(w.Mem), describeGPUs(w, node))
		if node.CPUs < w.CPUs {
			doubts.Add(w.Host, "%s offered, but a task can use only %d", task.Plural(w.CPUs, "core"), node.CPUs)
		}
		switch {
		case w.GPUs == 0 && c.Pool.HasGPUs:
			lacks.Add(w.Host, "the pool asks for GPUs, but the worker found none")
		case w.GPUs > node.GPUs:
			doubts.Add(w.Host, "%s offered, but a task finds the devices of %d", task.Plural(w.GPUs, "GPU"), node.GPUs)
		}
	}
	switch {
	case !lacks.Empty():
		return report.Fail("%s", &lacks).With(sizes.Lines()...).
			Advise("give the pool's gpus, and check that its partition has them and that the driver is loaded")
	case !doubts.Empty():
		return report.Warn("%s", &sizes).With(doubts.Lines()...).
			Advise("unless that is meant, check the sizes that you gave, " +
				"and that the launcher hands each worker its whole node")
	}
	return report.Pass("%s", &sizes)
}

func describeGPUs(w api.Worker, node survey.Node) string {
	if w.GPUs == 0 || node.GPUChoice == nil {
		return task.Plural(w.GPUs, "GPU")
	}
	variable, _, _ := strings.Cut(node.GPUChoice[0], "=")
	return task.Plural(w.GPUs, "GPU") + " (chosen by " + variable + ")"
}

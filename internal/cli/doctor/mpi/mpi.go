// Package mpi holds the doctor's checks of MPI. It runs a built-in probe, or the user's command, on one node and
// then across nodes. If a program fails, it searches the known transport settings for a fix.
// Start with [Checker.CheckPrograms].
package mpi

import (
	"cmp"
	"context"
	"math"
	"path/filepath"
	"time"

	"github.com/sortie-hpc/sortie/internal/cli/doctor/nodes"
	"github.com/sortie-hpc/sortie/internal/cli/doctor/report"
	"github.com/sortie-hpc/sortie/internal/cli/doctor/tasks"
	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/task"
)

// The names of the checks.
const (
	ProbesCheck  = "mpi-probes"
	OneNodeCheck = "mpi-one-node"
	AcrossCheck  = "mpi-across"
)

// Variables must have been looked up on the nodes, and so must [Compilers].
var Variables = []string{tcpExclude, compilerVariable, crayVariable}

// Checker checks MPI on nodes that have been surveyed.
type Checker struct {
	Runner   *tasks.Runner
	Recorder *report.Recorder
	Pool     *site.Pool     // the zero pool if there is no site file
	Kind     *provider.Kind // the zero kind if there is no scheduler
	Facts    nodes.Facts
	// Command, if given, takes the place of the probes. Each run of it has Ranks ranks, and may take Time.
	Command []string
	Ranks   int
	Time    time.Duration

	fix setting // all that has been needed so far
}

// Fix returns the variables that made a failing program pass.
func (c *Checker) Fix() map[string]string { return c.fix.variables() }

// CheckPrograms checks the user's command, or else each probe that can be built.
func (c *Checker) CheckPrograms(ctx context.Context) {
	probes := &builder{runner: c.Runner, facts: c.Facts}
	defer probes.removeFiles(context.WithoutCancel(ctx))
	var programs []*program
	if c.Command != nil {
		programs = []*program{{name: filepath.Base(c.Command[0]), runs: [][]string{c.Command}, own: true}}
	} else {
		c.Recorder.Check(ctx, ProbesCheck, func(ctx context.Context) (finding report.Finding) {
			programs, finding = probes.buildAll(ctx)
			return finding
		})
	}
	for _, p := range programs {
		c.checkProgram(ctx, p, probes)
	}
}

// checkProgram tries a program on one node. If that works, with or without a fix, it tries it across all nodes.
func (c *Checker) checkProgram(ctx context.Context, p *program, probes *builder) {
	d := diagnosis{
		program: p, builder: probes, recorder: c.Recorder, pool: c.Pool, network: networkOf(c.Facts),
		trials: trials{runner: c.Runner, recorder: c.Recorder, fix: c.fix, ownLimit: c.Time, cores: c.fewestCores()},
	}
	ranks := cmp.Or(c.Ranks, 2)
	works := true
	c.Recorder.Check(ctx, OneNodeCheck, func(ctx context.Context) (finding report.Finding) {
		if c.Runner.MostCores() < ranks {
			return p.label(report.Skip("no node has %s", task.Plural(ranks, "core")))
		}
		finding, works = d.check(ctx, task.Needs{Ranks: ranks, Nodes: 1})
		d.oneNodeSpeed = finding.Speed
		return p.label(finding)
	})
	c.Recorder.Check(ctx, AcrossCheck, func(ctx context.Context) report.Finding {
		across := c.Runner.EveryNode()
		if p.own { // the user's command may work only with its own count of ranks
			across = task.Needs{Ranks: ranks, Nodes: min(across.Nodes, ranks)}
		}
		switch {
		case c.Kind.Doctor.WhyOneNode != "":
			return p.label(report.Skip("%s", c.Kind.Doctor.WhyOneNode))
		case len(c.Runner.Workers) < 2:
			return p.label(report.Skip("there is only one node"))
		case !works:
			return p.label(report.Skip("it must first work on one node"))
		}
		finding, _ := d.check(ctx, across)
		return p.label(finding)
	})
	c.fix = d.trials.fix
}

// fewestCores returns how many real cores a task can count on having on any node.
func (c *Checker) fewestCores() int {
	cores := math.MaxInt
	for _, w := range c.Runner.Workers {
		cores = min(cores, w.CPUs)
	}
	for _, node := range c.Facts.Nodes {
		cores = min(cores, node.CPUs)
	}
	return cores
}

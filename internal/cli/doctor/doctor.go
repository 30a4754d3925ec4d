// Package doctor proves that a site works, or says why it does not. It starts a cluster of its own and checks it
// with real tasks, so it takes the same path as users' work. Start with [New], and see [Doctor.Run] for the checks.
//
// The package testbed gets the cluster, tasks runs a task on it, and nodes and mpi hold the checks that use tasks.
// The findings go into a report, from which bugreport writes a text that holds no secrets.
package doctor

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/cli/doctor/bugreport"
	"github.com/sortie-hpc/sortie/internal/cli/doctor/mpi"
	"github.com/sortie-hpc/sortie/internal/cli/doctor/nodes"
	"github.com/sortie-hpc/sortie/internal/cli/doctor/report"
	"github.com/sortie-hpc/sortie/internal/cli/doctor/tasks"
	"github.com/sortie-hpc/sortie/internal/cli/doctor/testbed"
	"github.com/sortie-hpc/sortie/internal/client/cluster"
)

// Options say what to check.
type Options struct {
	Where     cluster.Options
	Pool      string
	Container string
	Imports   []string
	// Command takes the place of the built-in MPI probes. Each run of it has Ranks ranks, and may take Time.
	Command []string
	Ranks   int
	Time    time.Duration
	// Wait limits the time in the queue, and then the time of the pool's setup.
	Wait time.Duration

	// Found gets each finding as it is made. Note says what is going on between findings.
	Found func(report.Finding)
	Note  func(string)
}

// Doctor runs the checks of one site, once.
type Doctor struct {
	// Target says what is checked: a pool, an allocation or this machine.
	Target string
	// Remarks say how the requested block differs from the pool's own, and what is left unchecked.
	Remarks []string

	options  Options
	recorder *report.Recorder
	testbed  *testbed.Testbed
	runner   *tasks.Runner

	// What the checks have learned.
	facts nodes.Facts
	fix   map[string]string
}

// New reads the site file, if there is one. An error is a fault of the options or of that file.
func New(options Options) (*Doctor, error) {
	cwd, err := os.Getwd()
	if err != nil {
		return nil, fmt.Errorf("the current directory cannot be found (%w); cd to one that exists", err)
	}
	recorder := &report.Recorder{Found: options.Found, Progress: options.Note}
	bed, err := testbed.New(options.Where, options.Pool, options.Wait, recorder)
	runner := &tasks.Runner{Cwd: cwd, Container: options.Container}
	return &Doctor{
		Target: bed.Target, Remarks: bed.Remarks,
		options: options, recorder: recorder, testbed: bed, runner: runner, fix: map[string]string{},
	}, err
}

// Run makes the checks until ctx ends, or until a fault makes the rest impossible. It always releases its block.
func (d *Doctor) Run(ctx context.Context) report.Report {
	d.check(ctx)
	d.recorder.Check(context.WithoutCancel(ctx), "release", d.testbed.Release)
	findings := d.recorder.Findings()
	ok := ctx.Err() == nil && !slices.ContainsFunc(findings, report.Finding.Failed)
	return report.Report{OK: ok, Target: d.Target, Pool: d.testbed.Pool.Name, Findings: findings, Env: d.fix}
}

func (d *Doctor) check(ctx context.Context) {
	check := func(name string, run report.Check) bool { return d.recorder.Check(ctx, name, run) }
	bed := d.testbed
	started := !bed.HasPool() ||
		check("scheduler", bed.CheckScheduler) && check("script", bed.CheckScript) && check("block", bed.CheckBlock)
	if !started || !check("workers", bed.CheckWorkers) {
		return
	}
	d.runner.Client, d.runner.Workers = bed.Session.Client, bed.Workers

	n := nodes.Checker{
		Runner: d.runner, Recorder: d.recorder, Pool: &bed.Pool, Dir: bed.Session.Dir, Imports: d.options.Imports,
		Variables: slices.Concat(mpi.Variables, bugreport.Variables, []string{testbed.SetupVariable}),
		Programs:  mpi.Compilers,
	}
	if !check("container", n.CheckContainer) || !check("tasks", n.Survey) {
		return
	}
	check("setup", func(context.Context) report.Finding { return bed.CheckSetup(n.Facts.Nodes) })
	check("addresses", n.CheckAddresses)
	check("links", n.CheckLinks)
	check("directories", n.CheckDirectories)
	check("hardware", n.CheckHardware)
	check("python", n.CheckPython)
	d.facts = n.Facts

	m := mpi.Checker{
		Runner: d.runner, Recorder: d.recorder, Pool: &bed.Pool, Kind: bed.Kind, Facts: d.facts,
		Command: d.options.Command, Ranks: d.options.Ranks, Time: d.options.Time,
	}
	check("launcher", m.CheckLauncher)
	m.CheckPrograms(ctx)
	d.fix = m.Fix()
}

// BugReport describes the machine and each finding, with no secret in it. Call it after [Doctor.Run].
func (d *Doctor) BugReport(ctx context.Context) string {
	input := bugreport.Input{
		Target: d.Target, Pool: &d.testbed.Pool, Set: d.options.Where.Set, OwnCommand: d.options.Command != nil,
		Nodes: d.facts.Nodes, TaskEnv: d.facts.TaskEnv, Findings: d.recorder.Findings(), Log: d.testbed.WorkersLog,
	}
	if describe := d.testbed.Kind.Doctor.Describe; describe != nil {
		input.Scheduler = describe(ctx)
	}
	return input.Text()
}

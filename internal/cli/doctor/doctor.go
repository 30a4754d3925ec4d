// Package doctor proves that a site works, or says why it does not. It starts a cluster of its own
// and probes with real tasks, so it takes the same path as users' work. Start with [New].
package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/cli/doctor/survey"
	"github.com/sortie-hpc/sortie/internal/client/cluster"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Options say what to examine.
type Options struct {
	Where     cluster.Options
	Pool      string
	Container string
	Imports   []string
	// Command takes the place of the built-in MPI probes. It gets Ranks ranks, and Time for each run.
	Command []string
	Ranks   int
	Time    time.Duration
	// Wait bounds the time in the queue, and then that of the pool's setup.
	Wait time.Duration

	// Found gets each verdict as it is reached, and Note says what is going on meanwhile.
	Found func(Finding)
	Note  func(string)
}

// Exam is one examination.
type Exam struct {
	Options
	report Report
	ground cluster.Ground
	// pool is as the user wrote it, or nil with no site. The ground holds the one that is tried.
	pool    *site.Pool
	remarks []string // on how the two differ

	session *cluster.Session
	hurry   context.CancelFunc
	cwd     string
	workers []api.Worker
	nodes   []survey.Node
	end     time.Time // of the block or allocation, if it has one

	markers    markers
	deadLinks  map[string]string // by interface, why the nodes do not reach each other on it
	mpi4py     string            // a Python that has it
	cure       setting           // all that has been found so far
	taskEnv    []string          // whose values the bug report leaves out
	workersLog []string          // its end, kept for the bug report, as the release removes it
	ownScratch string            // a folder that is to be removed from each node
}

// New reads the site file, if there is one. An error is a fault of the options or of that file.
func New(options Options) (e *Exam, err error) {
	e = &Exam{Options: options, report: Report{Steps: []Finding{}, Env: map[string]string{}}}
	if e.cwd, err = os.Getwd(); err != nil {
		return nil, fmt.Errorf("the current directory cannot be found (%w); cd to one that exists", err)
	}
	if e.ground, err = cluster.FindGround(&e.Where.Flags, e.Pool != ""); err != nil {
		return nil, err
	}
	e.Where.AtLeastCPUs = 2 // the fewest that MPI can be tried on
	switch {
	case e.ground.Site != nil:
		if err := e.choosePool(); err != nil {
			return nil, err
		}
		e.report.Pool, e.report.Target = e.pool.Name, fmt.Sprintf("pool %s of %s", e.pool.Name, e.Where.Site)
	case e.Pool != "":
		return nil, errors.New("--pool names a pool of a site file; give one with --site")
	case e.ground.Allocation != nil:
		e.report.Target = e.ground.Allocation.Name
	default:
		e.report.Target = "this machine"
	}
	return e, nil
}

// Target says what is examined.
func (e *Exam) Target() string { return e.report.Target }

// Remarks say how the block that is asked for differs from the pool's own, and what is left out.
func (e *Exam) Remarks() []string { return e.remarks }

// Run takes the steps until ctx ends, or a fault leaves no way on. It always releases what it has asked for.
func (e *Exam) Run(ctx context.Context) (report Report) {
	defer func() {
		e.step(context.WithoutCancel(ctx), "release", e.release)
		e.report.OK = ctx.Err() == nil && !slices.ContainsFunc(e.report.Steps, func(f Finding) bool { return f.Verdict == Fault })
		e.report.Env = e.cure.variables()
		report = e.report
	}()
	for _, each := range []struct {
		name  string
		take  func(context.Context) Finding
		vital bool
	}{
		{"scheduler", e.checkScheduler, true},
		{"script", e.checkScript, true},
		{"block", e.checkBlock, true},
		{"workers", e.checkWorkers, true},
		{"container", e.checkContainer, true},
		{"tasks", e.surveyNodes, true},
		{"setup", e.checkSetup, false},
		{"addresses", e.checkAddresses, false},
		{"links", e.checkLinks, false},
		{"directories", e.checkDirectories, false},
		{"hardware", e.checkHardware, false},
		{"python", e.checkPython, false},
		{"launcher", e.checkLauncher, false},
	} {
		if e.step(ctx, each.name, each.take).Verdict == Fault && each.vital {
			return
		}
	}
	e.checkMPI(ctx)
	return
}

// step records a finding. A step that does not apply returns none, and one that was interrupted counts for nothing.
func (e *Exam) step(ctx context.Context, name string, take func(context.Context) Finding) Finding {
	if ctx.Err() != nil {
		return Finding{}
	}
	began := time.Now()
	finding := take(ctx)
	if ctx.Err() != nil || finding.Verdict == "" {
		return Finding{}
	}
	if finding.Step == "" {
		finding.Step = name
	}
	finding.Seconds = time.Since(began).Round(time.Millisecond).Seconds()
	e.report.Steps = append(e.report.Steps, finding)
	e.Found(finding)
	return finding
}

func (e *Exam) note(format string, values ...any) { e.Note(fmt.Sprintf(format, values...)) }

func (e *Exam) open(ctx context.Context) (err error) {
	ctx, e.hurry = context.WithCancel(ctx)
	e.session, err = cluster.OpenPrivate(ctx, e.Where, e.ground)
	return err
}

func (e *Exam) release(ctx context.Context) Finding {
	e.markers.remove()
	if e.session == nil {
		return Finding{}
	}
	e.workersLog = e.readWorkersLog()
	e.removeScratch(ctx)
	blocks, _ := e.session.Client.Blocks(ctx)
	blocks = slices.DeleteFunc(blocks, over)
	if len(blocks) > 0 {
		e.note("releasing %s; if this is cut short, run `sortie down --dir %s`", e.nameBlocks(blocks), e.session.Dir)
	}
	e.hurry() // so that Close waits for no job
	if err := e.session.Close(); err != nil {
		return found(Fault, "%v", err).next("cancel the block by hand if it stays in the queue")
	}
	if len(blocks) == 0 {
		return Finding{}
	}
	return found(OK, "released %s", e.nameBlocks(blocks))
}

func (e *Exam) hasSetup() bool { return e.pool != nil && strings.TrimSpace(e.pool.Setup) != "" }

// shared reports whether tasks are meant to see the files of this host.
func (e *Exam) shared() bool { return e.pool == nil || e.pool.Shared() }

// everyNode is the needs of a task with one process on each node.
func (e *Exam) everyNode() task.Needs {
	return task.Needs{CPUs: 1, Ranks: len(e.workers), Nodes: len(e.workers)}
}

// mostCores are those of the largest worker.
func (e *Exam) mostCores() int {
	return slices.MaxFunc(e.workers, func(a, b api.Worker) int { return cmp.Compare(a.CPUs, b.CPUs) }).CPUs
}

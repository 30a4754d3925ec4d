// Package tasks runs the doctor's tasks on its cluster, and ends any that takes too long. Start with [Runner.Run].
package tasks

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/cli/doctor/report"
	"github.com/sortie-hpc/sortie/internal/cli/doctor/survey"
	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/system/inherit"
	"github.com/sortie-hpc/sortie/internal/task"
)

const (
	// Timeout limits a short task. It allows for a file system with cold caches.
	Timeout = 2 * time.Minute
	// LastMoments is the time at the end of a block in which no task is started.
	LastMoments = 5 * time.Second
	// BinaryVariable tells a task where sortie is on its node. Only the block's script knows that path.
	BinaryVariable = "SORTIE_DOCTOR_BINARY"
)

// Runner runs tasks on the doctor's cluster. Goroutines may call its methods at the same time.
type Runner struct {
	Client    *client.Client
	Workers   []api.Worker
	Cwd       string
	Container string

	endKnown bool
	end      time.Time
}

// SetEnd tells the runner when the block or allocation ends. The zero time means never.
func (r *Runner) SetEnd(end time.Time) { r.endKnown, r.end = true, end }

// EveryNode returns the needs of a task with one process on each node.
func (r *Runner) EveryNode() task.Needs {
	return task.Needs{CPUs: 1, Ranks: len(r.Workers), Nodes: len(r.Workers)}
}

// MostCores returns the count of cores of the largest worker.
func (r *Runner) MostCores() int {
	return slices.MaxFunc(r.Workers, func(a, b api.Worker) int { return cmp.Compare(a.CPUs, b.CPUs) }).CPUs
}

// Task is a command to run.
type Task struct {
	Argv []string
	Env  []string
	// Needs defaults to one core.
	Needs task.Needs
	// Launcher starts the task's ranks. Without a launcher they are plain processes.
	Launcher task.Launcher
	// Limit is the task's time limit. It defaults to [Timeout].
	Limit time.Duration
	// SilenceLimit says how long the task may now be silent, given what it has printed. It may be nil.
	SilenceLimit func(stdout string) time.Duration
}

// Result is how a task ended.
type Result struct {
	task.Ending
	Stdout, Stderr string
	Hosts          []string
	Took           time.Duration
	// Silence is how long the task had printed nothing when it ended.
	Silence time.Duration
	// Inconclusive says that the result shows nothing about the program, because it never ran or lost its node.
	Inconclusive bool
}

// Passed reports whether the task succeeded.
func (r *Result) Passed() bool { return r.Cause == task.Succeeded }

// Stuck reports whether the task had to be ended.
func (r *Result) Stuck() bool {
	return r.Cause == task.Silent || r.Cause == task.Hung || r.Cause == task.TimedOut
}

// Fault returns the finding for a task that failed, with the end of its output.
func (r *Result) Fault(what string) report.Finding {
	return report.Fail("%s: %s", what, r.Reason).With(report.Quote(cmp.Or(strings.TrimSpace(r.Stderr), r.Stdout))...)
}

func inconclusive(format string, values ...any) Result {
	ending := task.Ending{Cause: task.NotStarted, Reason: fmt.Sprintf(format, values...)}
	return Result{Ending: ending, Inconclusive: true}
}

// Run submits a task, and follows it to its end.
func (r *Runner) Run(ctx context.Context, t Task) Result {
	t.Limit = cmp.Or(t.Limit, Timeout)
	t.Needs.CPUs = 1
	left := time.Until(r.end)/10*9 - LastMoments // the task may first have to wait for its cores
	shortened := !r.end.IsZero() && left < t.Limit
	// Until the block's end is known, a time limit could keep the task off the block. The watch still enforces it.
	switch {
	case shortened && left < time.Second:
		return inconclusive("the walltime is used up")
	case shortened:
		t.Needs.Time = left
	case r.endKnown:
		t.Needs.Time = t.Limit
	}
	step := task.Step{Argv: t.Argv, Env: t.Env, Container: r.Container, OwnLostRetries: true}
	if t.Needs.Ranks > 0 {
		step.Launcher = cmp.Or(t.Launcher, task.NoMPI)
	}
	job, err := r.Client.Submit(ctx, task.Submission{
		Client: rand.Text(), Job: &task.Job{Cwd: r.Cwd, Env: os.Environ(), Settings: inherit.Own()},
		Steps: []task.Step{step}, Batches: []task.Batch{{Needs: []task.Needs{t.Needs}}},
	})
	if err != nil {
		return inconclusive("%v", err)
	}
	result := watch(ctx, r.Client, job, &t)
	if shortened && result.Cause == task.TimedOut {
		return inconclusive("the walltime is used up")
	}
	return result
}

// Sortie returns the command that runs the node's own sortie.
func Sortie(args ...string) []string {
	self, _ := os.Executable()
	return append([]string{"/bin/sh", "-c", `exec "${` + BinaryVariable + `:-$0}" "$@"`, self}, args...)
}

// Ask puts a question to each node that a task with these needs runs on.
func (r *Runner) Ask(ctx context.Context, needs task.Needs, question survey.Question) ([]survey.Node, Result) {
	text, _ := json.Marshal(question) // strings and lists cannot fail
	result := r.Run(ctx, Task{Argv: Sortie("doctor-survey", string(text)), Needs: needs})
	nodes := survey.Parse[survey.Node](result.Stdout)
	if result.Passed() && len(nodes) != needs.Processes() {
		reason := fmt.Sprintf("%d of %d nodes answered", len(nodes), needs.Processes())
		result.Ending = task.Ending{Cause: task.Exited, Reason: reason}
	}
	slices.SortFunc(nodes, func(a, b survey.Node) int { return cmp.Compare(a.Host, b.Host) })
	return nodes, result
}

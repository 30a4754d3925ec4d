package doctor

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/cli/doctor/survey"
	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/system/inherit"
	"github.com/sortie-hpc/sortie/internal/task"
)

const (
	// taskPatience bounds a short task. It allows for a cold file system.
	taskPatience = 2 * time.Minute
	// stopPatience is how long a task may take to end once it has been told to.
	stopPatience = 15 * time.Second
	// lastMoments of a block are too short to start anything in.
	lastMoments = 5 * time.Second
	// keptOutput bounds what is held of each stream, as the user's command may print without end.
	keptOutput = 4 << 20
)

// errand is one task.
type errand struct {
	argv  []string
	env   []string
	needs task.Needs
	// launcher starts its ranks. With none, they are only a process on each node.
	launcher task.Launcher
	// limit is its time limit, and 0 is taskPatience.
	limit time.Duration
	// patience says how long it may now be quiet, from what it has printed. With none it may always be.
	patience func(stdout string) time.Duration
}

// result is how an errand went.
type result struct {
	task.Ending
	stdout, stderr string
	hosts          []string
	took           time.Duration
	// quiet is how long it had printed nothing when it ended.
	quiet time.Duration
	// void says that it shows nothing about the program, as it never ran or lost its node.
	void bool
}

func (r *result) passed() bool { return r.Cause == task.Succeeded }

func (r *result) stuck() bool {
	return r.Cause == task.Silent || r.Cause == task.Hung || r.Cause == task.TimedOut
}

// fault is the finding on a task that failed, with the end of what it said.
func (r *result) fault(what string) Finding {
	return found(Fault, "%s: %s", what, r.Reason).with(lastLines(cmp.Or(strings.TrimSpace(r.stderr), r.stdout))...)
}

func voided(format string, values ...any) result {
	return result{Ending: task.Ending{Cause: task.NotStarted, Reason: fmt.Sprintf(format, values...)}, void: true}
}

// run submits a task, and follows it to its end. It ends one that has been quiet for too long.
func (e *Exam) run(ctx context.Context, t errand) result {
	t.limit = cmp.Or(t.limit, taskPatience)
	left := time.Until(e.end)/10*9 - lastMoments // it may have to wait for its cores
	shortened := !e.end.IsZero() && left < t.limit
	if shortened && left < time.Second {
		return voided("the walltime is used up")
	}
	// Until the block's end is known, a time limit could keep the task off it. The watch below still holds.
	if t.needs.Time = t.limit; shortened {
		t.needs.Time = left
	} else if e.nodes == nil {
		t.needs.Time = 0
	}
	step := task.Step{Argv: t.argv, Env: t.env, Container: e.Container, OwnLostRetries: true}
	if t.needs.Ranks > 0 {
		step.Launcher = cmp.Or(t.launcher, task.NoMPI)
	}
	job, err := e.session.Client.Submit(ctx, task.Submission{
		Client: rand.Text(), Job: &task.Job{Cwd: e.cwd, Env: os.Environ(), Settings: inherit.Own()},
		Steps: []task.Step{step}, Batches: []task.Batch{{Needs: []task.Needs{t.needs}}},
	})
	if err != nil {
		return voided("%v", err)
	}
	r := e.watch(ctx, job, &t)
	if shortened && r.Cause == task.TimedOut {
		return voided("the walltime is used up")
	}
	return r
}

func (e *Exam) watch(ctx context.Context, job task.JobID, t *errand) result {
	c := e.session.Client
	// A task that is given up is still followed, so that the next one finds its cores free.
	following, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	var stdout, stderr stream
	ended := make(chan error, 1)
	go func() {
		ended <- c.ReadOutput(following, task.ID{Job: job}, client.OutputQuery{Follow: true}, &stdout, &stderr)
	}()

	var verdict result
	var began, stopped time.Time
	quiet := func() time.Duration {
		return time.Since(slices.MaxFunc([]time.Time{began, stdout.latest(), stderr.latest()}, time.Time.Compare))
	}
	for submitted := time.Now(); ; {
		select {
		case err := <-ended:
			if err != nil {
				return voided("%v", err)
			}
			r := e.resultOf(following, job)
			if r.quiet = quiet(); r.Cause == task.Stopped || r.hosts == nil && !stopped.IsZero() {
				r.Cause, r.Reason, r.void, r.quiet = verdict.Cause, verdict.Reason, verdict.void, verdict.quiet
			}
			r.stdout, r.stderr = stdout.String(), stderr.String()
			return r
		case <-time.After(100 * time.Millisecond):
		}
		if !stopped.IsZero() {
			if time.Since(stopped) > stopPatience {
				return voided("a task could not be ended, so its node may be stuck")
			}
			continue
		}
		var state api.Job
		if began.IsZero() {
			if state, _ = c.Job(following, fmt.Sprint(job)); state.State == task.Running {
				began = time.Now()
			}
		}
		switch {
		case ctx.Err() != nil:
			verdict = voided("it was no longer needed")
		case began.IsZero() && time.Since(submitted) > taskPatience:
			verdict = voided("it found no room in %s: %s", brief(taskPatience), cmp.Or(state.Reason, "the workers are busy"))
		case began.IsZero():
			continue
		case time.Since(began) > t.limit+lastMoments:
			verdict.Ending = task.Ending{Cause: task.TimedOut, Reason: "it did not end in " + brief(t.limit)}
		case t.patience != nil && quiet() > t.patience(stdout.String()):
			verdict.Ending = task.Ending{Cause: task.Silent, Reason: "it printed nothing for " + brief(quiet())}
		default:
			continue
		}
		verdict.quiet, stopped = quiet(), time.Now()
		_, _ = c.Cancel(following, job, api.Cancel{Reason: verdict.Reason})
	}
}

func (e *Exam) resultOf(ctx context.Context, job task.JobID) result {
	outcome, err := e.session.Client.Task(ctx, job, "0")
	if err != nil || len(outcome.History) == 0 {
		return voided("%v", cmp.Or(err, error(&api.Error{Message: outcome.Reason})))
	}
	last := outcome.History[len(outcome.History)-1]
	slices.Sort(last.Hosts)
	return result{
		Ending: task.Ending{Cause: last.Cause, Reason: cmp.Or(last.Reason, outcome.Reason)},
		hosts:  slices.Compact(last.Hosts), took: last.Ended.Sub(last.Started), void: last.Cause == task.Lost || last.Cause == task.Interrupted,
	}
}

// stream holds the end of what a task prints.
type stream struct {
	mu   sync.Mutex
	text []byte
	last time.Time
}

func (s *stream) Write(data []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(data) > 0 {
		s.text, s.last = append(s.text[max(len(s.text)-keptOutput, 0):], data...), time.Now()
	}
	return len(data), nil
}

func (s *stream) latest() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.last
}

func (s *stream) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return string(s.text)
}

// sortieOnNode is the command that runs the node's own sortie.
func sortieOnNode(args ...string) []string {
	self, _ := os.Executable()
	return append([]string{"/bin/sh", "-c", `exec "${` + binaryVariable + `:-$0}" "$@"`, self}, args...)
}

// ask puts a question to the nodes that a task with these needs gets.
func (e *Exam) ask(ctx context.Context, needs task.Needs, question survey.Question) ([]survey.Node, result) {
	text, _ := json.Marshal(question) // strings and lists cannot fail
	r := e.run(ctx, errand{argv: sortieOnNode("doctor-survey", string(text)), needs: needs})
	nodes := survey.Parse[survey.Node](r.stdout)
	if r.passed() && len(nodes) != needs.Processes() {
		r.Cause, r.Reason = task.Exited, fmt.Sprintf("%d of %d nodes answered", len(nodes), needs.Processes())
	}
	slices.SortFunc(nodes, func(a, b survey.Node) int { return cmp.Compare(a.Host, b.Host) })
	return nodes, r
}

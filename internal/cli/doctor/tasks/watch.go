package tasks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/cli/doctor/report"
	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/task"
)

const (
	// stopTimeout is how long a task may take to end once it has been canceled.
	stopTimeout = 15 * time.Second
	// keptOutput limits the bytes that are kept of each stream, because the user's command may print without end.
	keptOutput = 4 << 20
)

// watch follows a job of one task to its end. It cancels the task when ctx ends or a limit is passed.
func watch(ctx context.Context, c *client.Client, job task.JobID, t *Task) Result {
	// A canceled task is still followed to its end, so that the next task finds the cores free.
	following, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	var stdout, stderr stream
	ended := make(chan error, 1)
	go func() {
		ended <- c.ReadOutput(following, task.ID{Job: job}, client.OutputQuery{Follow: true}, &stdout, &stderr)
	}()

	var whyStopped Result
	var began, stopped time.Time
	silence := func() time.Duration {
		return time.Since(slices.MaxFunc([]time.Time{began, stdout.latest(), stderr.latest()}, time.Time.Compare))
	}
	for submitted := time.Now(); ; {
		select {
		case err := <-ended:
			if err != nil {
				return inconclusive("%v", err)
			}
			r := resultOf(following, c, job)
			r.Silence = silence()
			if r.Cause == task.Stopped || r.Hosts == nil && !stopped.IsZero() {
				r.Ending, r.Inconclusive, r.Silence = whyStopped.Ending, whyStopped.Inconclusive, whyStopped.Silence
			}
			r.Stdout, r.Stderr = stdout.String(), stderr.String()
			return r
		case <-time.After(100 * time.Millisecond):
		}
		if !stopped.IsZero() {
			if time.Since(stopped) > stopTimeout {
				return inconclusive("a task could not be ended, so its node may be stuck")
			}
			continue
		}
		var state api.Job
		if began.IsZero() {
			state, _ = c.Job(following, fmt.Sprint(job))
		}
		if state.State == task.Running {
			began = time.Now()
		}
		switch {
		case ctx.Err() != nil:
			whyStopped = inconclusive("it was no longer needed")
		case began.IsZero() && time.Since(submitted) > Timeout:
			reason := cmp.Or(state.Reason, "the workers are busy")
			whyStopped = inconclusive("it found no room in %s: %s", report.Duration(Timeout), reason)
		case began.IsZero():
			continue
		case time.Since(began) > t.Limit+LastMoments:
			whyStopped.Cause, whyStopped.Reason = task.TimedOut, "it did not end in "+report.Duration(t.Limit)
		case t.SilenceLimit != nil && silence() > t.SilenceLimit(stdout.String()):
			whyStopped.Cause, whyStopped.Reason = task.Silent, "it printed nothing for "+report.Duration(silence())
		default:
			continue
		}
		whyStopped.Silence = silence()
		stopped = time.Now()
		_, _ = c.Cancel(following, job, api.Cancel{Reason: whyStopped.Reason})
	}
}

func resultOf(ctx context.Context, c *client.Client, job task.JobID) Result {
	outcome, err := c.Task(ctx, job, "0")
	if err != nil || len(outcome.History) == 0 {
		return inconclusive("%v", cmp.Or(err, errors.New(outcome.Reason)))
	}
	last := outcome.History[len(outcome.History)-1]
	slices.Sort(last.Hosts)
	return Result{
		Ending:       task.Ending{Cause: last.Cause, Reason: cmp.Or(last.Reason, outcome.Reason)},
		Hosts:        slices.Compact(last.Hosts),
		Took:         last.Ended.Sub(last.Started),
		Inconclusive: last.Cause == task.Lost || last.Cause == task.Interrupted,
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
		s.text = append(s.text[max(len(s.text)-keptOutput, 0):], data...)
		s.last = time.Now()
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

package python

import (
	"cmp"
	"time"

	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/attempt"
	"github.com/sortie-hpc/sortie/internal/worker/python/runner"
	"github.com/sortie-hpc/sortie/internal/worker/supervise"
)

// ranks is the [supervise.Call] of an MPI call. Each member of the group is a runner that runs the call once and exits.
type ranks struct {
	calls   *Calls
	group   *supervise.Group
	details []byte
	runners map[*supervise.Member]*runner.Runner
	results map[*supervise.Member]*runner.Result
	files   map[*supervise.Member]*resultFile
}

// InGroup makes a group's members run its launch's call. It does nothing if the launch runs a program.
func (c *Calls) InGroup(g *supervise.Group) error {
	if !g.Launch.IsCall() {
		return nil
	}
	details, err := detailsOf(g.Launch, "")
	g.Call = &ranks{
		calls: c, group: g, details: details.Encode(),
		runners: map[*supervise.Member]*runner.Runner{}, results: map[*supervise.Member]*runner.Result{},
		files: map[*supervise.Member]*resultFile{},
	}
	return err
}

// AwaitRecords follows the success of an MPI call, and waits if the script is far behind in reading log records.
// Ranks wait at their end, because before their start they would hold up the ranks on other nodes.
func (c *Calls) AwaitRecords(a *attempt.Attempt) {
	if c.pool.Records.Overfull() {
		a.Ended = time.Now()
		c.pool.Records.AwaitRoom(a.Context())
	}
}

func (r *ranks) Start(m *supervise.Member, streams []uintptr) (*process.Process, error) {
	l := r.group.Launch
	started, err := r.calls.startRunner(l, &runner.Spec{
		Env: m.Env, CPUs: l.CPUs(m.Local), Rank: true,
		Stdout: int(streams[1]), Stderr: int(streams[2]), Others: m.Descriptors, Variables: m.Variables,
	})
	if err != nil {
		return nil, err
	}
	if err := r.calls.pool.Records.Listen(started); err != nil {
		process.Release(false, started.Process)
		started.Close()
		return nil, err
	}
	r.runners[m], r.files[m] = started, &resultFile{}
	started.Offer(callOf(l.Attempt, r.details))
	// If the descriptor cannot be watched, the result is still read when the rank exits.
	_ = r.group.ReadBorrowed(started.Results, func() bool {
		results, closed := started.Collect()
		if len(results) > 0 && results[0].WantsFile {
			r.files[m].provide(l, started, results[0].Size)
		} else if len(results) > 0 {
			r.results[m] = &results[0]
		}
		return !closed
	})
	return started.Process, nil
}

func (r *ranks) Exited(m *supervise.Member, exit *process.Exit) (failed bool) {
	g, a := r.group, r.group.Launch.Attempt
	g.Serve(r.runners[m].Results)
	result := r.results[m]
	if result == nil {
		g.Blame(g.Launch.Checkpoint.BehindWrapper(m.Process.PID, attempt.Exited(m.Name, exit)))
		return true
	}
	if ending := purged(a.Host, result); ending != nil {
		g.Blame(*ending)
	} else if result.Raised {
		reason := m.Name + " raised " + result.Summary
		first := g.Blame(task.Ending{Cause: task.Raised, ExitCode: exit.Code, Reason: reason})
		if first {
			r.files[m].keep(a, max(m.Rank, 0), result)
		}
	}
	return result.Raised
}

func (r *ranks) Conclude(m *supervise.Member, succeeded bool) {
	c, a := r.calls, r.group.Launch.Attempt
	c.pool.Records.Forget(r.runners[m])
	r.runners[m].Close()
	result := r.results[m]
	if !succeeded {
		r.files[m].drop(a, result)
		return
	}
	r.files[m].keep(a, max(m.Rank, 0), result)
	a.Product.OtherFiles = cmp.Or(a.Product.OtherFiles, result.OtherFiles)
	// If each call brings its own function, one call says nothing about the next.
	if shared := c.step.Function; result.SuitsPreload && (len(shared.Data) > 0 || shared.Blob != "") {
		c.preloads.Store(true)
	} else {
		c.cannotPreload.Store(true)
	}
}

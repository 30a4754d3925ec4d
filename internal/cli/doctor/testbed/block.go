package testbed

import (
	"cmp"
	"context"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/cli/doctor/report"
	"github.com/sortie-hpc/sortie/internal/core/supply"
	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/task"
)

// LogFollows comes before the end of the log, in the reason of a block that no worker joined.
const LogFollows = "; its log ends: "

// CheckScheduler looks for the scheduler's programs, and asks the scheduler for a list of jobs.
func (t *Testbed) CheckScheduler(ctx context.Context) report.Finding {
	programs, queried := t.Kind.Programs, t.Kind.Doctor.Queried
	missing := slices.DeleteFunc(slices.Clone(programs), func(name string) bool {
		_, err := exec.LookPath(name)
		return err == nil
	})
	if len(missing) > 0 {
		return report.Fail("not on PATH: %s", strings.Join(missing, ", ")).
			Advise("run this on a login node with the scheduler's module loaded, or change the pool's provider")
	}
	if queried == "" {
		return report.Pass("found %s", strings.Join(programs, ", "))
	}
	ctx, cancel := context.WithTimeout(ctx, t.Pool.CommandTimeout)
	defer cancel()
	defer t.recorder.NoteIfSlow("waiting up to %s for %s", report.Duration(t.Pool.CommandTimeout), queried).Stop()
	_, err := t.Kind.New().Query(ctx, "sortie-example-", []*provider.Block{exampleBlock(&t.Pool)})
	switch {
	case err != nil:
		return report.Fail("%s gives no list", queried).With(report.Quote(err.Error())...).
			Advise("try it by hand; if it is only slow, raise the pool's command_timeout")
	case programs == nil:
		return report.Pass("%s answers", queried)
	}
	return report.Pass("found %s; %s answers", strings.Join(programs, ", "), queried)
}

// CheckScript submits the block, and passes if the scheduler accepts it.
func (t *Testbed) CheckScript(ctx context.Context) report.Finding {
	if !t.affordable(t.Pool.Nodes) {
		return report.Fail("budget_node_hours does not pay for one block").
			Advise("raise it, or shorten the pool's walltime")
	}
	finding := t.submit(ctx)
	if !finding.Failed() || t.Session == nil || t.requested().Nodes == t.Pool.Nodes || ctx.Err() != nil {
		return finding
	}
	// The doctor added the second node, and a queue may allow only one.
	t.recorder.Note("two nodes are not to be had, so asking for one, as the pool does")
	released := t.Release(ctx)
	if released.Failed() {
		return released
	}
	t.requested().Nodes = t.Pool.Nodes
	again := t.submit(ctx)
	if again.Verdict == report.OK {
		return again.With("For two nodes, " + finding.Summary).With(finding.Details...)
	}
	return again
}

// submit starts the cluster, and returns once the scheduler has taken the block and given its state.
func (t *Testbed) submit(ctx context.Context) report.Finding {
	if err := t.open(ctx); err != nil {
		return report.Fail("the server cannot start: %v", err).Under("server").
			Advise("check the site file's interface, and --dir")
	}
	pool := t.requested()
	timeout := 2*pool.CommandTimeout + report.QuietWait
	blocks, ok := t.awaitBlocks(ctx, timeout, func(b api.Block) bool {
		unexplained := b.State == string(supply.Queued) && b.Reason == "" && pool.Queued()
		return b.State != string(supply.Requested) && !unexplained
	})
	if i := slices.IndexFunc(blocks, neverStarted); i >= 0 {
		return report.Fail("%s", blocks[i].Reason).Advise(cmp.Or(t.Kind.Doctor.RefusalAdvice,
			"read the script with `sortie check --script`, and correct the pool's keys or directives"))
	}
	if i := slices.IndexFunc(blocks, isStalled); i >= 0 && pool.Nodes != t.Pool.Nodes {
		return report.Fail("the scheduler says %s", blocks[i].Reason) // the caller then asks for the pool's own count
	}
	if !ok && !slices.ContainsFunc(blocks, func(b api.Block) bool { return b.SchedulerID != "" }) {
		return report.Fail("the submission had no answer in %s", report.Duration(timeout)).With(reasons(blocks)...).
			Advise("submit a small job by hand; if that is only slow, raise the pool's command_timeout")
	}
	request := task.Plural(pool.Nodes*pool.MinBlocks, "node")
	if pool.Walltime > 0 {
		request += " for at most " + report.Duration(pool.Walltime)
	}
	return report.Pass("accepted as %s: %s", t.nameBlocks(blocks), request)
}

// CheckBlock waits for the block to start.
func (t *Testbed) CheckBlock(ctx context.Context) report.Finding {
	const correct = "correct what the scheduler names in the pool's keys or directives"
	blocks, ok := t.awaitStart(ctx)
	if i := slices.IndexFunc(blocks, isStalled); i >= 0 {
		return report.Fail("%s cannot start for now: %s", t.nameBlocks(blocks), blocks[i].Reason).
			Advise(correct + ", or try again when that has passed")
	}
	if !ok && !slices.ContainsFunc(blocks, givenUp) {
		return report.Fail("%s did not start in %s", t.nameBlocks(blocks), report.Duration(t.wait)).
			With(reasons(blocks)...).Advise("wait longer with --wait, or try a debug queue or a shorter walltime")
	}
	if i := slices.IndexFunc(blocks, neverStarted); i >= 0 {
		return report.Fail("%s", blocks[i].Reason).Advise(correct)
	}
	return report.Pass("%s started", t.nameBlocks(blocks))
}

// awaitStart waits for a stalled block only as long as `sortie run` would.
func (t *Testbed) awaitStart(ctx context.Context) (blocks []api.Block, ok bool) {
	startedOrStalled := func(b api.Block) bool { return b.State != string(supply.Queued) || b.Stalled }
	for end := time.Now().Add(t.wait); ; {
		blocks, ok = t.awaitBlocks(ctx, max(time.Until(end), time.Second), startedOrStalled)
		if !ok || !slices.ContainsFunc(blocks, isStalled) {
			return blocks, ok
		}
		limit := max(min(time.Until(end), t.Pool.StallLimit()), time.Second)
		blocks, ok = t.awaitBlocks(ctx, limit, func(b api.Block) bool { return !b.Stalled })
		if !ok {
			return blocks, false
		}
	}
}

// awaitBlocks waits until each of the requested blocks meets a condition, and reports whether they all did.
// It stops early when a block is given up.
func (t *Testbed) awaitBlocks(
	ctx context.Context, timeout time.Duration, condition func(api.Block) bool,
) (blocks []api.Block, ok bool) {
	wanted := t.requested().MinBlocks
	noted := ""
	for began := time.Now(); ctx.Err() == nil && time.Since(began) < timeout; time.Sleep(50 * time.Millisecond) {
		all, err := t.Session.Client.Blocks(ctx)
		if err != nil {
			break
		}
		blocks = all[:min(len(all), wanted)]
		if slices.ContainsFunc(blocks, givenUp) {
			break
		}
		late := slices.IndexFunc(blocks, func(b api.Block) bool { return !condition(b) })
		if late < 0 && len(blocks) == wanted {
			return blocks, true
		}
		if late >= 0 && time.Since(began) > report.QuietWait && describeState(blocks[late]) != noted {
			noted = describeState(blocks[late])
			t.recorder.Note("%s is %s; waiting up to %s",
				t.nameBlocks(blocks[late:late+1]), noted, report.Duration(timeout-time.Since(began)))
		}
	}
	return blocks, false
}

func describeState(b api.Block) string {
	switch {
	case b.Reason != "":
		return b.State + " (" + b.Reason + ")"
	case b.State == string(supply.Running):
		return "running, with " + task.Plural(b.Workers, "worker") + " so far"
	default:
		return b.State
	}
}

func isStalled(b api.Block) bool { return b.Stalled }

func over(b api.Block) bool { return supply.BlockState(b.State).Over() }

func givenUp(b api.Block) bool { return over(b) || b.State == string(supply.Releasing) }

// neverStarted is false for a block that started and ended between two queries. Such a block has a cost, or a log.
func neverStarted(b api.Block) bool {
	return givenUp(b) && b.Started == nil && b.NodeHours == 0 && !strings.Contains(b.Reason, LogFollows)
}

func reasons(blocks []api.Block) (lines []string) {
	for _, b := range blocks {
		lines = append(lines, report.Quote(b.Reason)...)
	}
	return lines
}

func (t *Testbed) nameBlocks(blocks []api.Block) string {
	var names []string
	for _, b := range blocks {
		if b.SchedulerID != "" && !t.Kind.Traits.OnServerHost {
			names = append(names, b.SchedulerID)
		}
	}
	switch {
	case names == nil:
		return "a block"
	case t.Kind.Traits.Queued:
		return "job " + report.List(names)
	default:
		return report.List(names)
	}
}

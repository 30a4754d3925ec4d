package doctor

import (
	"cmp"
	"context"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/provider/registry"
	"github.com/sortie-hpc/sortie/internal/task"
)

const (
	// stragglerPatience is how long after the first worker the others may join. It is longer than
	// a worker tries to reach its server, so that the log says why one has not come.
	stragglerPatience = 75 * time.Second
	// quietWait is how long a wait lasts before it is explained.
	quietWait = 3 * time.Second
	// logFollows stands before the end of its log in the reason of a block that no worker joined.
	logFollows = "; its log ends: "
)

func (e *Exam) checkScheduler(ctx context.Context) Finding {
	if e.pool == nil {
		return Finding{}
	}
	kind := registry.Find(e.pool.Provider)
	commands := kind.Programs
	missing := slices.DeleteFunc(slices.Clone(commands), func(name string) bool {
		_, err := exec.LookPath(name)
		return err == nil
	})
	if len(missing) > 0 {
		return found(Fault, "not on PATH: %s", strings.Join(missing, ", ")).
			next("run this on a login node with the scheduler's module loaded, or change the pool's provider")
	}
	if kind.Doctor.Queried == "" {
		return found(OK, "found %s", commands[0])
	}
	ctx, cancel := context.WithTimeout(ctx, e.pool.CommandTimeout)
	defer cancel()
	asked := kind.Doctor.Queried
	defer time.AfterFunc(quietWait, func() { e.note("waiting up to %s for %s", brief(e.pool.CommandTimeout), asked) }).Stop()
	if _, err := registry.NewProvider(e.pool.Provider).Query(ctx, "sortie-example-", []*provider.Block{exampleBlock(e.pool)}); err != nil {
		return found(Fault, "%s gives no list", asked).with(lastLines(err.Error())...).
			next("try it by hand; if it is only slow, raise the pool's command_timeout")
	}
	if commands == nil {
		return found(OK, "%s answers", asked)
	}
	return found(OK, "found %s; %s answers", strings.Join(commands, ", "), asked)
}

func (e *Exam) checkScript(ctx context.Context) Finding {
	if e.pool == nil {
		return Finding{}
	}
	if !affordable(e.pool, e.ground.Site) {
		return found(Fault, "budget_node_hours does not pay for one block").next("raise it, or shorten the pool's walltime")
	}
	finding := e.submit(ctx)
	if finding.Verdict != Fault || finding.Step != "" || e.tried().Nodes == e.pool.Nodes || ctx.Err() != nil {
		return finding
	}
	// The second node was our idea, and a queue may allow only one.
	e.note("two nodes are not to be had, so asking for one, as the pool does")
	if released := e.release(ctx); released.Verdict == Fault {
		e.session = nil
		return released
	}
	e.session, e.tried().Nodes = nil, e.pool.Nodes
	again := e.submit(ctx)
	if again.Verdict == OK {
		return again.with("For two nodes, " + finding.Summary).with(finding.Details...)
	}
	return again
}

// submit starts the cluster, and returns once the scheduler has taken its block and said where that stands.
func (e *Exam) submit(ctx context.Context) Finding {
	if err := e.open(ctx); err != nil {
		return found(Fault, "the server cannot start: %v", err).as("server").next("check the site file's interface, and --dir")
	}
	patience := 2*e.pool.CommandTimeout + quietWait
	blocks, ok := e.awaitBlocks(ctx, patience, func(b api.Block) bool {
		return b.State != string(core.Requested) && (b.State != string(core.Queued) || b.Reason != "" || !e.pool.Queued())
	})
	advice := "read the script with `sortie check --script`, and correct the pool's keys or directives"
	advice = cmp.Or(registry.Find(e.pool.Provider).Doctor.RefusalAdvice, advice)
	if i := slices.IndexFunc(blocks, neverStarted); i >= 0 {
		return found(Fault, "%s", blocks[i].Reason).next("%s", advice)
	}
	if i := slices.IndexFunc(blocks, isStalled); i >= 0 && e.tried().Nodes != e.pool.Nodes {
		return found(Fault, "the scheduler says %s", blocks[i].Reason) // the caller then asks for the pool's own count
	}
	if !ok && !slices.ContainsFunc(blocks, func(b api.Block) bool { return b.SchedulerID != "" }) {
		return found(Fault, "the submission had no answer in %s", brief(patience)).with(reasons(blocks)...).
			next("submit a small job by hand; if that is only slow, raise the pool's command_timeout")
	}
	return found(OK, "accepted as %s: %s", e.nameBlocks(blocks), describeRequest(e.tried()))
}

func (e *Exam) checkBlock(ctx context.Context) Finding {
	if e.pool == nil {
		return Finding{}
	}
	blocks, ok := e.awaitStart(ctx)
	if i := slices.IndexFunc(blocks, isStalled); i >= 0 {
		return found(Fault, "%s cannot start for now: %s", e.nameBlocks(blocks), blocks[i].Reason).
			next("correct what the scheduler names in the pool's keys or directives, or try again when that has passed")
	}
	if !ok && !slices.ContainsFunc(blocks, givenUp) {
		return found(Fault, "%s did not start in %s", e.nameBlocks(blocks), brief(e.Wait)).with(reasons(blocks)...).
			next("wait longer with --wait, or try a debug queue or a shorter walltime")
	}
	if i := slices.IndexFunc(blocks, neverStarted); i >= 0 {
		return found(Fault, "%s", blocks[i].Reason).next("correct what the scheduler names in the pool's keys or directives")
	}
	return found(OK, "%s started", e.nameBlocks(blocks))
}

// awaitStart waits for a stalled block only as long as a run would.
func (e *Exam) awaitStart(ctx context.Context) (blocks []api.Block, ok bool) {
	startedOrStalled := func(b api.Block) bool { return b.State != string(core.Queued) || b.Stalled }
	for end := time.Now().Add(e.Wait); ; {
		blocks, ok = e.awaitBlocks(ctx, max(time.Until(end), time.Second), startedOrStalled)
		if !ok || !slices.ContainsFunc(blocks, isStalled) {
			return blocks, ok
		}
		limit := max(min(time.Until(end), e.pool.StallLimit()), time.Second)
		blocks, ok = e.awaitBlocks(ctx, limit, func(b api.Block) bool { return !b.Stalled })
		if !ok {
			return blocks, false
		}
	}
}

func (e *Exam) checkWorkers(ctx context.Context) Finding {
	var expected int
	if e.pool != nil {
		expected = e.tried().Nodes * e.tried().MinBlocks
		blocks, ok := e.awaitBlocks(ctx, e.Wait, func(b api.Block) bool { return b.Workers > 0 })
		if ok {
			blocks, ok = e.awaitBlocks(ctx, stragglerPatience, func(b api.Block) bool { return b.Workers >= b.Nodes })
		}
		if !ok {
			return e.explainAbsence(blocks)
		}
	} else if err := e.open(ctx); err != nil {
		return found(Fault, "the cluster did not start").with(lastLines(err.Error())...).next("%s", absenceAdvice(err.Error()).Next)
	} else if e.ground.Allocation != nil {
		expected = e.ground.Allocation.Nodes
	}
	var err error
	if e.workers, err = e.session.Client.Workers(ctx); err != nil {
		return found(Fault, "the server does not answer: %v", err)
	}
	var hosts []string
	for _, w := range e.workers {
		hosts = append(hosts, w.Host)
	}
	slices.Sort(hosts)
	if log := e.session.Dir.LogTail(); len(e.workers) < max(expected, 1) {
		return found(Fault, "only %d of %d joined", len(e.workers), max(expected, 1)).with(lastLines(log)...).next("%s", absenceAdvice(log).Next)
	}
	return found(OK, "%s joined: %s", task.Plural(len(e.workers), "worker"), listed(slices.Compact(hosts)))
}

// explainAbsence says why a block that has started lacks workers.
func (e *Exam) explainAbsence(blocks []api.Block) Finding {
	log, block := e.blockLog(), api.Block{}
	if i := slices.IndexFunc(blocks, func(b api.Block) bool { return givenUp(b) || b.Workers < b.Nodes }); i >= 0 {
		block = blocks[i]
	}
	how, tail, _ := strings.Cut(block.Reason, logFollows)
	log = cmp.Or(log, strings.ReplaceAll(tail, " | ", "\n"))
	finding := absenceAdvice(log)
	switch inSetup := strings.Contains(log, setupBegins) && !strings.Contains(log, setupEnds); {
	case inSetup && givenUp(block):
		finding = found(Fault, "it ended the block").as("setup").next("correct the pool's setup; it must not exit or exec")
	case inSetup:
		finding = found(Fault, "it is still running after %s", brief(e.Wait)).as("setup").
			next("look for a command that waits for input or for the network; if it is only slow, raise --wait")
	case finding.Summary == "" && givenUp(block):
		finding.Summary = how
	case finding.Summary == "":
		finding.Summary = task.Plural(block.Workers, "worker") + " joined in time, of " + task.Plural(block.Nodes, "node")
	}
	return finding.with(lastLines(strings.NewReplacer(setupBegins, "", setupEnds, "").Replace(log))...)
}

// absenceAdvice reads the log of workers that did not join. Nothing but their words gets out of such a block.
func absenceAdvice(log string) Finding {
	switch {
	case strings.Contains(log, "cannot reach the server"):
		return found(Fault, "a node cannot reach the server").as("addresses").
			next("name an interface that the nodes reach, with --interface or the site file's interface; if they reach none, run sortie inside a job")
	case strings.Contains(log, "cannot read the cluster's directory"):
		return found(Fault, "a node does not see the cluster's directory").as("directories").next("name one on a shared file system with --dir")
	case log == "":
		return found(Fault, "").next("there is no log: check that the nodes can write to the cluster's directory (--dir), and that the pool's setup ends")
	default:
		return found(Fault, "").next("correct what the log names; the pool's setup, launcher and binary decide how workers start")
	}
}

// blockLog is what the first block has printed, where its nodes write to this host's files.
func (e *Exam) blockLog() string {
	dir := os.DirFS(string(e.session.Dir))
	logs, _ := fs.Glob(dir, (&provider.Block{Tag: "*-1"}).LogPath())
	if logs == nil {
		return ""
	}
	text, _ := fs.ReadFile(dir, logs[0])
	return string(text)
}

// awaitBlocks waits until each of the first blocks has come so far, and stops early when one is given up.
func (e *Exam) awaitBlocks(ctx context.Context, patience time.Duration, arrived func(api.Block) bool) (blocks []api.Block, ok bool) {
	wanted, said := e.tried().MinBlocks, ""
	for began := time.Now(); ctx.Err() == nil && time.Since(began) < patience; time.Sleep(50 * time.Millisecond) {
		all, err := e.session.Client.Blocks(ctx)
		if err != nil {
			break
		}
		if blocks = all[:min(len(all), wanted)]; slices.ContainsFunc(blocks, givenUp) {
			break
		}
		late := slices.IndexFunc(blocks, func(b api.Block) bool { return !arrived(b) })
		if late < 0 && len(blocks) == wanted {
			return blocks, true
		}
		if late >= 0 && time.Since(began) > quietWait && standing(blocks[late]) != said {
			said = standing(blocks[late])
			e.note("%s is %s; waiting up to %s", e.nameBlocks(blocks[late:late+1]), said, brief(patience-time.Since(began)))
		}
	}
	return blocks, false
}

func standing(b api.Block) string {
	switch {
	case b.Reason != "":
		return b.State + " (" + b.Reason + ")"
	case b.State == string(core.Running):
		return "running, with " + task.Plural(b.Workers, "worker") + " so far"
	default:
		return b.State
	}
}

func isStalled(b api.Block) bool { return b.Stalled }

func over(b api.Block) bool { return core.BlockState(b.State).Over() }

func givenUp(b api.Block) bool { return over(b) || b.State == string(core.Releasing) }

// neverStarted leaves out a block that came and went between two queries, which is known by its cost or its reason.
func neverStarted(b api.Block) bool {
	return givenUp(b) && b.Started == nil && b.NodeHours == 0 && !strings.Contains(b.Reason, logFollows)
}

func reasons(blocks []api.Block) (lines []string) {
	for _, b := range blocks {
		lines = append(lines, lastLines(b.Reason)...)
	}
	return lines
}

func (e *Exam) nameBlocks(blocks []api.Block) string {
	var names []string
	for _, b := range blocks {
		if b.SchedulerID != "" && !e.pool.Traits().OnServerHost {
			names = append(names, b.SchedulerID)
		}
	}
	switch {
	case names == nil:
		return "a block"
	case e.pool.Queued():
		return "job " + listed(names)
	default:
		return listed(names)
	}
}

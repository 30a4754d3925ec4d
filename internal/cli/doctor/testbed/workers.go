package testbed

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/cli/doctor/report"
	"github.com/sortie-hpc/sortie/internal/task"
)

// stragglerTimeout is how long the other workers may take to join after the first. It is longer than a worker
// tries to reach its server, so that the log says why a worker has not come.
const stragglerTimeout = 75 * time.Second

// CheckWorkers waits until every node has a worker. With no pool, it first starts the cluster.
func (t *Testbed) CheckWorkers(ctx context.Context) report.Finding {
	expected := 1
	if t.HasPool() {
		expected = t.requested().Nodes * t.requested().MinBlocks
		blocks, ok := t.awaitBlocks(ctx, t.wait, func(b api.Block) bool { return b.Workers > 0 })
		if ok {
			blocks, ok = t.awaitBlocks(ctx, stragglerTimeout, func(b api.Block) bool { return b.Workers >= b.Nodes })
		}
		if !ok {
			return t.explainAbsence(blocks)
		}
	} else if err := t.open(ctx); err != nil {
		return report.Fail("the cluster did not start").With(report.Quote(err.Error())...).
			Advise(judgeLog(err.Error()).Next)
	} else if t.source.Allocation != nil {
		expected = t.source.Allocation.Nodes
	}
	workers, err := t.Session.Client.Workers(ctx)
	if err != nil {
		return report.Fail("the server does not answer: %v", err)
	}
	if len(workers) < expected {
		log := t.Session.Dir.LogTail()
		return report.Fail("only %d of %d joined", len(workers), expected).With(report.Quote(log)...).
			Advise(judgeLog(log).Next)
	}
	t.Workers = workers
	var hosts []string
	for _, w := range workers {
		hosts = append(hosts, w.Host)
	}
	slices.Sort(hosts)
	return report.Pass("%s joined: %s", task.Plural(len(workers), "worker"), report.List(slices.Compact(hosts)))
}

// explainAbsence says why a block that has started lacks workers.
func (t *Testbed) explainAbsence(blocks []api.Block) report.Finding {
	var block api.Block
	if i := slices.IndexFunc(blocks, func(b api.Block) bool { return givenUp(b) || b.Workers < b.Nodes }); i >= 0 {
		block = blocks[i]
	}
	how, tail, _ := strings.Cut(block.Reason, LogFollows)
	log := cmp.Or(t.blockLog(), strings.ReplaceAll(tail, " | ", "\n"))
	finding := judgeLog(log)
	switch inSetup := strings.Contains(log, setupBegins) && !strings.Contains(log, setupEnds); {
	case inSetup && givenUp(block):
		finding = report.Fail("it ended the block").Under("setup").
			Advise("correct the pool's setup; it must not exit or exec")
	case inSetup:
		finding = report.Fail("it is still running after %s", report.Duration(t.wait)).Under("setup").
			Advise("look for a command that waits for input or for the network; if it is only slow, raise --wait")
	case finding.Summary == "" && givenUp(block):
		finding.Summary = how
	case finding.Summary == "":
		finding.Summary = task.Plural(block.Workers, "worker") + " joined in time, of " +
			task.Plural(block.Nodes, "node")
	}
	return finding.With(report.Quote(strings.NewReplacer(setupBegins, "", setupEnds, "").Replace(log))...)
}

// judgeLog reads the log of workers that did not join, which is the only evidence that they leave.
// The finding has no summary if the log names no known cause.
func judgeLog(log string) report.Finding {
	switch {
	case strings.Contains(log, "cannot reach the server"):
		return report.Fail("a node cannot reach the server").Under("addresses").
			Advise("name an interface that the nodes reach, with --interface or the site file's interface; " +
				"if they reach none, run sortie inside a job")
	case strings.Contains(log, "cannot read the cluster's directory"):
		return report.Fail("a node does not see the cluster's directory").Under("directories").
			Advise("name one on a shared file system with --dir")
	case log == "":
		return report.Fail("").Advise("there is no log: check that the nodes can write to the cluster's " +
			"directory (--dir), and that the pool's setup ends")
	default:
		return report.Fail("").
			Advise("correct what the log names; the pool's setup, launcher and binary decide how workers start")
	}
}

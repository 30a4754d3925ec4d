package core_test

import (
	"slices"
	"testing"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/explain"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/codec"
)

// gap is consecutive records of a cluster's journal.
type gap struct{ from, to int }

func (c *cluster) during(events func()) gap {
	from := len(c.journal)
	events()
	c.settle()
	return gap{from, len(c.journal)}
}

// salvage starts a server from the journal without the records of a gap.
func (c *cluster) salvage(lost gap) *core.Losses {
	return c.salvagePieces(
		core.Piece{Commit: codec.Encode(c.journal[:lost.from])},
		core.Piece{Lost: len(codec.Encode(c.journal[lost.from:lost.to]))},
		core.Piece{Commit: codec.Encode(c.journal[lost.to:])})
}

func (c *cluster) salvagePieces(pieces ...core.Piece) *core.Losses {
	c.t.Helper()
	remains := core.Remains{Epoch: c.epoch, Snapshot: core.New(explain.Describe).Snapshot(), Pieces: pieces, Now: c.now}
	state, losses, err := core.Salvage(remains, explain.Describe)
	c.must(err)
	c.State, c.transcript = core.New(explain.Describe), nil
	c.must(c.Restore(state.Snapshot()))
	for _, w := range c.workers {
		w.id = 0
	}
	c.epoch++
	c.Advance(c.now)
	c.Begin(c.epoch, false, c)
	return losses
}

func TestSalvageKeepsTheIDsOfJobsAfterALostOne(t *testing.T) {
	c := newCluster(t, 4)
	lost := c.during(func() { c.submit(array(1, cores(1))) })
	c.submit(array(1, cores(1)))
	c.submit(after(array(1, cores(1)), 1))
	c.finish(1, 0, task.Exited)
	c.finish(2, 0, task.Succeeded)
	losses := c.salvage(lost)
	c.expectStates(2, "done")
	c.expectStates(3, "canceled")
	if !slices.Equal(losses.Gone, []task.JobID{1}) || losses.MoreJobs || c.submit(array(1, cores(1))) != 4 {
		t.Fatalf("the losses are %+v", losses)
	}
}

func TestSalvageGuessesNoIDThatWasNotRecorded(t *testing.T) {
	c := newCluster(t, 4)
	lost := c.during(func() { c.submit(array(1, cores(1))) })
	c.submit(array(1, cores(1)))
	c.finish(1, 0, task.Succeeded)
	for i := range c.journal {
		c.journal[i].Given = 0 // as in format 1
	}
	losses := c.salvage(lost)
	if len(c.View.Jobs()) > 0 || len(losses.Unnumbered) != 1 || c.submit(array(1, cores(1))) <= 2 {
		t.Fatalf("%d jobs, and the losses are %+v", len(c.View.Jobs()), losses)
	}
}

func TestSalvageNeverCallsAJobDoneThatLostASubmission(t *testing.T) {
	c := newCluster(t, 4)
	first := array(1, cores(1))
	first.Open = true
	c.submit(first)
	second := &task.Submission{Client: first.Client, Seq: 1, Batches: first.Batches, Open: true}
	lost := c.during(func() { c.submit(second) })
	c.submit(&task.Submission{Client: first.Client, Seq: 2, Batches: first.Batches})
	c.finish(1, 0, task.Succeeded)
	c.finish(1, 1, task.Succeeded)
	c.salvage(lost)
	c.expectStates(1, "done")
	if state := c.Status.Job(1).State; state != task.Canceled {
		t.Fatalf("the job is %s", state)
	}
}

func TestSalvageKeepsTheValuesOfALostCorrection(t *testing.T) {
	c := newCluster(t, 1)
	sub := array(1, cores(1))
	sub.Steps[0].Source, sub.Batches[0].Range, sub.Batches[0].Values = task.Lines, nil, []string{"wrong"}
	c.submit(sub)
	c.finish(1, 0, task.Exited)
	lost := c.during(func() {
		_, err := c.Jobs.Retry(1, api.Retry{Failed: true, Corrections: []task.Correction{{Values: []string{"right"}}}})
		c.must(err)
	})
	lost.to = lost.from + 1 // the start that follows is kept
	c.finish(1, 0, task.Succeeded)
	c.salvage(lost)
	c.expectStates(1, "done")
	if values := c.Status.Task(id(1, 0)).Item.Values; values[0] != "right" {
		t.Fatalf("it is done with %q", values)
	}
}

func TestSalvageRunsAgainWhatWasMadeFromALostResult(t *testing.T) {
	c := newCluster(t, 1)
	c.submit(then(array(1, cores(1)), task.Step{After: []int{0}}, 1, cores(1)))
	lost := c.during(func() { c.finish(1, 0, task.Succeeded) })
	lost.to = lost.from + 1
	c.finish(1, 1, task.Succeeded)
	c.salvage(lost)
	c.rejoin("a")
	c.expectStates(1, "running waiting")
}

func TestSalvageLetsRunningTasksGoOnAndRepeatsNoneThatRunsOnce(t *testing.T) {
	c := newCluster(t, 2)
	once := array(1, cores(1))
	once.Steps[0].LostRetries = 0
	c.submit(once)
	c.submit(array(1, cores(1)))
	losses := c.salvage(c.during(func() { c.finish(1, 0, task.Succeeded) }))
	c.rejoin("a")
	c.finish(2, 0, task.Succeeded)
	c.expectStates(1, "canceled")
	c.expectStates(2, "done")
	if len(c.transcript) > 0 || losses.Jobs[0].Canceled != 1 {
		t.Fatalf("%q, and the losses are %+v", c.transcript, losses)
	}
}

func TestARetryAfterASalvageRepeatsNoDependentThatRunsOnce(t *testing.T) {
	c := newCluster(t, 1)
	c.submit(array(1, cores(1)))
	once := after(array(1, cores(1)), 1)
	once.Steps[0].LostRetries = 0
	c.submit(once)
	c.finish(1, 0, task.Exited)
	retry := func() {
		_, err := c.Jobs.Retry(1, api.Retry{Failed: true})
		c.must(err)
		c.settle()
		c.finish(1, 0, task.Succeeded)
	}
	lost := c.during(retry)
	lost.to-- // the dependent's start is kept
	c.finish(2, 0, task.Succeeded)
	c.salvage(lost)
	c.rejoin("a")
	retry()
	c.expectStates(1, "done")
	c.expectStates(2, "canceled")
}

func TestSalvageLeavesOutWhatCannotBeDecodedOrApplied(t *testing.T) {
	c := newCluster(t, 1)
	c.submit(array(1, cores(1)))
	end := c.during(func() { c.finish(1, 0, task.Succeeded) })
	losses := c.salvagePieces(
		core.Piece{Commit: codec.Encode(c.journal[:end.from])},
		core.Piece{Commit: codec.Encode([]core.Record{{Forgotten: 9}})},
		core.Piece{Commit: []byte("nonsense")},
		core.Piece{Commit: codec.Encode(c.journal[end.from:])})
	c.expectStates(1, "done")
	if len(losses.Gaps) == 0 {
		t.Fatal("no gap is reported")
	}
}

package storage

import (
	"errors"
	"io"
	"log"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/explain"
	"github.com/sortie-hpc/sortie/internal/server/commit"
	"github.com/sortie-hpc/sortie/internal/server/health"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/store/intent"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// epoch is one server's time in a directory.
type epoch struct {
	*Files
	state *core.State
}

func begin(t *testing.T, dir clusterdir.Dir) epoch {
	t.Helper()
	e := epoch{New(dir, false, log.New(io.Discard, "", 0)), core.New(explain.Describe)}
	must(t, e.TakeClaim(t.Context(), wire.Reach{}, false))
	must(t, e.Recover(e.state, nil))
	e.state.Begin(e.Claim.Access.Epoch, false, nil)
	return e
}

func (e epoch) restart(t *testing.T) epoch {
	t.Helper()
	e.Close(nil, true, false)
	return begin(t, e.Dir)
}

func (e epoch) submit(t *testing.T, client string) task.JobID {
	t.Helper()
	id, err := e.state.Jobs.Submit(&task.Submission{
		Client: client, Job: &task.Job{}, Steps: []task.Step{{Source: task.Array, Argv: []string{"work"}}},
		Batches: []task.Batch{{Range: task.Range{{Step: 1, Count: 2}}, Needs: []task.Needs{{CPUs: 1}}}},
	})
	must(t, err)
	return id
}

func (e epoch) batch() *commit.Batch {
	effects := e.state.Effects()
	b := &commit.Batch{Mark: effects.Mark}
	for i := range effects.Records {
		b.Records.Add(&effects.Records[i])
	}
	return b
}

func (e epoch) commit(t *testing.T, b *commit.Batch) {
	t.Helper()
	_, err := e.Commit(b)
	must(t, err)
}

func TestTheNextServerHasWhatWasCommittedOnceAndNothingElse(t *testing.T) {
	e := begin(t, clusterdir.Dir(t.TempDir()))
	e.submit(t, "committed")
	output, b := e.AppendOutput(1, []byte("hello")), e.batch()
	e.commit(t, b)
	e.commit(t, b) // as after a failure that came when the journal had the records already
	e.submit(t, "lost")
	if text, err := e.History.Read(output); string(text) != "hello" || e.Backlog() != 0 {
		t.Errorf("the output is %q, %v, and %d bytes are not written", text, err, e.Backlog())
	}
	e = e.restart(t)
	defer e.Close(nil, true, false)
	if len(e.state.Status.Jobs()) != 1 || e.state.View.Size(1) != 2 {
		t.Errorf("there are %d jobs, and the first has %d tasks", len(e.state.Status.Jobs()), e.state.View.Size(1))
	}
}

func TestNothingIsWrittenOrDeletedInADirectoryThatAnotherServerHas(t *testing.T) {
	old := begin(t, clusterdir.Dir(t.TempDir()))
	e := old.restart(t)
	defer e.Close(nil, true, false)
	_, err := old.Commit(old.batch())
	if !errors.Is(err, clusterdir.ErrSuperseded) {
		t.Errorf("the commit gave %v", err)
	}
	if err := old.Remove([]task.JobID{1}, nil); !errors.Is(err, clusterdir.ErrSuperseded) {
		t.Errorf("the removal gave %v", err)
	}
	if old.Intents.Keep(intent.Intent{Job: 1}, 1) {
		t.Error("an intent counts as safe")
	}
}

func TestIntentsAreCarriedOutByTheNextServerAndThenErased(t *testing.T) {
	e := begin(t, clusterdir.Dir(t.TempDir()))
	canceled, forgotten, other := e.submit(t, "a"), e.submit(t, "b"), e.submit(t, "c")
	e.commit(t, e.batch())
	for _, request := range []intent.Intent{
		{Job: canceled, Client: "a", Cancel: api.Cancel{Tasks: []task.Ordinal{1, 99}}},
		{Job: forgotten, Client: "b", Forget: true},
		{Job: other, Client: "a job that had this id before a crash"},
	} {
		if !e.Intents.Keep(request, e.state.Mark()+1) {
			t.Fatalf("%+v was not kept", request)
		}
	}

	e = e.restart(t)
	e.Intents.CancelLeft(e.state)
	if e.Intents.ForgetLeft(e.state, func(task.JobID) error { return errors.New("its tasks still run") }) {
		t.Fatal("a forget that failed counts as done")
	}
	if !e.Intents.ForgetLeft(e.state, e.state.Jobs.Forget) || e.state.View.ClientOf(forgotten) != "" {
		t.Fatal("the job was not forgotten")
	}
	a, c := e.state.Status.Job(canceled).Counts, e.state.Status.Job(other).Counts
	if a.Canceled != 1 || c.Canceled != 0 {
		t.Errorf("the jobs have %+v and %+v", a, c)
	}
	e.Intents.Adopt(e.state.Mark())
	e.commit(t, e.batch())

	e = e.restart(t)
	defer e.Close(nil, true, false)
	if len(e.Intents.left) != 0 {
		t.Errorf("%+v are left", e.Intents.left)
	}
}

func TestAJournalThatWasPurgedIsCompactedAnew(t *testing.T) {
	e := begin(t, clusterdir.Dir(t.TempDir()))
	defer e.Close(nil, true, false)
	if e.TendJournal(true, true) || !e.reserve.Whole() {
		t.Error("a short journal is to be compacted, or no space was reserved")
	}
	must(t, os.RemoveAll(e.Dir.Journal()))
	if !e.TendJournal(true, false) {
		t.Error("the loss of the journal is not noticed")
	}
}

func TestOnlyAValueThatNoForgetCouldMakeSpaceForIsRefused(t *testing.T) {
	e := begin(t, clusterdir.Dir(t.TempDir()))
	defer e.Close(nil, true, false)
	for _, c := range []struct {
		size, written int64
		failure       error
		refused       bool
	}{
		{size: 1 << 60, refused: true},
		{size: 1 << 20, failure: syscall.EFBIG, refused: true},
		{size: 1 << 20, failure: syscall.ENOSPC},
		{size: 2 * ampleSpace, written: 1 << 20, failure: syscall.EDQUOT},
		{size: 2 * ampleSpace, written: ampleSpace, failure: syscall.EDQUOT, refused: true},
	} {
		if err := e.CheckFits(c.size, c.written, c.failure); errors.Is(err, ErrNeverFits) != c.refused {
			t.Errorf("%+v gave %v", c, err)
		}
	}
	small, huge := health.Probe{Bytes: 1 << 10}, health.Probe{Bytes: 1 << 60}
	e.Probe(&small)
	e.Probe(&huge)
	if !small.Passed || huge.Passed || huge.Wrote {
		t.Errorf("the probes gave %+v and %+v", small, huge)
	}
}

func TestAHungReadHoldsUpOneViewAndOneGoroutine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var cached Cached[string]
		thawed := make(chan struct{})
		hang := func() string {
			<-thawed
			return "late"
		}
		cached.Get(func() string { return "first" })
		began := time.Now()
		a, b := cached.Get(hang), cached.Get(hang)
		if a != "first" || b != "first" || time.Since(began) != viewTimeout {
			t.Errorf("got %q and %q after %s", a, b, time.Since(began))
		}
		close(thawed)
		synctest.Wait()
		if got := cached.Get(func() string { return "fresh" }); got != "fresh" {
			t.Errorf("after the thaw, got %q", got)
		}
	})
}

package core_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/core/conditions"
	"github.com/sortie-hpc/sortie/internal/core/values"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/task"
)

// newChain runs call 0, which has a large argument, and call 1, which takes its value. Both values are large and on
// the worker a. The script has only the future of call 1.
func newChain(t *testing.T) *holderScript {
	s := newHolderScript(newCluster(t, 1), nil)
	s.call(passes("table"), takes(0))
	s.holds("a", table, megabyte, false)
	s.release(api.Release{Futures: []task.Ordinal{0}, Blobs: []string{"table"}})
	s.give(0, megabyte, "first")
	s.give(1, megabyte, "second")
	s.join("b", 1)
	s.expect("1.0 starts on a", "1.1 starts on a")
	s.expectOrders("a drops v0")
	return s
}

func TestArgumentsStayUntilNoValueCanBeMadeFromThemAgain(t *testing.T) {
	s := newChain(t)
	s.expectDeleted()
	s.drop(1)
	s.expectOrders("a drops table", "a drops v1")
	s.expectDeleted("table")

	s = newChain(t)
	s.stored("a", 1)
	s.expectDeleted("table")
	s.drop(1)
	s.expectDeleted("v1")
	s.expect()
}

func TestALostValueIsMadeAgainFromItsLineage(t *testing.T) {
	s := newChain(t)
	s.lose("a")
	s.expect() // nobody has asked for it
	s.call(takes(1))
	s.settleValues()
	// The reader may be sent before the directory has been searched.
	if _, w := s.running(2); w.Host == "b" {
		s.wants("b", s.names[1], "")
		s.expectOrders("b misses v1")
		s.finish(1, 2, task.InputLost)
		s.settleValues()
	}
	s.expect("1.2 starts on b", "1.0 starts on b")
	if at := s.locate(1); at.Waiting != values.BeingRemade {
		t.Errorf("the value is at %+v", at)
	}
	s.give(0, megabyte, "first")
	s.give(1, megabyte, "second")
	s.give(2, 0, "sum")
	s.expect("1.1 starts on b", "1.2 starts on b")
	s.expectStates(1, "done done done")
	s.expectHolders(1, "b")
}

// remakeChain loses the values of a [newChain], and has both calls give values with some checksums.
func (s *holderScript) remakeChain(first, second string) {
	s.lose("a")
	s.locate(1)
	s.give(0, megabyte, first)
	s.give(1, megabyte, second)
	s.expect("1.0 starts on b", "1.1 starts on b")
}

func TestAValueThatNobodyHasReadMayComeOutDifferently(t *testing.T) {
	s := newChain(t)
	s.remakeChain("other", "another")
	s.expectHolders(1, "b")
}

func TestAValueThatHasBeenReadNeverChanges(t *testing.T) {
	s := newChain(t)
	s.expectHolders(1, "a")
	s.remakeChain("other", "second")
	s.expectHolders(1, "b")

	s = newChain(t)
	s.expectHolders(1, "a")
	s.remakeChain("other", "another")
	s.call(takes(1))
	s.expect()
	s.expectStates(1, "done done failed")
	if failure := s.locate(1).Failure; !strings.Contains(failure, "did not give the same value") {
		t.Errorf("the failure is %q", failure)
	}
}

func TestWhatWasMadeFromAReplacedValueIsMadeAgainToo(t *testing.T) {
	s := newHolderScript(newCluster(t, 1), nil)
	s.call(takes(), takes(0))
	s.give(0, megabyte, "first")
	s.give(1, megabyte, "of the first")
	s.join("b", 1)
	s.holds("b", s.names[1], megabyte, false)
	s.lose("a")
	s.expectOrders("b keeps v1")
	s.locate(0)
	s.give(0, megabyte, "other")
	s.expectOrders("b drops v1")
	s.locate(1)
	s.expect("1.0 starts on a", "1.1 starts on a", "1.0 starts on b", "1.1 starts on b")
}

func TestAValueIsMadeAgainOnlyWithinLostRetries(t *testing.T) {
	s := newHolderScript(newCluster(t), func(_ *task.Job, step *task.Step) { step.LostRetries = 1 })
	s.call(takes())
	for _, host := range []string{"a", "b"} {
		s.join(host, 1)
		s.give(0, megabyte, "x")
		s.lose(host)
		s.locate(0)
	}
	s.join("c", 1)
	s.expect("1.0 starts on a", "1.0 starts on b")
	s.expectStates(1, "failed")
}

func TestAKilledServerLosesNoValue(t *testing.T) {
	s := newChain(t)
	s.restart(len(s.journal))
	s.rejoin("b")
	if at := s.locate(1); at.Waiting == "" {
		t.Errorf("before its worker is back, the value is at %+v", at)
	}
	id, err := s.Workers.Join(&protocol.Hello{Identity: s.worker("a").Identity})
	s.must(err)
	s.worker("a").id = id
	held := []protocol.Copy{{ValueID: s.names[0], Kept: true}, {ValueID: s.names[1], Size: megabyte, Kept: true}}
	s.tell("a", protocol.ValueNews{Held: held})
	s.expectOrders("a drops v0")
	s.expectHolders(1, "a")
	s.expect()
}

func TestAValueOutlivesItsCanceledJobUntilItsClientHasGone(t *testing.T) {
	s := newChain(t)
	s.must(s.Jobs.Cancel(1, api.Cancel{}))
	s.wait(2 * core.ClientGrace)
	s.Jobs.Attend(1, -1)
	s.wait(core.ClientGrace / 2)
	s.expectHolders(1, "a")
	if s.View.Disposable(1) {
		t.Error("the job's blobs may be deleted, although its client may come back")
	}
	s.wait(core.ClientGrace)
	s.expectOrders("a drops table", "a drops v1")
	if !s.View.Disposable(1) {
		t.Error("the job's blobs stay")
	}
	s.expect()
}

func TestWhatIsCostlyToMakeAgainIsStored(t *testing.T) {
	s := newHolderScript(newCluster(t, 1), nil)
	s.call(takes(), takes(0), takes(1))
	s.drop(0, 1)
	for o := range task.Ordinal(3) {
		s.wait(40 * time.Second)
		s.give(o, megabyte, "x")
	}
	s.expectOrders("a stores v1", "a drops v0")
	s.stored("a", 1)
	s.expectOrders("a drops v1")
	s.expectDeleted()
}

func TestALongChainIsStoredNowAndThen(t *testing.T) {
	s := newHolderScript(newCluster(t, 1), nil)
	s.call(takes())
	for o := range task.Ordinal(1100) {
		s.call(takes(o))
		s.drop(o)
		s.give(o, megabyte, "x")
	}
	s.orders = slices.DeleteFunc(s.orders, func(order string) bool { return strings.Contains(order, "drops") })
	s.expectOrders("a stores v500", "a stores v1001")
}

func TestANamedExecutorsValuesAreStoredAndStay(t *testing.T) {
	s := newHolderScript(newCluster(t, 1), func(job *task.Job, _ *task.Step) { job.Name = "search" })
	s.call(passes("table"), passes("other"))
	s.give(0, megabyte, "x")
	s.expectOrders("a stores v0")
	s.tell("a", protocol.ValueNews{Unstored: []protocol.ValueID{s.names[0]}})
	s.wait(10 * time.Second)
	s.expectOrders("a stores v0")
	s.stored("a", 0)
	s.finish(1, 1, task.Raised)
	s.release(api.Release{All: true})
	s.expectDeleted("table") // the other stays for a retry
}

// newReductions runs calls that each make a small result, which is still held, of a large argument of their own.
func newReductions(t *testing.T, count task.Ordinal) *holderScript {
	s := newHolderScript(newCluster(t, 1), nil)
	for o := range count {
		name := fmt.Sprint("part", o)
		s.call(passes(name))
		s.release(api.Release{Blobs: []string{name}})
		s.holds("a", protocol.ValueID{Job: 1, Name: name}, 200*megabyte, false)
		s.give(o, megabyte, "x")
	}
	s.wait(2 * time.Second)
	return s
}

func TestResultsAreStoredIfThatFreesMuchMoreThanItTakes(t *testing.T) {
	newReductions(t, 1).expectOrders()
	newReductions(t, 2).expectOrders("a stores v0", "a stores v1")
}

func TestAFullDiskKeepsNoArgumentsOfCallsThatAreDone(t *testing.T) {
	s := newReductions(t, 1)
	s.SetStorage(conditions.Storage{Holding: true})
	s.wait(2 * time.Second)
	s.expectOrders("a drops part0")
	s.expectDeleted("part0")
	s.expectHolders(0, "a")

	s.lose("a")
	s.call(takes(0))
	s.settleValues()
	s.expectStates(1, "done failed")
	if failure := s.locate(0).Failure; !strings.Contains(failure, "was full") {
		t.Errorf("the failure is %q", failure)
	}
}

// newHolderBlock has a block make a value, and returns the host of that block.
func newHolderBlock(t *testing.T, change func(*site.Pool)) (*siteCluster, *holderScript, string) {
	y := newSiteCluster(t, pool("p", change))
	s := newHolderScript(y.cluster, nil)
	s.call(takes())
	y.run(5 * time.Second)
	_, w := s.running(0)
	s.give(0, megabyte, "x")
	return y, s, w.Host
}

func TestAnIdleBlockGoesOnceItsValuesAreStored(t *testing.T) {
	y, s, host := newHolderBlock(t, nil)
	y.run(20 * time.Second)
	s.expectOrders(host + " stores v0")
	if slices.Contains(y.calls, "-1") {
		t.Fatal("the block was released with the only copy")
	}
	s.stored(host, 0)
	y.run(2 * time.Second)
	if !slices.Contains(y.calls, "-1") {
		t.Fatal("the block stays")
	}
	s.expectHolders(0)
}

func TestAValueThatCannotBeMovedDoesNotKeepABlock(t *testing.T) {
	y, _, _ := newHolderBlock(t, nil)
	y.run(45 * time.Second)
	if !slices.Contains(y.calls, "-1") {
		t.Fatal("the block stays")
	}
}

func TestAValueMovesToAnotherWorkerBeforeAWalltime(t *testing.T) {
	y, s, host := newHolderBlock(t, func(p *site.Pool) { p.Walltime, p.Idle = 5*time.Minute, time.Hour })
	s.join("z", 1)
	y.run(4 * time.Minute)
	s.expectOrders()
	y.run(30 * time.Second)
	s.expectOrders("z fetches and keeps v0 from " + host + " or the relay")
	s.holds("z", s.names[0], megabyte, true)
	s.expectOrders(host + " drops v0")
	y.run(time.Minute)
	s.expectHolders(0, "z")
}

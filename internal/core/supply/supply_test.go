package supply_test

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/cause"
	"github.com/sortie-hpc/sortie/internal/core/conditions"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/core/supply"
	"github.com/sortie-hpc/sortie/internal/core/supply/scaling"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/site/sitetest"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/codec"
)

var wholeNode = task.Needs{CPUs: 4}

// cluster stands in for the task machine. The test says how many tasks wait, and whether the workers are busy.
type cluster struct {
	t       *testing.T
	supply  *supply.Supply
	server  conditions.Server
	journal []supply.Change

	waiting   int
	busy      bool
	workers   map[supply.BlockID]int
	dismissed []supply.BlockID
}

// newCluster has a pool p of up to 2 blocks, each of one node for an hour.
func newCluster(t *testing.T, budget float64) *cluster {
	c := &cluster{t: t, workers: map[supply.BlockID]int{}}
	c.server = conditions.Server{Now: task.Instant(time.Hour), Live: true, Epoch: 1}
	c.supply = supply.New(&c.server, c)
	c.supply.SetSite(&site.Site{BudgetNodeHours: budget, Pools: []site.Pool{{
		Name: "p", Provider: sitetest.Slurm, Nodes: 1, CPUs: 4, MaxBlocks: 2, Walltime: time.Hour, Idle: time.Minute,
	}}}, "tag")
	return c
}

func (c *cluster) Record(change supply.Change) {
	c.server.Recorded++
	c.journal = append(c.journal, change)
	c.supply.Apply(change)
}

func (c *cluster) Demand() ([]scaling.Demand, bool) {
	return []scaling.Demand{{Needs: wholeNode, Count: c.waiting, Pools: []string{"p"}}}, true
}

func (c *cluster) FreeResources() map[string]int          { return nil }
func (c *cluster) Unfinished(supply.BlockID) []task.Needs { return nil }
func (c *cluster) Obstacle(*supply.Block) string          { return "" }
func (c *cluster) Workers(id supply.BlockID) int          { return c.workers[id] }
func (c *cluster) Connected(id supply.BlockID) int        { return c.workers[id] }
func (c *cluster) Busy(supply.BlockID) bool               { return c.busy }
func (c *cluster) Evacuate(supply.BlockID) bool           { return true }
func (c *cluster) Dismiss(id supply.BlockID)              { c.dismissed = append(c.dismissed, id) }
func (c *cluster) Remove(id supply.BlockID, _ string)     { delete(c.workers, id) }
func (c *cluster) NotePaid(*supply.Block)                 {}

// scaleAfter lets some time pass, and then makes a plan and carries it out.
func (c *cluster) scaleAfter(passed time.Duration) {
	c.server.Now = c.server.Now.Add(passed)
	outlook, _ := c.supply.Outlook()
	c.supply.Scale(scaling.Decide(outlook))
}

func (c *cluster) join(id supply.BlockID) {
	c.t.Helper()
	identity := &protocol.Identity{Tag: c.supply.Blocks.Get(id).Tag, Size: placement.Size{CPUs: 4}}
	if _, err := c.supply.Admit(identity); err != nil || identity.Size.Pool != "p" {
		c.t.Fatalf("the worker is in pool %q: %v", identity.Size.Pool, err)
	}
	c.workers[id]++
}

// expect checks the state of each block, and that a replay of the journal gives the same supply.
func (c *cluster) expect(want ...supply.BlockState) {
	c.t.Helper()
	var got []supply.BlockState
	for _, b := range c.supply.View.Blocks() {
		got = append(got, b.State)
	}
	if !slices.Equal(got, want) {
		c.t.Fatalf("the blocks are %v, want %v", got, want)
	}
	replayed := supply.New(&conditions.Server{}, nil)
	for _, change := range c.journal {
		replayed.Apply(change)
	}
	if !bytes.Equal(codec.Encode(replayed.Kept()), codec.Encode(c.supply.Kept())) {
		c.t.Fatal("the replay differs from the live supply")
	}
}

func (c *cluster) prospect() (cause.Cause, supply.Prospect) {
	return c.supply.View.Prospect(wholeNode, new(c.supply.Pools.Suppliers(wholeNode)))
}

func TestABlockIsOfferedToItsProviderOnlyOnceItIsCommitted(t *testing.T) {
	c := newCluster(t, 0)
	c.waiting = 5
	c.scaleAfter(0)
	c.expect(supply.Requested, supply.Requested)
	if active := c.supply.ActiveBlocks(); active != nil {
		t.Fatalf("before the commit: %v", active)
	}
	c.server.Committed = c.server.Recorded
	if active := c.supply.ActiveBlocks(); len(active) != 2 || active[1].Tag != "tag2" {
		t.Fatalf("after the commit: %v", active)
	}
}

func TestABlockIsReleasedAfterItsIdleTimeAndPaidForUntilItsEnd(t *testing.T) {
	c := newCluster(t, 0)
	c.waiting = 1
	c.scaleAfter(0)
	c.supply.BlockSeen(1, supply.BlockStatus{SchedulerID: "17"})
	c.expect(supply.Queued)
	c.join(1)
	c.waiting, c.busy = 0, true
	c.scaleAfter(28 * time.Minute)
	c.busy = false
	c.scaleAfter(59 * time.Second)
	c.expect(supply.Running)
	c.scaleAfter(61 * time.Second)
	c.expect(supply.Releasing)
	c.supply.BlockEnded(1, supply.BlockEnd{How: "CANCELLED"})
	c.expect(supply.Ended)
	if paid := c.supply.View.Usage(nil).Pools[0].Paid; paid != 0.5 || !slices.Equal(c.dismissed, []supply.BlockID{1}) {
		t.Errorf("%g node-hours were paid, and the workers of %v were dismissed", paid, c.dismissed)
	}
	if _, err := c.supply.Admit(&protocol.Identity{Tag: "tag1"}); err == nil {
		t.Error("a worker joined a block that had ended")
	}
}

func TestAPoolPausesAfterThreeFailuresUntilItIsResumed(t *testing.T) {
	c := newCluster(t, 0)
	c.waiting = 1
	for id := range supply.BlockID(3) {
		c.scaleAfter(time.Minute)
		c.supply.BlockRefused(id+1, "Invalid account", false)
	}
	c.scaleAfter(time.Hour)
	c.expect(supply.Failed, supply.Failed, supply.Failed)
	why, prospect := c.prospect()
	paused := cause.PoolPaused{Pool: "p", Reason: "Invalid account"}
	if prospect != supply.Stopped || why.(cause.Several)[0] != paused {
		t.Fatalf("the prospect is %v, for %+v", prospect, why)
	}
	if err := c.supply.Resume("p"); err != nil {
		t.Fatal(err)
	}
	c.scaleAfter(0)
	c.expect(supply.Failed, supply.Failed, supply.Failed, supply.Requested)
}

func TestATemporaryRefusalOnlyDelaysThePool(t *testing.T) {
	c := newCluster(t, 0)
	c.waiting = 1
	c.scaleAfter(0)
	c.supply.BlockRefused(1, "MaxSubmit", true)
	c.scaleAfter(time.Second / 2)
	c.expect(supply.Ended)
	if why, _ := c.prospect(); why != (cause.PoolRetrying{Pool: "p", Reason: "MaxSubmit"}) {
		t.Fatalf("the cause is %+v", why)
	}
	c.scaleAfter(time.Second)
	c.expect(supply.Ended, supply.Requested)
}

func TestTheBudgetHoldsAWholeWalltimeAndRefundsTheRest(t *testing.T) {
	c := newCluster(t, 1.5)
	c.waiting = 2
	c.scaleAfter(0)
	c.expect(supply.Requested)
	c.join(1)
	if why, _ := c.prospect(); why != (cause.BudgetHeld{Pool: "p"}) {
		t.Fatalf("the cause is %+v", why)
	}
	c.supply.BlockEnded(1, supply.BlockEnd{How: "COMPLETED", Ran: 15 * time.Minute})
	c.scaleAfter(time.Minute)
	c.expect(supply.Ended, supply.Requested)
	if left := *c.supply.View.Usage(nil).BudgetLeft; left != 0.25 {
		t.Errorf("%g node-hours are left", left)
	}
}

func TestNoBlockIsRequestedWhileTheServerCannotUseOne(t *testing.T) {
	for name, change := range map[string]func(*conditions.Server){
		"draining":     func(s *conditions.Server) { s.Draining = true },
		"restarted":    func(s *conditions.Server) { s.Awaited = 1 },
		"disk full":    func(s *conditions.Server) { s.Storage.Holding = true },
		"disk stalled": func(s *conditions.Server) { s.Storage.Stalled = true },
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, 0)
			c.waiting = 1
			change(&c.server)
			c.scaleAfter(0)
			c.expect()
		})
	}
}

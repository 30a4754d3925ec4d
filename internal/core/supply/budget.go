package supply

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/sorted"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/task"
)

// chargeAhead is how far ahead a block with no walltime is charged, so that there is time to release the block.
const chargeAhead = 30 * time.Second

func hours(nodeSeconds float64) float64 { return nodeSeconds / time.Hour.Seconds() }

// price is the node-seconds that the budget must have left for a new block of a pool.
func price(p *site.Pool) float64 { return cmp.Or(p.Walltime, chargeAhead).Seconds() * float64(p.Nodes) }

// cost is the node-seconds of a block that has run for some time.
func (b *Block) cost(ran time.Duration) float64 {
	return min(ran, cmp.Or(b.Pool.Walltime, ran)).Seconds() * float64(b.Pool.Nodes)
}

// PaidBy is the node-seconds that a block has cost up to some time.
func (b *Block) PaidBy(now task.Instant) float64 {
	if b.State.Over() || b.Started == 0 {
		return b.Paid
	}
	return b.cost(now.Since(b.Started))
}

// charge is the part of the budget that a live block holds. What the block does not use is refunded at its end.
func (b *Block) charge(now task.Instant) float64 {
	if b.Pool.Walltime == 0 {
		return b.PaidBy(now) + price(b.Pool)
	}
	return price(b.Pool)
}

// budgetLeft is in node-seconds.
func (t *Blocks) budgetLeft() float64 {
	if t.budget == 0 {
		return math.Inf(1)
	}
	left := t.budget * time.Hour.Seconds()
	for _, paid := range sorted.Values(t.paid) {
		left -= paid
	}
	for _, b := range t.live() {
		left -= b.charge(t.server.KnownUntil())
	}
	return left
}

// keepBudget releases the blocks that would overrun the budget. Blocks that have not started go first, and then the
// blocks that have no walltime to end them.
func (t *Blocks) keepBudget() {
	excess := -t.budgetLeft()
	live := t.live()
	for _, b := range live {
		if b.State == Releasing && b.Started == 0 {
			excess -= price(b.Pool)
		}
	}
	for _, b := range slices.Backward(live) {
		if b.State != Releasing && b.Started == 0 && excess > 0 {
			excess -= price(b.Pool)
			t.release(b, budgetSpent)
		}
	}
	for _, b := range live {
		if b.Pool.Walltime == 0 && excess > 0 {
			t.release(b, budgetSpent)
		}
	}
}

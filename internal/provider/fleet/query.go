package fleet

import (
	"context"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/supply"
	"github.com/sortie-hpc/sortie/internal/provider"
)

// query asks the scheduler about blocks, and tells the core. If the scheduler does not answer, no block is given up.
func (a *agent) query(ctx context.Context, active []supply.ActiveBlock) {
	blocks := a.forProvider(active...)
	ctx, cancel := provider.WithTimeout(ctx, blocks...)
	defer cancel()
	began := time.Now()
	statuses, err := a.provider.Query(ctx, a.Prefix, blocks)
	if err != nil {
		a.Log.Print("cannot ask about blocks: ", err)
		a.tell(func(s *supply.Supply) {
			for _, b := range active {
				s.BlockUnheard(b.ID, "the scheduler does not answer: "+oneLine(err.Error()))
			}
		})
		return
	}
	var news []func(*supply.Supply)
	for i, b := range active {
		status, known := a.statusOf(&b, statuses, began)
		switch {
		case !known:
		case b.Overdue && status.Phase == provider.Running:
			log := oneLine(a.provider.Log(ctx, blocks[i]))
			news = append(news, func(s *supply.Supply) { s.BlockOverdue(b.ID, log) })
		case status.Phase != provider.Ended:
			news = append(news, func(s *supply.Supply) {
				s.BlockSeen(b.ID, supply.BlockStatus{
					SchedulerID: status.SchedulerID, Running: status.Phase == provider.Running,
					Ran: status.Ran, Reason: oneLine(status.Reason), Stalled: status.Stalled, Hopeless: status.Hopeless,
				})
			})
		default:
			end := supply.BlockEnd{How: oneLine(status.Reason), Ran: status.Ran, NeverRan: status.NeverRan}
			if b.Joined == 0 && b.State != supply.Releasing {
				end.Log = oneLine(a.provider.Log(ctx, blocks[i]))
			}
			a.Log.Printf("block %d of pool %s has ended: %s", b.ID, b.Pool.Name, status.Reason)
			news = append(news, func(s *supply.Supply) { s.BlockEnded(b.ID, end) })
		}
	}
	// A submission that was given up may still appear in the queue later. Such a stray job is canceled.
	var strays []*provider.Block
	a.tell(func(s *supply.Supply) {
		for _, each := range news {
			each(s)
		}
		tracked := s.ActiveBlocks()
		for _, status := range statuses {
			isSame := func(b supply.ActiveBlock) bool { return b.Tag == status.Tag }
			if status.Phase != provider.Ended && !slices.ContainsFunc(tracked, isSame) {
				strays = append(strays, &provider.Block{
					Tag: status.Tag, SchedulerID: status.SchedulerID, Pool: active[0].Pool, Dir: a.Access.Dir,
				})
			}
		}
	})
	if strays != nil {
		if err := a.provider.Cancel(ctx, strays); err != nil {
			a.Log.Print("cannot cancel stray blocks: ", err)
		}
	}
}

// statusOf picks a block's status from an answer. If the block is not in the answer, known says whether
// its absence proves that it has ended.
func (a *agent) statusOf(
	b *supply.ActiveBlock, statuses []provider.Status, asked time.Time,
) (status provider.Status, known bool) {
	if i := slices.IndexFunc(statuses, func(s provider.Status) bool { return s.Tag == b.Tag }); i >= 0 {
		return statuses[i], true
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	status = provider.Status{Phase: provider.Ended, Reason: "the scheduler no longer knows it"}
	if n := a.notes[b.ID]; b.SchedulerID == "" {
		status.Reason = "it was never queued: " + n.doubt
		return status, b.Workers == 0 && asked.Sub(n.submitted) > listingDelay
	}
	// A block whose workers still answer is alive, even if its scheduler has forgotten it.
	return status, b.Workers == 0 || b.State == supply.Releasing
}

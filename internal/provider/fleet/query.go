package fleet

import (
	"context"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/core/supply"
	"github.com/sortie-hpc/sortie/internal/provider"
)

// query asks the scheduler about blocks. When it does not answer, nothing is concluded.
func (a *agent) query(ctx context.Context, errands []supply.ActiveBlock) {
	blocks, timed, cancel := a.blocks(ctx, errands)
	defer cancel()
	began := time.Now()
	statuses, err := a.provider.Query(timed, a.Prefix, blocks)
	if err != nil {
		a.Log.Print("cannot ask about blocks: ", err)
		_ = a.Ask(func(state *core.State) {
			for _, e := range errands {
				state.Supply.BlockUnheard(e.ID, "the scheduler does not answer: "+oneLine(err.Error()))
			}
		})
		return
	}
	var news []func(*core.State)
	for i, e := range errands {
		status, known := a.statusOf(&e, statuses, began)
		switch {
		case !known:
		case e.Overdue && status.Phase == provider.Running:
			log := oneLine(a.provider.Log(timed, blocks[i]))
			news = append(news, func(state *core.State) { state.Supply.BlockOverdue(e.ID, log) })
		case status.Phase != provider.Ended:
			news = append(news, func(state *core.State) {
				state.Supply.BlockSeen(e.ID, supply.BlockStatus{
					SchedulerID: status.SchedulerID, Running: status.Phase == provider.Running,
					Ran: status.Ran, Reason: oneLine(status.Reason), Stalled: status.Stalled, Hopeless: status.Hopeless,
				})
			})
		default:
			end := supply.BlockEnd{How: oneLine(status.Reason), Ran: status.Ran, NeverRan: status.NeverRan}
			if e.Joined == 0 && e.State != supply.Releasing {
				end.Log = oneLine(a.provider.Log(timed, blocks[i]))
			}
			a.Log.Printf("block %d of pool %s has ended: %s", e.ID, e.Pool.Name, status.Reason)
			news = append(news, func(state *core.State) { state.Supply.BlockEnded(e.ID, end) })
		}
	}
	var strays []*provider.Block
	_ = a.Ask(func(state *core.State) {
		for _, tell := range news {
			tell(state)
		}
		live := state.Supply.ActiveBlocks()
		for _, status := range statuses {
			if status.Phase != provider.Ended && !slices.ContainsFunc(live, func(e supply.ActiveBlock) bool { return e.Tag == status.Tag }) {
				strays = append(strays, &provider.Block{Tag: status.Tag, SchedulerID: status.SchedulerID, Pool: errands[0].Pool, Dir: a.Access.Dir})
			}
		}
	})
	// A submission that was given up on may still turn up.
	if strays != nil {
		if err := a.provider.Cancel(timed, strays); err != nil {
			a.Log.Print("cannot cancel stray blocks: ", err)
		}
	}
}

// statusOf picks a block's status from an answer, or works out what its absence means.
func (a *agent) statusOf(e *supply.ActiveBlock, statuses []provider.Status, asked time.Time) (status provider.Status, known bool) {
	if i := slices.IndexFunc(statuses, func(s provider.Status) bool { return s.Tag == e.Tag }); i >= 0 {
		return statuses[i], true
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	status = provider.Status{Phase: provider.Ended, Reason: "the scheduler no longer knows it"}
	if n := a.notes[e.ID]; e.SchedulerID == "" {
		status.Reason = "it was never queued: " + n.doubt
		return status, e.Workers == 0 && asked.Sub(n.submitted) > doubt
	}
	return status, e.Workers == 0 || e.State == supply.Releasing // workers that answer outweigh a forgetful scheduler
}

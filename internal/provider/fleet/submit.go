package fleet

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/supply"
	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/system/disk"
)

// submitSome submits blocks one by one. It stops after a second, because the core may have changed its mind.
func (a *agent) submitSome(ctx context.Context, active []supply.ActiveBlock) {
	refusals := map[string]*provider.Refusal{} // by pool and host
	for began := time.Now(); len(active) > 0 && time.Since(began) < time.Second; active = active[1:] {
		b := active[0]
		switch earlier := refusals[b.Pool.Name+" "+b.Host]; {
		case b.State == supply.Releasing:
			a.drop(b.ID, func(s *supply.Supply) { s.BlockWithdrawn(b.ID, b.Reason) })
		case earlier != nil: // this block would be refused too, which must not count as a further failure of the pool
			a.drop(b.ID, func(s *supply.Supply) { s.BlockRefusedToo(b.ID, explainRefusal(earlier), earlier.Passing) })
		default:
			refusals[b.Pool.Name+" "+b.Host] = a.submit(ctx, b)
		}
	}
}

func explainRefusal(refusal *provider.Refusal) string {
	return "it was refused: " + oneLine(refusal.Words)
}

// submit submits a block, and tells the core how that went. It returns the refusal, if the pool is to blame for one.
func (a *agent) submit(ctx context.Context, b supply.ActiveBlock) *provider.Refusal {
	block := a.forProvider(b)[0]
	ctx, cancel := provider.WithTimeout(ctx, block)
	defer cancel()
	var id, doubt string
	err := provider.RefuseUnwritten(os.MkdirAll(filepath.Dir(block.LogPath()), 0o700))
	if err == nil {
		id, err = a.provider.Submit(ctx, block, a.Access)
	}
	switch refusal, refused := errors.AsType[*provider.Refusal](err); {
	case refused && disk.IsFull(refusal.Unwritten):
		a.DiskFull(refusal.Unwritten)
		a.drop(b.ID, func(s *supply.Supply) {
			s.BlockWithdrawn(b.ID, "there was no room for its files: "+refusal.Words)
		})
		return nil
	case refused:
		a.Log.Printf("block %d of pool %s was refused: %s", b.ID, b.Pool.Name, refusal.Words)
		a.drop(b.ID, func(s *supply.Supply) { s.BlockRefused(b.ID, explainRefusal(refusal), refusal.Passing) })
		return refusal
	case err != nil:
		doubt = oneLine(err.Error())
		a.Log.Printf("block %d of pool %s may or may not have been submitted: %v", b.ID, b.Pool.Name, err)
		a.tell(func(s *supply.Supply) { s.BlockUnheard(b.ID, doubt) })
	default:
		a.Log.Printf("block %d of pool %s is %s", b.ID, b.Pool.Name, id)
		a.tell(func(s *supply.Supply) { s.BlockSeen(b.ID, supply.BlockStatus{SchedulerID: id}) })
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.notes[b.ID].submitted = time.Now()
	a.notes[b.ID].doubt = doubt
	a.queryWithin(firstQuery)
	return nil
}

// drop tells the core why a block never reached the queue, and forgets the block.
func (a *agent) drop(id supply.BlockID, news func(*supply.Supply)) {
	a.tell(news)
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.notes, id)
}

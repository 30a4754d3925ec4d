package fleet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/core/supply"
	"github.com/sortie-hpc/sortie/internal/explain"
	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/site/sitetest"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/codec"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

const (
	prefix = "test-"
	poll   = time.Minute
)

// rig is the real fleet and core on a test's clock. It is their provider too: a scheduler whose jobs never start.
type rig struct {
	provider.Provider
	t     *testing.T
	epoch uint32
	crash func()

	mu      sync.Mutex
	state   *core.State
	journal []core.Record
	jobs    []provider.Status
	// A submission's fault comes after the job is queued.
	submitFault, queryFault func(context.Context) error
	submitted, queries      int
	cancels                 []int // how many jobs each ended
}

func newRig(t *testing.T, blocks int) *rig {
	r := &rig{t: t}
	r.start(blocks)
	t.Cleanup(func() { r.crash() })
	return r
}

// start is a new server on the last one's journal.
func (r *rig) start(blocks int) {
	r.epoch++
	r.state = core.New(explain.Describe)
	if err := r.state.Replay(codec.Encode(r.journal)); err != nil {
		r.t.Fatal(err)
	}
	r.state.Advance(task.At(time.Now()))
	r.state.Begin(r.epoch, false, nil)

	life, kill := context.WithCancel(context.Background())
	access := &wire.Access{Dir: r.t.TempDir(), Epoch: r.epoch}
	config := Config{Stopped: life.Done(), Access: access, Prefix: prefix, Log: log.New(io.Discard, "", 0)}
	config.Ask = func(event func(*core.State)) error {
		if life.Err() != nil {
			return errors.New("the server has stopped")
		}
		r.with(func() {
			r.state.Advance(task.At(time.Now()))
			event(r.state)
			effects := r.state.Effects()
			r.journal = append(r.journal, effects.Records...)
			r.state.Committed(effects.Mark)
		})
		return nil
	}
	var running sync.WaitGroup
	r.crash = func() { kill(); running.Wait() }
	r.want(blocks)
	running.Go(func() { run(config, func(string) provider.Provider { return r }) })
}

func (r *rig) with(work func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	work()
}

// want has the pool keep so many blocks.
func (r *rig) want(blocks int) {
	pool := site.Pool{
		Name: "p", Provider: sitetest.Slurm, Nodes: 1, CPUs: 4, MinBlocks: blocks, MaxBlocks: 1000,
		Walltime: time.Hour, Poll: poll, CommandTimeout: 2 * time.Minute,
	}
	r.with(func() { r.state.Supply.SetSite(&site.Site{Pools: []site.Pool{pool}}, prefix) })
}

func (r *rig) Submit(ctx context.Context, block *provider.Block, _ *wire.Access) (string, error) {
	r.mu.Lock()
	r.submitted++
	id, fault := fmt.Sprint(r.submitted), r.submitFault
	r.jobs = append(r.jobs, provider.Status{Tag: block.Tag, SchedulerID: id, Phase: provider.Queued})
	r.mu.Unlock()
	if fault != nil {
		return "", fault(ctx)
	}
	return id, nil
}

func (r *rig) Query(ctx context.Context, prefix string, blocks []*provider.Block) ([]provider.Status, error) {
	r.mu.Lock()
	r.queries++
	answer, _ := provider.Match(r.jobs, prefix, blocks, func(a, b string) bool { return a == b })
	fault := r.queryFault
	r.mu.Unlock()
	if fault != nil {
		return nil, fault(ctx)
	}
	return answer, nil
}

func (r *rig) Cancel(_ context.Context, blocks []*provider.Block) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	before := len(r.jobs)
	r.jobs = slices.DeleteFunc(r.jobs, func(job provider.Status) bool {
		return slices.ContainsFunc(blocks, func(b *provider.Block) bool { return b.Tag == job.Tag })
	})
	if ended := before - len(r.jobs); ended > 0 {
		r.cancels = append(r.cancels, ended)
	}
	return nil
}

func (r *rig) Log(context.Context, *provider.Block) string { return "" }

// expectBlocks checks how many jobs the scheduler has taken and still has, and that the core tracks just those.
func (r *rig) expectBlocks(submitted, live int) {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	var queued, tracked []string
	for _, job := range r.jobs {
		queued = append(queued, job.SchedulerID)
	}
	for _, block := range r.state.Status.Blocks() {
		if !supply.BlockState(block.State).Over() {
			tracked = append(tracked, block.SchedulerID)
		}
	}
	if r.submitted != submitted || len(queued) != live || !slices.Equal(queued, tracked) {
		r.t.Fatalf("of %d jobs, %q are queued and %q tracked; want %d of %d",
			r.submitted, queued, tracked, live, submitted)
	}
}

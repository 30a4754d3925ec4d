package core_test

import (
	"strings"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/task"
)

func TestAnIdleBlockSaysWhy(t *testing.T) {
	y := newSiteCluster(t, pool("p", func(p *site.Pool) { p.MinBlocks, p.Idle = 2, time.Minute }))
	expect := func(want string) {
		t.Helper()
		y.run(5 * time.Second)
		blocks := y.Status.Blocks()
		if blocks[0].Reason != "" || !strings.Contains(blocks[1].Reason, want) {
			t.Fatalf("the busy block says %q and the idle one %q, want %q", blocks[0].Reason, blocks[1].Reason, want)
		}
	}
	busy := y.submit(array(1, cores(4)))
	expect("it is idle, and is kept for its pool's min_blocks; no task waits")

	y.reload(func(s *site.Site) { s.Pools[0].MinBlocks = 0 })
	expect("it is idle, and is released after 1m0s without a task; no task waits")

	follower := y.submit(after(array(1, cores(4)), busy))
	expect("job 2 waits for job 1")
	y.must(y.Jobs.Cancel(follower, api.Cancel{}))

	y.submit(array(1, task.Needs{CPUs: 1, GPUs: task.WholeGPU}))
	expect("job 3 waits: no pool can supply a worker for it")
}

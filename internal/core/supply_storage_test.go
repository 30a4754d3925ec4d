package core_test

import (
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/conditions"
	"github.com/sortie-hpc/sortie/internal/core/supply"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/task"
)

var full = conditions.Storage{Holding: true, Reason: "the disk is full"}

func (y *siteCluster) expectRunningBlocks(want int) {
	y.t.Helper()
	y.run(time.Minute)
	running := 0
	for _, b := range y.Status.Blocks() {
		if !supply.BlockState(b.State).Over() {
			running++
		}
	}
	if running != want {
		y.t.Fatalf("%d blocks are left, want %d: %+v", running, want, y.Status.Blocks())
	}
}

func TestABlockStaysUntilEveryPartOfItsTaskWaitsForTheDisk(t *testing.T) {
	y := newSiteCluster(t, pool("p", func(p *site.Pool) { p.Nodes, p.Idle = 2, 10*time.Second }))
	job := y.submit(array(1, ranks(8)))
	y.expectRunningBlocks(1)
	y.SetStorage(full)
	_, part := y.running(id(job, 0))
	workers := y.View.Parts(part.Attempt)
	y.Attempts.Postpone(part.Attempt, workers[0])
	y.expectRunningBlocks(1)
	y.Attempts.Postpone(part.Attempt, workers[1])
	y.expectRunningBlocks(0)
	y.SetStorage(conditions.Storage{})
	y.expectRunningBlocks(1)
}

func TestAServiceKeepsNoBlockWhileItsUsersCannotStart(t *testing.T) {
	y := newSiteCluster(t, pool("p", func(p *site.Pool) { p.Idle = 10 * time.Second }))
	db := y.submit(service(cores(1)))
	y.expectRunningBlocks(1)
	y.listen(id(db, 0), 80)
	y.SetStorage(full)
	y.expectRunningBlocks(1) // someone may be using it by hand
	y.SetStorage(conditions.Storage{})
	users := y.submit(after(array(5, cores(3)), db))
	y.SetStorage(full)
	y.expectRunningBlocks(1)
	y.finish(users, 0, task.Succeeded)
	y.expectRunningBlocks(0)
}

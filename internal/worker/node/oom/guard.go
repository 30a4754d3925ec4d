package oom

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sortie-hpc/sortie/internal/system/hardware"
	"github.com/sortie-hpc/sortie/internal/system/process"
)

const (
	// The guard acts when a twentieth of the memory is left, within these bounds. Tasks
	// go on filling memory between its last look and its kill, and this is their room.
	leastReserve = 32 << 20
	mostReserve  = 2 << 30
	// fillRate is about the most bytes in a second that one core can bring into use.
	fillRate = 4 << 30

	shortestPause = 2 * time.Millisecond
	longestPause  = time.Second
	// sparedPause paces the looks at every process while memory is short through no task's doing.
	sparedPause = 100 * time.Millisecond
	// exitTimeout is how long a killed process may take to give its memory back.
	exitTimeout = 2 * time.Second
)

// guard kills the largest task shortly before the kernel would kill the worker and all its tasks.
type guard struct {
	group  *hardware.OOMGroup
	reaper *process.Reaper
	cores  int
	kills  atomic.Int64
}

// run looks more often as less is free, so that it costs nothing far from the limit.
func (g *guard) run(ctx context.Context) {
	reserve := min(max(g.group.Limit/20, leastReserve), mostReserve)
	for ctx.Err() == nil {
		spare := g.group.Free() - reserve
		timeToFill := time.Duration(float64(spare) / float64(fillRate*g.cores) * float64(time.Second))
		pause := min(max(timeToFill, shortestPause), longestPause)
		if spare < 0 {
			pause = g.makeRoom(reserve)
		}
		time.Sleep(pause)
	}
}

// makeRoom kills the largest task, and returns how long to wait before the next check. It kills nothing if the tasks
// together hold less than the reserve. The memory is then used by something else, such as files in /dev/shm or a
// notebook in the same pod.
func (g *guard) makeRoom(reserve int64) time.Duration {
	trees := g.reaper.Trees()
	var held int64
	for _, tree := range trees {
		held += tree.Mem
	}
	if held < reserve {
		return sparedPause
	}
	g.kills.Add(1) // before the task can be seen to end
	slices.MaxFunc(trees, func(a, b *process.Tree) int { return cmp.Compare(a.Mem, b.Mem) }).Kill(exitTimeout)
	return 0
}

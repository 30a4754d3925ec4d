package oom

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/sortie-hpc/sortie/internal/hardware"
	"github.com/sortie-hpc/sortie/internal/process"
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
	// exitTimeout is how long a killed process may take to give its memory back.
	exitTimeout = 2 * time.Second
)

// guard kills the largest process shortly before the kernel would kill the worker and all its tasks.
type guard struct {
	group *hardware.OOMGroup
	cores int
	kills atomic.Int64
}

// run looks more often as less is free, so that it costs nothing far from the limit.
func (g *guard) run(ctx context.Context) {
	reserve := min(max(g.group.Limit/20, leastReserve), mostReserve)
	for ctx.Err() == nil {
		spare := g.group.Free() - reserve
		if spare < 0 {
			g.killLargest()
		}
		timeToFill := time.Duration(float64(spare) / float64(fillRate*g.cores) * float64(time.Second))
		time.Sleep(min(max(timeToFill, shortestPause), longestPause))
	}
}

func (g *guard) killLargest() {
	victim, found := process.LargestDescendant()
	if !found {
		return
	}
	g.kills.Add(1) // before its task can be seen to end
	victim.KillAndWait(exitTimeout)
}

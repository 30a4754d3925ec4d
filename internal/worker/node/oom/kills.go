// Package oom sees to it that a node which runs out of memory costs only the largest task, and that this task says why.
// Start with [Watch].
package oom

import (
	"context"
	"sync"
	"syscall"
	"time"

	"github.com/sortie-hpc/sortie/internal/system/hardware"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/task"
)

// blameWindow is how long, at least, a kill may still be blamed for an attempt's end.
const blameWindow = time.Minute

// Kills follows the kills for lack of memory.
type Kills struct {
	count func() int64
	mu    sync.Mutex
	// explained counts the kills that cannot be blamed for a further attempt's end: old kills, and those already blamed
	// for one.
	explained int64
}

// Watch counts the kernel's kills until ctx ends. Where the kernel would kill all of a
// worker's processes at once, it also starts a guard that gets there first.
func Watch(ctx context.Context, reaper *process.Reaper, cores int) *Kills {
	g := &guard{group: hardware.FindOOMGroup(), reaper: reaper, cores: cores}
	if g.group != nil {
		go g.run(ctx)
	}
	return follow(ctx, func() int64 { return hardware.OOMKills() + g.kills.Load() })
}

// follow counts kills, and writes off each after blameWindow. Some kills hit a task's child or another user's process,
// and end no attempt.
func follow(ctx context.Context, count func() int64) *Kills {
	old := count()
	k := &Kills{count: count, explained: old}
	go func() {
		for ticks := time.Tick(blameWindow); ; old = count() {
			select {
			case <-ctx.Done():
				return
			case <-ticks:
			}
			k.mu.Lock()
			k.explained = max(k.explained, old)
			k.mu.Unlock()
		}
	}()
	return k
}

// Explain names memory as the cause of a death by SIGKILL, if such a kill has been counted.
// Only the kernel's log says whom it killed, and users may not read that.
func (k *Kills) Explain(ending task.Ending) task.Ending {
	if ending.Cause != task.Exited || ending.ExitCode != 128+int(syscall.SIGKILL) {
		return ending
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.explained < k.count() {
		k.explained++
		ending.Cause = task.OutOfMemory
		ending.Reason += ", as its node or block ran out of memory; --mem reserves some for it"
	}
	return ending
}

// Package stacks finds out what running tasks are doing. On each node [Look] reads /proc and asks
// Python runners and debuggers for frames. [Group] then joins the ranks that do the same, and
// [Print] shows them.
package stacks

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/protocol"
)

// Command is the hidden subcommand that takes a [Request] and prints what [Look] returns, both in CBOR.
const Command = "look-at-processes"

// Request says what to look at.
type Request struct {
	Roots []Root
	Until time.Time // when to make do with what has been seen
}

// Root is a process that a worker has started.
type Root struct {
	Attempt    protocol.AttemptID
	Rank       int // -1 for none
	PID        int
	Mark       string // NAME=VALUE in the environment of its descendants
	Exited     bool
	Checkpoint int // the signal that would make it save its work
}

// notes collects what could not be seen.
type notes struct {
	mu   sync.Mutex
	said map[string]bool
}

func (n *notes) add(format string, values ...any) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.said[fmt.Sprintf(format, values...)] = true
}

// Look returns soon after the request's deadline, even if some process cannot be read.
// It starts programs and waits for them, so it cannot run beside a process.Reaper.
func Look(ctx context.Context, request Request) protocol.StacksAnswer {
	ctx, cancel := context.WithDeadline(ctx, request.Until)
	defer cancel()
	n := &notes{said: map[string]bool{}}
	trees := findTrees(ctx, request.Roots, n)
	var targets []*target
	for _, t := range trees {
		targets = append(targets, t.targets...)
	}
	// This comes first, as signals and debuggers disturb what it measures.
	sample(targets)
	tools := findTools(n)
	var working sync.WaitGroup
	for _, s := range targets {
		if s.State != api.ProcessExited {
			working.Go(func() { s.addFrames(ctx, tools, n) })
		}
	}
	working.Wait()

	answer := protocol.StacksAnswer{
		Trees: map[protocol.AttemptID][]api.ProcessTree{}, Notes: slices.Sorted(maps.Keys(n.said)),
	}
	for _, t := range trees {
		seen := api.ProcessTree{}
		if t.rank >= 0 {
			seen.Rank = &t.rank
		}
		for i, s := range t.targets {
			if i == 0 || s.State != api.ProcessExited {
				seen.Processes = append(seen.Processes, s.Process)
			}
		}
		answer.Trees[t.attempt] = append(answer.Trees[t.attempt], seen)
	}
	return answer
}

func (s *target) addFrames(ctx context.Context, tools *tools, n *notes) {
	if dump := dumpOf(s); dump != "" {
		s.Python = askRunner(ctx, s, dump)
	}
	if s.State == api.ProcessBlocked {
		n.add("no native frames of a process that is blocked in the kernel, where no debugger can stop it")
	} else {
		s.Native = tools.native(ctx, s)
	}
	if s.Python == nil && s.runsPython() {
		s.Python = tools.python(ctx, s)
	}
	if !s.alive() {
		s.Process = api.Process{PID: s.PID, Depth: s.Depth, Name: s.Name, Command: s.Command, State: api.ProcessExited}
	}
}

// merge counts equal threads as one. The first, which is the main thread, stays by itself.
func merge(threads [][]api.Frame) (merged []api.Stack) {
	for _, frames := range threads {
		if len(frames) == 0 {
			continue
		}
		others := merged[min(1, len(merged)):]
		if i := slices.IndexFunc(others, func(s api.Stack) bool { return slices.Equal(s.Frames, frames) }); i >= 0 {
			others[i].Threads++
		} else {
			merged = append(merged, api.Stack{Threads: 1, Frames: frames})
		}
	}
	return merged
}

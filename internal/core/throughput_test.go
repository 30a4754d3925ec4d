package core_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/explain"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// BenchmarkResult measures one result and the pass that follows it, on a full cluster with a million tasks queued.
func BenchmarkResult(b *testing.B) {
	for _, size := range []struct{ workers, classes int }{{10, 1}, {10_000, 1}, {10, 1000}, {10_000, 1000}} {
		b.Run(fmt.Sprintf("%d workers, %d classes", size.workers, size.classes), func(b *testing.B) {
			state, now := core.New(explain.Describe), zero
			state.Advance(now)
			state.Begin(1, false, &cluster{})
			var running []core.Addressed
			settle := func() {
				for busy := true; busy; {
					busy = state.Place()
					effects := state.Effects()
					running = append(running, effects.Orders...)
					busy = state.Committed(effects.Mark) || busy
				}
			}
			// Memory runs out before cores, which is the harder case for the search.
			for i := range size.workers {
				identity := protocol.Identity{Token: fmt.Sprint(i), Size: placement.Size{CPUs: 8, Mem: 50_000}}
				if _, err := state.Workers.Join(&protocol.Hello{Identity: identity}); err != nil {
					b.Fatal(err)
				}
			}
			for i := range size.classes {
				sub := array(1_000_000/size.classes, task.Needs{CPUs: 1, Mem: int64(11_000 + i)})
				sub.Client = fmt.Sprint(i)
				if _, err := state.Jobs.Submit(sub); err != nil {
					b.Fatal(err)
				}
			}
			settle()
			for b.Loop() {
				if len(running) == 0 {
					b.Skip("the queue has run out; use a shorter -benchtime")
				}
				now = now.Add(time.Millisecond)
				state.Advance(now)
				ending := task.Ending{Started: zero, Ended: now.Add(time.Second)}
				report := &protocol.Report{Attempt: running[0].Order.Start.Attempt, Ending: ending}
				state.Attempts.Report(running[0].Worker, report)
				running = running[1:]
				settle()
			}
		})
	}
}

func TestAJobOfShortTasksIsNotSentAheadWhole(t *testing.T) {
	state := core.New(explain.Describe)
	state.Advance(zero)
	state.Begin(1, false, &cluster{})
	identity := protocol.Identity{Token: "a", Size: placement.Size{CPUs: 100}}
	if _, err := state.Workers.Join(&protocol.Hello{Identity: identity}); err != nil {
		t.Fatal(err)
	}
	sub := array(100_000, cores(1))
	sub.Client = "client"
	if _, err := state.Jobs.Submit(sub); err != nil {
		t.Fatal(err)
	}
	most := 0
	for !state.View.Over(1) {
		var out []core.Addressed
		for busy := true; busy; {
			busy = state.Place()
			effects := state.Effects()
			out = append(out, effects.Orders...)
			busy = state.Committed(effects.Mark) || busy
		}
		most = max(most, len(out))
		for _, order := range out {
			state.Attempts.Report(order.Worker, &protocol.Report{Attempt: order.Order.Start.Attempt})
		}
	}
	if most < 10_000 || most > 20_000 {
		t.Errorf("%d tasks were out at once", most)
	}
}

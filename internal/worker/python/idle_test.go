package python

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/attempt"
	"github.com/sortie-hpc/sortie/internal/worker/attempt/attempttest"
	"github.com/sortie-hpc/sortie/internal/worker/launch"
	"github.com/sortie-hpc/sortie/internal/worker/python/runner"
)

// hastySlot asks for the next call's runner as soon as a call is reported, as a quick script and server would.
type hastySlot struct {
	Slot
	idle *idleRunners
	got  chan *warmRunner
}

func (s hastySlot) Finish(*attempt.Attempt, task.Ending) {
	go func() { s.got <- s.idle.take(runnerKey{}, nil) }()
	synctest.Wait()
}

func TestACallThatFollowsAReportAtOnceWaitsForTheWarmRunner(t *testing.T) {
	for name, comesBack := range map[string]bool{"it is put back": true, "it goes on or ends": false} {
		a := attempttest.New(t, task.Step{Source: task.Calls})
		step := launch.NewJob(a.Host, &task.Job{}, nil).NewStep(a.Step)
		synctest.Test(t, func(t *testing.T) {
			slot := hastySlot{idle: newIdleRunners(1), got: make(chan *warmRunner, 1)}
			r := &warmRunner{Runner: &runner.Runner{Process: &process.Process{}}}
			calls := &Calls{pool: &Pool{idle: slot.idle}}
			f := &feed{calls: calls, slot: slot, runner: r, current: launch.Plain(a, step)}
			f.finish(task.Ending{}, time.Now())
			if other := slot.idle.take(runnerKey{step: "other"}, nil); other != nil || len(slot.got) > 0 {
				t.Fatalf("%s: a call was answered too soon", name)
			}
			if comesBack {
				slot.idle.put(r)
			} else {
				f.setExpected(false)
			}
			if got := <-slot.got; (got == r) != comesBack {
				t.Errorf("%s: the call got the runner %p", name, got)
			}
		})
	}
}

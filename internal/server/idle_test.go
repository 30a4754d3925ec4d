package server

import (
	"testing"
	"time"
)

func TestAServerIsIdleSoonAfterItsLastJobAndMuchLaterWithNone(t *testing.T) {
	type tick struct {
		after                 time.Duration
		unfinished, submitted bool
	}
	for name, ticks := range map[string][]tick{
		"no job":                  {{}, {after: firstJobTimeout}, {after: 1}},
		"a job":                   {{unfinished: true}, {after: time.Hour}, {after: idleGracePeriod}, {after: 1}},
		"a job between two ticks": {{}, {submitted: true}, {after: idleGracePeriod + 1, submitted: true}},
	} {
		timer, now := idleTimer{reached: make(chan struct{})}, time.Now()
		for i, tick := range ticks {
			now = now.Add(tick.after)
			timer.check(tick.unfinished, tick.submitted, now)
			if last := i == len(ticks)-1; timer.closed != last {
				t.Errorf("with %s, idle is %t at tick %d", name, timer.closed, i)
			}
		}
	}
}

package sim

import (
	"cmp"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/task"
)

const start = task.Instant(time.Hour)

// clock is virtual time. Events of one instant happen in the order in which they were planned.
type clock struct {
	now    task.Instant
	agenda []event // latest first
}

type event struct {
	at     task.Instant
	happen func()
}

func (c *clock) at(when task.Instant, happen func()) {
	latestFirst := func(e event, when task.Instant) int { return cmp.Compare(when, e.at) }
	position, _ := slices.BinarySearchFunc(c.agenda, when, latestFirst)
	c.agenda = slices.Insert(c.agenda, position, event{when, happen})
}

func (c *clock) after(delay time.Duration, happen func()) { c.at(c.now.Add(delay), happen) }

// inTurn plans an event that must not overtake the earlier ones of its kind. Last is the time of the latest of those.
func (c *clock) inTurn(last *task.Instant, delay time.Duration, happen func()) {
	*last = max(*last, c.now.Add(delay))
	c.at(*last, happen)
}

func (c *clock) step() {
	next := c.agenda[len(c.agenda)-1]
	c.agenda, c.now = c.agenda[:len(c.agenda)-1], next.at
	next.happen()
}

package sim

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/explain"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

const (
	// turn is how often the server of a [Machine] takes reports. A commit takes one turn, and an order half.
	turn = 10 * time.Millisecond
	// The tasks' lengths are spread evenly between these times.
	shortest, longest = 30 * time.Second, 90 * time.Second
	// campaignJobs share the tasks equally, and are submitted together.
	campaignJobs = 10
)

// Machine is many equal nodes, with no faults. It shows how full the core keeps them.
type Machine struct{ Nodes, Cores int }

// Campaign is how the tasks went on a [Machine].
type Campaign struct {
	Tasks, AcrossNodes int
	// Queued is the time until the last task had started, and Whole the time until the last task had ended.
	Queued, Whole time.Duration
	// Use is the part of all cores' time that tasks ran for, while any task was queued.
	Use float64
}

// kind is some needs, and how many tasks in ten thousand have them.
type kind struct {
	task.Needs
	share int
}

// mix gives about a third of the cores' time to narrow tasks, a third to threaded ones and a third to MPI.
func (m Machine) mix() []kind {
	return []kind{
		{task.Needs{CPUs: 1}, 8000}, {task.Needs{CPUs: 1, Mem: 4 << 30}, 800},
		{task.Needs{CPUs: 4}, 800}, {task.Needs{CPUs: 7}, 150}, {task.Needs{CPUs: m.Cores / 4, Mem: 16 << 30}, 150},
		{task.Needs{CPUs: 1, Ranks: m.Cores / 4}, 80},
		{task.Needs{CPUs: 1, Ranks: m.Cores * 3 / 2}, 10},
		{task.Needs{CPUs: 2, Ranks: m.Cores, Nodes: 4}, 6},
		{task.Needs{CPUs: 1, Ranks: 8 * m.Cores, RanksPerNode: m.Cores}, 4},
	}
}

// running is a worker's part of an attempt, until it is reported.
type running struct {
	attempt protocol.AttemptID
	worker  placement.WorkerID
	from    task.Instant
	length  time.Duration
}

// campaign judges by what its workers were told to run, not by what the core believes.
type campaign struct {
	Campaign
	Machine
	state  *core.State
	random *rand.Rand
	now    task.Instant
	mark   uint64 // of the commit that is under way
	held   []core.Addressed

	ending    [][]running    // by turn, in a ring that is longer than any task
	busyUntil []task.Instant // by core
	lengths   map[protocol.AttemptID]time.Duration
	lastStart task.Instant
	worked    float64 // core-seconds of all that has started
}

// Run submits so many mixed tasks of about a minute, and runs them to their end.
func (m Machine) Run(tasks int, seed uint64) (Campaign, error) {
	c := &campaign{
		Machine: m, state: core.New(explain.Describe), random: rand.New(rand.NewPCG(seed, 0)),
		now: start, lastStart: start,
		ending: make([][]running, longest/turn+3), busyUntil: make([]task.Instant, m.Nodes*m.Cores),
		lengths: map[protocol.AttemptID]time.Duration{},
	}
	c.state.Advance(c.now)
	c.state.Begin(1, false, noHistory{})
	if err := c.prepare(tasks); err != nil {
		return c.Campaign, err
	}
	for unfinished := true; unfinished; unfinished, _ = c.state.View.Workload() {
		if err := c.takeTurn(); err != nil {
			return c.Campaign, fmt.Errorf("at %s: %w", c.now.Since(start), err)
		}
		if c.Tasks == tasks && c.Queued == 0 {
			c.measureUse()
		}
	}
	c.Whole = c.now.Since(start)
	if c.Tasks != tasks {
		return c.Campaign, fmt.Errorf("%d tasks were started, of %d", c.Tasks, tasks)
	}
	return c.Campaign, c.state.Validate()
}

func (c *campaign) prepare(tasks int) error {
	for node := range c.Nodes {
		name := fmt.Sprint("node", node+1)
		size := placement.Size{CPUs: c.Cores, Mem: int64(c.Cores) << 31}
		hello := &protocol.Hello{Identity: protocol.Identity{Token: name, Host: name, Size: size}}
		if _, err := c.state.Workers.Join(hello); err != nil {
			return err
		}
	}
	var needs []task.Needs
	var lots []uint32
	for position, k := range c.mix() {
		needs = append(needs, k.Needs)
		for range k.share {
			lots = append(lots, uint32(position))
		}
	}
	for job := range campaignJobs {
		count := (job+1)*tasks/campaignJobs - job*tasks/campaignJobs
		batch := task.Batch{Range: task.Range{{Step: 1, Count: count}}, Needs: needs, NeedsOf: make([]uint32, count)}
		for i := range batch.NeedsOf {
			batch.NeedsOf[i] = lots[c.random.IntN(len(lots))]
		}
		submission := &task.Submission{
			Client: fmt.Sprint(job), Job: &task.Job{}, Batches: []task.Batch{batch},
			Steps: []task.Step{{Source: task.Array, Argv: []string{"work"}, LostRetries: 3}},
		}
		if _, err := c.state.Jobs.Submit(submission); err != nil {
			return err
		}
	}
	return nil
}

func (c *campaign) endingAt(at task.Instant) *[]running {
	return &c.ending[int((at.Since(start)+turn-1)/turn)%len(c.ending)]
}

func (c *campaign) takeTurn() error {
	c.now = c.now.Add(turn)
	c.state.Advance(c.now)
	err := c.obey(c.held)
	c.state.Committed(c.mark)
	ending := c.endingAt(c.now)
	for _, r := range *ending {
		times := task.Ending{Started: r.from, Ended: r.from.Add(r.length)}
		c.state.Attempts.Report(r.worker, &protocol.Report{Attempt: r.attempt, Ending: times})
	}
	*ending, c.held = (*ending)[:0], c.held[:0]
	if c.now.Since(start)%(protocol.SilenceTimeout/4) == 0 {
		for id := range placement.WorkerID(c.Nodes) {
			c.state.Workers.Heard(id + 1)
		}
	}
	if c.now.Since(start)%core.IdleTick == 0 {
		c.state.Tick()
	}
	for more := true; more; {
		more = c.state.Place()
		effects := c.state.Effects()
		err = errors.Join(err, c.obey(effects.Orders))
		c.mark, c.held = effects.Mark, append(c.held, effects.Promises...)
		c.state.Reuse(&effects)
	}
	if c.now.Since(c.lastStart) > 2*longest {
		return errors.New("nothing runs, and the jobs have not ended")
	}
	return err
}

func (c *campaign) obey(orders []core.Addressed) error {
	for i := range orders {
		assignment := orders[i].Order.Start
		if assignment == nil {
			continue
		}
		r := running{assignment.Attempt, orders[i].Worker, c.now.Add(turn / 2), c.lengthOf(assignment)}
		for _, number := range assignment.Share.Cores {
			until := &c.busyUntil[int(r.worker-1)*c.Cores+number]
			if *until > r.from {
				return fmt.Errorf("core %d of worker %d is given out twice", number, r.worker)
			}
			*until = r.from.Add(r.length)
		}
		ending := c.endingAt(r.from.Add(r.length))
		*ending, c.lastStart = append(*ending, r), r.from
		c.worked += float64(len(assignment.Share.Cores)) * r.length.Seconds()
	}
	return nil
}

// lengthOf counts a task at its first part, and gives all its parts one length.
func (c *campaign) lengthOf(a *protocol.Assignment) time.Duration {
	if a.MPI != nil && a.MPI.Part > 0 {
		length := c.lengths[a.Attempt]
		if a.MPI.Part == len(a.MPI.Hosts)-1 {
			delete(c.lengths, a.Attempt)
		}
		return length
	}
	length := shortest + time.Duration(c.random.Int64N(int64(longest-shortest)))
	c.Tasks++
	if a.MPI != nil && len(a.MPI.Hosts) > 1 {
		c.AcrossNodes++
		c.lengths[a.Attempt] = length
	}
	return length
}

// measureUse leaves out what is still to run of the tasks that have started.
func (c *campaign) measureUse() {
	worked := c.worked
	for _, until := range c.busyUntil {
		worked -= max(until.Since(c.lastStart), 0).Seconds()
	}
	c.Queued = c.lastStart.Since(start)
	c.Use = worked / (c.Queued.Seconds() * float64(len(c.busyUntil)))
}

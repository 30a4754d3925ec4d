package core

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

const (
	// censusLife is how long the views of all waiting jobs share one census, which costs a pass over the cluster.
	censusLife   = time.Second
	namedHolders = 2
)

// census is who has the cores, and who waits for them. It is for words only, and decides nothing.
type census struct {
	taken     task.Instant
	holders   []holder // the largest first
	line      []place  // by priority, and then by submission
	closed    []*worker
	reserving []holder
	shortages map[*class]placement.Shortage
	// awaited has the shortages of the queues that may borrow cores.
	awaited map[*queue]placement.Shortage
}

type holder struct {
	job   *job
	cores int
}

// place is a queue in the line.
type place struct {
	job      *job
	priority int
	seq      uint64
	through  int // tasks in the line up to here, with its own
}

func placeOf(q *queue) place {
	return place{job: q.job, priority: q.key.priority, seq: q.head().seq, through: min(q.length, q.job.counts[queued])}
}

func comparePlaces(a, b place) int {
	return cmp.Or(cmp.Compare(b.priority, a.priority), cmp.Compare(a.seq, b.seq))
}

func (s *State) recentCensus() *census {
	c := &s.census
	if c.taken != 0 && s.now.Since(c.taken) < censusLife {
		return c
	}
	*c = census{taken: s.now, closed: someInOrder(s.Workers, func(w *worker) bool { return !w.open })}
	c.awaited = s.shortagesOfAwaited()
	for _, j := range s.Jobs {
		if j.cores > 0 {
			c.holders = append(c.holders, holder{j, j.cores})
		}
	}
	slices.SortFunc(c.holders, func(a, b holder) int { return cmp.Or(b.cores-a.cores, cmp.Compare(a.job.ID, b.job.ID)) })
	for _, waiting := range s.waiting {
		if len(waiting.queues) == 0 || s.obstacleTo(waiting) != "" {
			continue
		}
		if waiting.Reservation.Active() {
			c.reserving = append(c.reserving, holder{waiting.queues[0].job, waiting.Needs.Width()})
		}
		for _, q := range waiting.queues {
			c.line = append(c.line, placeOf(q))
		}
	}
	slices.SortFunc(c.line, comparePlaces)
	for i := 1; i < len(c.line); i++ {
		c.line[i].through += c.line[i-1].through
	}
	return c
}

// whyNoRoom says why a task waits that some worker could hold. It is empty if there is room.
func (s *State) whyNoRoom(q *queue, before int) explanation {
	c, census := q.class, s.recentCensus()
	closed := s.describeClosed(census.closed, &c.Needs)
	if !s.fitsOpen(c) {
		return explanation{
			"no worker that could run it takes tasks now" + closed,
			"`sortie workers` lists them; one that is set aside is tried again by itself, and one that is absent is given up within " + protocol.SilenceTimeout.String(),
		}
	}
	shortage, known := census.shortages[c]
	if !known {
		shortage = s.ledger.Shortage(c.Request, s.now)
		put(&census.shortages, c, shortage)
	}
	despiteLending, borrows := census.awaited[q]
	if borrows {
		shortage = despiteLending
	}
	why := explanation{advice: "it starts as running tasks end"}
	ahead, first := census.aheadOf(q)
	holds := c.Reservation.Active() && len(c.queues) > 0 && c.queues[0] == q && (c.Needs.Width() > 1 || ahead > 0)
	avoidance := s.describeAvoidance(q)
	if holds || borrows || shortage == placement.OnlyAvoided {
		ahead = 0 // the line is not what keeps it
	}
	switch shortage {
	case placement.NoShortage:
		return explanation{}
	case placement.HeldForAnother:
		why = census.whyHeld(q)
		why.reason += avoidance
		return why
	case placement.OnlyAvoided:
		why.reason = "it has failed on the only worker with room"
	case placement.TaskLimit:
		why.reason = "the nodes with room for it run as many tasks as their pool allows" + census.describeHolders(q.job)
	case placement.Ulimit:
		why.reason = "cores are free, but " + cmp.Or(ulimitNotice(s.Workers), "a ulimit allows no more tasks at once")
	default:
		why.reason = fmt.Sprintf("it needs %s, and there %s free%s", describeNeeds(c.Needs), shortage, census.describeHolders(q.job)+s.blameUnkillable())
	}
	if ahead > 0 && first != q.job {
		why.reason += fmt.Sprintf("; it is behind %s, first those of %s", task.Plural(ahead+before, "waiting task"), first.title())
		if above := q.job.Priority + census.line[0].priority - q.key.priority + 1; above <= task.MaxPriority {
			why.advice += fmt.Sprintf("; `sortie update %d --priority %d` puts it first", q.job.ID, above)
		}
	} else if ahead+before > 0 {
		why.reason += "; it is behind " + task.Plural(ahead+before, "waiting task")
	}
	if holds {
		why.reason += "; cores are held for it as they become free" + s.describeInTheWay(c.Reservation)
	}
	why.reason += avoidance + closed
	if s.site == nil {
		why.advice += "; `sortie worker` on another machine adds room"
	} else if supply, prospect := s.prospectOf(c); prospect != noSupply && prospect != undecided {
		why.reason, why.advice = why.reason+"; "+supply.reason, why.advice+"; "+supply.advice
	}
	return why
}

// describeAvoidance says which worker a retry keeps off, as a clause to append.
func (s *State) describeAvoidance(q *queue) string {
	w := s.Workers[q.key.avoid]
	if w == nil || len(s.Workers) == 1 {
		return ""
	}
	return fmt.Sprintf("; as a retry, it keeps off worker %d on %s for up to %s after its failure there", w.ID, w.Host, avoidPatience)
}

// describeInTheWay names the tasks that run where room is held, as a clause to append.
func (s *State) describeInTheWay(r *placement.Reservation) string {
	workers, slots := r.Workers(), map[protocol.AttemptID]*slot{}
	for _, id := range workers {
		maps.Copy(slots, s.Workers[id].slots)
	}
	if len(slots) == 0 {
		return ""
	}
	where := task.Plural(len(workers), "worker")
	if w := s.Workers[workers[0]]; len(workers) == 1 {
		where = fmt.Sprintf("worker %d on %s", w.ID, w.Host)
	}
	longest := slices.MinFunc(inOrder(slots), func(a, b *slot) int { return cmp.Compare(a.Since, b.Since) })
	return fmt.Sprintf(", so it waits for %s, with %s running, the longest being task %s of %s", where, task.Plural(len(slots), "task"),
		s.TaskName(task.ID{Job: longest.Job, Ordinal: longest.Attempts[0].Ordinal}), longest.job.title())
}

func describeNeeds(needs task.Needs) string {
	if needs.Exclusive {
		return needs.String() + " with no other task beside it"
	}
	return needs.String()
}

// aheadOf counts the tasks that come before a queue's, and says whose are the first.
func (c *census) aheadOf(q *queue) (count int, first *job) {
	own := placeOf(q)
	position := sort.Search(len(c.line), func(i int) bool { return comparePlaces(c.line[i], own) >= 0 })
	if position == 0 {
		return 0, nil
	}
	return c.line[position-1].through, c.line[0].job
}

func (c *census) describeHolders(asker *job) string {
	var parts []string
	for _, h := range c.holders[:min(len(c.holders), namedHolders)] {
		who := h.job.title() + " holds "
		if h.job == asker {
			who = "this job holds "
		}
		parts = append(parts, who+task.Plural(h.cores, "core"))
	}
	if others := len(c.holders) - len(parts); others > 0 {
		parts = append(parts, "and the rest is with "+task.Plural(others, "other job"))
	}
	if parts == nil {
		return ""
	}
	return ": " + strings.Join(parts, ", ")
}

func (c *census) whyHeld(q *queue) explanation {
	why := explanation{
		"the free room is held for a task that goes first",
		fmt.Sprintf("it starts after that one, or sooner with a higher priority: `sortie update %d --priority N`", q.job.ID),
	}
	if len(c.reserving) > 0 {
		widest := slices.MaxFunc(c.reserving, func(a, b holder) int { return a.cores - b.cores })
		if widest.cores > q.class.Needs.Width() {
			why.reason = fmt.Sprintf("the free cores are held for a wider task of %s, which needs %d", widest.job.title(), widest.cores)
		}
	}
	return why
}

// describeClosed names a worker that would suit a task but takes none, as a clause to append.
func (s *State) describeClosed(closed []*worker, needs *task.Needs) string {
	for _, w := range closed {
		if s.Workers[w.ID] == nil || w.open || !s.ledger.Suits(w.ID, needs) {
			continue
		}
		state := "is joining"
		switch {
		case !w.connected:
			state = "is absent"
		case w.leaving:
			state = "is leaving"
		case w.aside != nil:
			state = "is set aside, as " + w.aside.reason
		}
		text := fmt.Sprintf("; worker %d on %s %s", w.ID, w.Host, state)
		if len(closed) > 1 {
			text += fmt.Sprintf(" (%d workers take no tasks)", len(closed))
		}
		return text
	}
	return ""
}

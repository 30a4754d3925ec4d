// Package links knows which connection each worker has, and so where each order goes. Start with [Table].
//
// A worker has at most one current link. An order that was meant for an earlier link never reaches a later one,
// because the core tells a worker everything anew after each hello.
//
// This package does no I/O. Its folder conn has the real connections, and its folder underway has what workers have
// sent so far of the attempts that are running.
package links

import (
	"errors"
	"fmt"
	"log"
	"slices"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Config is what a [Table] needs of its surroundings.
type Config struct {
	Log *log.Logger
	// MaxWorkers is how many workers the server's limit on open files has room for.
	MaxWorkers int
	// Joined and Dismissed are called when a worker has joined, and when the core has given up on a worker.
	Joined    func(*protocol.Hello)
	Dismissed func()
}

// Table holds the current link of each connected worker. The server's loop owns it.
type Table struct {
	// OnStart is called after each order to start an attempt has been sent.
	OnStart func(*Link, protocol.AttemptID)

	config  Config
	core    *core.State
	current map[placement.WorkerID]*Link
	refused bool // some worker was refused because of MaxWorkers
}

// NewTable returns a table with no link.
func NewTable(state *core.State, config Config) *Table {
	return &Table{config: config, core: state, current: map[placement.WorkerID]*Link{}}
}

// Of returns a worker's current link, or nil if the worker is not connected.
func (t *Table) Of(worker placement.WorkerID) *Link { return t.current[worker] }

// Len counts the connected workers.
func (t *Table) Len() int { return len(t.current) }

// Join takes the hello on a new link, with the jobs for which its worker keeps something.
// It reports whether the link is now the worker's current one.
func (t *Table) Join(l *Link, hello *protocol.Hello, jobs []task.JobID) bool {
	if t.Len() >= t.config.MaxWorkers && !t.core.View.Knows(hello.Token) {
		t.refused = true
		l.Send(&protocol.ToWorker{Refusal: t.limitReached()})
		return false
	}
	id, err := t.core.Workers.Join(hello)
	if errors.Is(err, core.ErrOvertaken) {
		l.Conn.Close()
		return false
	}
	if err != nil {
		l.Send(&protocol.ToWorker{Refusal: err.Error()})
		return false
	}
	if earlier := t.current[id]; earlier != nil {
		earlier.Conn.Close()
	}
	l.Worker = id
	t.current[id] = l
	t.config.Log.Printf("worker %d on %s joined with %s, holding %s",
		id, hello.Host, task.Plural(hello.Size.CPUs, "core"), task.Plural(len(hello.Held), "attempt"))
	t.config.Joined(hello)
	for _, job := range jobs {
		l.jobs[job] = true
		if t.core.View.Over(job) {
			l.release(job)
		}
	}
	return true
}

func (t *Table) limitReached() string {
	const format = "the server's limit on open files has room for only %s; start it where `ulimit -Hn` is higher"
	return fmt.Sprintf(format, task.Plural(t.config.MaxWorkers, "worker"))
}

// Notices tells the user that workers were refused, for as long as another would be.
func (t *Table) Notices() []string {
	if t.refused && t.Len() >= t.config.MaxWorkers {
		return []string{"workers were turned away, as " + t.limitReached()}
	}
	return nil
}

// Closed takes the end of a link's connection.
func (t *Table) Closed(l *Link) {
	if t.current[l.Worker] == l {
		delete(t.current, l.Worker)
		t.core.Workers.Disconnected(l.Worker)
	}
}

// Deliver carries out an order on the link for which the order was made. That link may be nil, or closed by now.
func (t *Table) Deliver(l *Link, addressed *core.Addressed) {
	order := &addressed.Order
	switch {
	case order.Dismiss:
		t.config.Log.Printf("worker %d is gone", addressed.Worker)
		if l != nil {
			l.Conn.Close()
		}
		delete(t.current, addressed.Worker)
		t.config.Dismissed()
	case l != nil:
		l.Conn.Send(Message{Order: *order})
		l.Leaving = l.Leaving || order.Leave
		if order.Start != nil {
			l.jobs[order.Start.Task.Job] = true
			t.OnStart(l, order.Start.Attempt)
		}
	}
}

// Release tells the workers that keep something for a job that the job has ended.
func (t *Table) Release(job task.JobID) {
	for _, l := range t.matching(func(l *Link) bool { return l.jobs[job] }) {
		l.release(job)
	}
}

func (l *Link) release(job task.JobID) {
	delete(l.jobs, job)
	l.Send(&protocol.ToWorker{Release: []task.JobID{job}})
}

// NoteActivity tells the core which workers have shown a sign of life since the last call.
func (t *Table) NoteActivity() {
	for id, l := range t.current {
		if l.Conn.Active() {
			t.core.Workers.Heard(id)
		}
	}
}

// RequestResends closes each link on which the server has dropped something.
// The link's worker then dials again, and sends all that has not been acknowledged.
func (t *Table) RequestResends() {
	for _, l := range t.matching(func(l *Link) bool { return l.MustResend }) {
		t.config.Log.Printf("worker %d is to connect again, and send what the disk could not take", l.Worker)
		delete(t.current, l.Worker)
		l.Conn.Close()
		t.core.Workers.Redialing(l.Worker)
	}
}

// CloseAll closes every connection, as the server stops.
func (t *Table) CloseAll() {
	for _, l := range t.current {
		l.Conn.Close()
	}
}

// matching lists some links in the order of their workers, so that a simulated run repeats exactly.
func (t *Table) matching(wanted func(*Link) bool) (some []*Link) {
	for _, l := range t.current {
		if wanted(l) {
			some = append(some, l)
		}
	}
	slices.SortFunc(some, func(a, b *Link) int { return int(a.Worker) - int(b.Worker) })
	return some
}

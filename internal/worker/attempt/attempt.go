// Package attempt holds what every stage of a worker needs to know of one attempt: whether the attempt has been asked
// to stop, which processes it has, and what it has printed and returned. Start with [Attempt].
//
// The package also holds the rule for users' files. Any operation on such a file may block for ever, so it must go
// through [Attempt.UnlessStopped] or [UnlessHung], and no lock may be held meanwhile.
package attempt

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/peers"
	"github.com/sortie-hpc/sortie/internal/worker/uplink/mailbox"
)

// Attempt is this worker's part of one attempt. Any goroutine may call its methods.
type Attempt struct {
	// The assignment's Step is always set. Its Job is set only if the server sent the job with this attempt.
	*protocol.Assignment
	Host   *Host
	Peers  *peers.Exchange // nil unless it is an MPI task
	Mail   mailbox.Entry
	Output Output

	// Only the goroutine of the attempt's slot changes these, and only until the attempt has finished.
	Began       time.Time
	Ended       time.Time // set if the attempt ended before the worker noticed
	Product     protocol.Product
	LargeValues []mailbox.Value // the files behind those of the product's values that the server lacks
	Leftovers   []string        // files to remove once the attempt is acknowledged
	Cleanups    []func()        // to call then

	stop       atomic.Pointer[task.Ending]
	abandoned  atomic.Bool
	lastOutput atomic.Pointer[time.Time]
	hung       atomic.Pointer[hang]

	mu         sync.Mutex
	ctx        context.Context // made on first use, as most attempts never need one
	cancel     context.CancelFunc
	processes  []Process
	unkillable []protocol.Unkillable
}

// Init makes a zero attempt ready for use.
func (a *Attempt) Init(host *Host, assignment *protocol.Assignment) {
	a.Assignment, a.Host = assignment, host
	a.Mail = mailbox.Entry{Held: a.Held, Output: &a.Output}
	if a.MPI == nil {
		return
	}
	a.Peers = peers.New(func(note *protocol.Note) {
		host.Link.Send(func(m *mailbox.Mailbox) { m.Signal(protocol.Signal{Attempt: a.Attempt, Note: note}) })
	})
}

// Parts counts the workers on which the attempt runs.
func (a *Attempt) Parts() int {
	if a.MPI == nil {
		return 1
	}
	return len(a.MPI.Hosts)
}

// IsLead reports whether this is the attempt's first part, or its only part.
func (a *Attempt) IsLead() bool { return a.MPI == nil || a.MPI.Part == peers.Lead }

// Deadline is when the attempt will be ended, by its own time limit or by the end of its block. It may be zero.
func (a *Attempt) Deadline() time.Time {
	if own := a.Began.Add(a.Time); a.Time > 0 && (a.Host.End.IsZero() || own.Before(a.Host.End)) {
		return own
	}
	return a.Host.End
}

// Stop asks the attempt to end, and gives the ending that it then has. The first request counts.
func (a *Attempt) Stop(ending task.Ending) { a.Host.Slots.Stop(a, ending) }

// Abandon marks an attempt that counts no longer, and must be followed by a stop. The attempt then gets no time to save
// anything, and touches no result, because a later attempt of its task may be running.
func (a *Attempt) Abandon() { a.abandoned.Store(true) }

// Abandoned reports whether [Attempt.Abandon] has been called.
func (a *Attempt) Abandoned() bool { return a.abandoned.Load() }

// NoteStop is for [Slots.Stop], when the attempt cannot be given back. It ends the attempt's context.
func (a *Attempt) NoteStop(ending task.Ending) {
	a.stop.CompareAndSwap(nil, &ending)
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.cancel != nil {
		a.cancel()
	}
}

// StopRequest is the ending that the attempt has been asked to have, or nil.
func (a *Attempt) StopRequest() *task.Ending { return a.stop.Load() }

// Context ends when the attempt is asked to stop. [Attempt.StopRequest] is then not nil.
func (a *Attempt) Context() context.Context {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.ctx == nil {
		a.ctx, a.cancel = context.WithCancel(context.Background())
	}
	if a.StopRequest() != nil {
		a.cancel()
	}
	return a.ctx
}

// Sleep waits for some time, and reports false if ctx ends first.
func Sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-time.After(duration):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Report turns the attempt's ending into its report. It adds the times, and what is known of hung files
// and of processes that cannot be killed.
func (a *Attempt) Report(ending task.Ending, now time.Time) *protocol.Report {
	ending = a.explainHang(ending)
	ending.Started, ending.Ended = task.At(a.Began), task.At(cmp.Or(a.Ended, now))
	if stop := a.StopRequest(); stop != nil && ending.Cause == task.NotStarted {
		ending.Cause, ending.Reason = stop.Cause, stop.Reason
	}
	if left := a.Unkillable(); len(left) > 0 {
		ending = ending.With(protocol.DescribeUnkillable(left, a.Host.Name) + "; look for a hung mount")
	}
	return &protocol.Report{Attempt: a.Attempt, Ending: ending, Product: a.Product}
}

// Close frees the attempt's output, once the server needs it no longer.
func (a *Attempt) Close() {
	a.Output[0].Close()
	a.Output[1].Close()
	if a.Peers != nil {
		a.Peers.Close()
	}
}

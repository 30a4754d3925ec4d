package worker

import (
	"cmp"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
	"github.com/sortie-hpc/sortie/internal/worker/python/logrecords"
)

const (
	// gathering is how long a report waits for company when its slot has more work anyway.
	// Few commands end in that time, and each batch costs as much as starting one.
	gathering, commandsGathering = 4 * time.Millisecond, 16 * time.Millisecond
)

// outbox is what remains to be sent on one connection. The worker's lock guards its lists, and
// the methods that add to them do nothing on a nil outbox, as the next one starts from the tables.
type outbox struct {
	mu      *sync.Mutex
	drained *sync.Cond
	wakeUp  chan struct{}
	loads   chan *api.Load
	records *logrecords.Sender

	urgent    protocol.FromWorker
	finished  []*attempt
	streaming []*attempt
	gathering bool
	sending   bool

	sent  map[*attempt]*progress // the sender's own
	piece []byte                 // likewise; each frame's first piece is read into it
}

// newOutbox starts a connection's messages with the hello, and all that the server has not acknowledged.
func (w *worker) newOutbox() *outbox {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.dials++
	box := &outbox{mu: &w.mu, drained: &w.changed, wakeUp: make(chan struct{}, 1), sent: map[*attempt]*progress{}}
	box.loads, box.records = make(chan *api.Load, 1), &w.records
	w.records.Connect(box.wake)
	box.urgent = protocol.FromWorker{
		Hello: &protocol.Hello{Identity: w.identity, Dial: w.dials}, Jobs: slices.Collect(maps.Keys(w.jobs)), Leaving: w.leaving != "",
	}
	w.outbox = box
	box.unkillable(w.unkillable)
	for _, a := range slices.SortedFunc(maps.Values(w.attempts), func(a, b *attempt) int { return cmp.Compare(a.Attempt, b.Attempt) }) {
		box.urgent.Hello.Held = append(box.urgent.Hello.Held, a.Held)
		if a.pmi != nil {
			a.pmi.send(a.pmi.engine.Resend())
		}
		if a.report != nil {
			box.finish(a, true)
		} else {
			box.stream(a)
			box.ready(a.service.ready)
		}
	}
	return box
}

func (o *outbox) wake() {
	select {
	case o.wakeUp <- struct{}{}:
	default:
	}
}

func (o *outbox) leave() {
	if o != nil {
		o.urgent.Leaving = true
		o.wake()
	}
}

func (o *outbox) recalled(id protocol.AttemptID, returned bool) {
	if o == nil {
		return
	}
	if o.urgent.Recalled == nil {
		o.urgent.Recalled = &protocol.Recalled{}
	}
	if answer := o.urgent.Recalled; returned {
		answer.Returned = append(answer.Returned, id)
	} else {
		answer.Kept = append(answer.Kept, id)
	}
	o.wake()
}

func (o *outbox) signal(signal protocol.Signal) {
	if o != nil {
		o.urgent.Signals = append(o.urgent.Signals, signal)
		o.wake()
	}
}

func (o *outbox) ready(news *protocol.Ready) {
	if o != nil && news != nil {
		o.urgent.Ready = append(o.urgent.Ready, *news)
		o.wake()
	}
}

func (o *outbox) stacks(answer protocol.StacksAnswer) {
	if o != nil {
		o.urgent.Stacks = append(o.urgent.Stacks, answer)
		o.wake()
	}
}

// load drops a sample while the last one has yet to be sent.
func (o *outbox) load(load *api.Load) {
	if o != nil && len(o.loads) == 0 {
		o.loads <- load
	}
}

func (o *outbox) stream(a *attempt) {
	if o != nil && !slices.Contains(o.streaming, a) {
		o.streaming = append(o.streaming, a)
		o.wake()
	}
}

func (o *outbox) finish(a *attempt, urgent bool) {
	if o == nil {
		return
	}
	o.finished = append(o.finished, a)
	if urgent {
		o.wake()
	} else if !o.gathering {
		o.gathering = true
		if a.step.Source == task.Calls {
			time.AfterFunc(gathering, o.wake)
		} else {
			time.AfterFunc(commandsGathering, o.wake)
		}
	}
}

func (o *outbox) empty() bool {
	return !o.sending && !o.urgent.Leaving && o.urgent.Recalled == nil && len(o.finished) == 0
}

// send writes frames until the connection fails or done is closed.
func (o *outbox) send(conn io.Writer, done <-chan struct{}) {
	heartbeat := time.NewTicker(protocol.Heartbeat)
	defer heartbeat.Stop()
	for o.flush(conn) == nil {
		select {
		case <-o.wakeUp:
		case <-heartbeat.C:
			if wire.WriteFrame(conn, &protocol.FromWorker{}) != nil {
				return
			}
		case load := <-o.loads:
			if heartbeat.Reset(protocol.Heartbeat); wire.WriteFrame(conn, &protocol.FromWorker{Load: load}) != nil {
				return
			}
		case <-done:
			return
		}
	}
}

// flush writes frames until nothing is left.
func (o *outbox) flush(conn io.Writer) error {
	var finished, streaming []*attempt
	for first := true; ; first = false {
		o.mu.Lock()
		if !first && o.gathering && len(finished)+len(streaming) == 0 {
			o.mu.Unlock()
			return nil // a wake-up is due, for these and for any that are urgent
		}
		next := &frame{FromWorker: o.urgent}
		o.urgent, o.gathering = protocol.FromWorker{}, false
		finished, o.finished = append(finished, o.finished...), nil
		streaming, o.streaming = append(streaming, o.streaming...), nil
		streaming = slices.DeleteFunc(streaming, func(a *attempt) bool { return a.report != nil })
		records := o.records.Unsent() // after the reports are taken, so that it has all that their calls logged
		urgent := next.Hello != nil || next.Leaving || next.Recalled != nil || next.Signals != nil || next.Stacks != nil || next.Ready != nil || next.Unkillable != nil
		if o.sending = urgent || len(finished)+len(streaming)+len(records) > 0; !o.sending {
			o.drained.Broadcast()
			o.mu.Unlock()
			return nil
		}
		o.mu.Unlock()

		if err := next.addRecords(conn, records); err != nil {
			return err
		}
		// What does not fit goes to the back, so that one long output holds up no other report.
		finished = next.fill(finished, o.addFinished)
		streaming = next.fill(streaming, func(f *frame, a *attempt) bool { return o.addOutput(f, a, 0) })
		if err := wire.WriteFrame(conn, &next.FromWorker); err != nil {
			return err
		}
	}
}

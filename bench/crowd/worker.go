package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"net"
	"sync"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
	"github.com/sortie-hpc/sortie/internal/worker/uplink/mailbox"
)

const (
	redialDelay = 250 * time.Millisecond
	// serverTimeout is how long a worker goes on with no server.
	serverTimeout = 2 * time.Minute
)

// worker pretends to run tasks, and reports them through the real worker's mailbox.
type worker struct {
	*options
	random *rand.Rand
	sleeps map[task.JobID]time.Duration
	freeAt []time.Time // by core, as tasks that are sent ahead take turns

	mu        sync.Mutex
	conn      net.Conn
	heartbeat *time.Timer
	mailbox   *mailbox.Mailbox
	outgoing  *mailbox.Connection
}

func (w *worker) stayConnected() {
	for lastContact := time.Now(); ; time.Sleep(redialDelay/2 + rand.N(redialDelay)) {
		switch conn, err := w.dial(); {
		case errors.Is(err, errDown):
			return
		case err == nil:
			if left := w.serve(conn); left {
				return
			}
			lastContact = time.Now()
		case time.Since(lastContact) > serverTimeout:
			log.Fatal(err)
		}
	}
}

// dialling limits the dials at one time. Real workers have cores of their own for their half of a handshake,
// but here ten thousand workers would time out while they wait for each other's handshakes.
var dialling = make(chan struct{}, 1000)

var errDown = errors.New("the cluster is down")

func (w *worker) dial() (net.Conn, error) {
	dialling <- struct{}{}
	defer func() { <-dialling }()
	access, err := w.dir.Access()
	if err != nil || access.Stopped {
		return nil, errDown
	}
	return wire.Dial(context.Background(), access, wire.Frames)
}

// serve reports whether the worker was told to leave.
func (w *worker) serve(conn net.Conn) (left bool) {
	defer wire.Drop(conn)
	server := bufio.NewReader(conn)
	err := wire.ReadFrame(server, &protocol.Greeting{})
	if err == nil {
		w.update(func() { w.connect(conn) })
	}
	for err == nil && !left {
		var frame protocol.ToWorker
		err = wire.ReadFrame(server, &frame)
		w.update(func() { left = w.obey(&frame) })
	}
	return left
}

// update makes a change under the worker's lock, and then sends what is due.
func (w *worker) update(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
	for w.outgoing.Take(nil) {
		_ = w.outgoing.Write(w.send) // the reader notices a broken connection
	}
}

func (w *worker) connect(conn net.Conn) {
	w.conn, w.outgoing = conn, w.mailbox.Connect(nil)
	if w.heartbeat == nil {
		w.heartbeat = time.AfterFunc(protocol.Heartbeat, func() {
			w.update(func() { _ = w.send(&protocol.FromWorker{}) })
		})
	}
}

func (w *worker) send(frame *protocol.FromWorker) error {
	w.heartbeat.Reset(protocol.Heartbeat)
	return wire.WriteFrame(w.conn, frame)
}

func (w *worker) obey(frame *protocol.ToWorker) (left bool) {
	if frame.Refusal != "" {
		log.Fatal("the server refuses a worker: ", frame.Refusal)
	}
	if frame.SampleFor != 0 { // with no answer, `sortie workers` would wait for a sample
		_ = w.send(&protocol.FromWorker{Load: &api.Load{}})
	}
	now := time.Now()
	for _, order := range frame.Orders {
		switch {
		case order.Start != nil:
			w.pretend(order.Start, now)
		case order.Ack != 0:
			w.forget(order.Ack)
		case order.Recall != nil:
			for _, id := range order.Recall {
				w.mailbox.Keep(id)
			}
		case order.Welcome != nil:
			for _, id := range order.Welcome.Stale {
				w.forget(id)
			}
		case order.Leave:
			return true
		}
	}
	return false
}

func (w *worker) forget(id protocol.AttemptID) {
	w.mailbox.Drop(&mailbox.Entry{Held: protocol.Held{Attempt: id}})
}

// typicalOf reads the time of a job of sleeps from the job's command, which comes once on each connection.
func (w *worker) typicalOf(start *protocol.Assignment) time.Duration {
	if step := start.Step; step != nil && len(step.Argv) == 2 && step.Argv[0] == "sleep" {
		w.sleeps[start.Task.Job], _ = time.ParseDuration(step.Argv[1] + "s")
	}
	return cmp.Or(w.sleeps[start.Task.Job], w.typical)
}

func (w *worker) pretend(start *protocol.Assignment, began time.Time) {
	freeAt := &w.freeAt[start.Share.Cores[0]]
	if began.Before(*freeAt) {
		began = *freeAt
	}
	length := time.Duration((0.5 + w.random.Float64()) * float64(w.typicalOf(start)))
	*freeAt = began.Add(length)
	report := &protocol.Report{
		Attempt: start.Attempt,
		Ending:  task.Ending{Started: task.At(began), Ended: task.At(*freeAt), CPUTime: length * 9 / 10},
	}
	if w.failEvery > 0 && (start.Index+1)%w.failEvery == 0 {
		report.Ending.Cause, report.Ending.ExitCode, report.Ending.Reason = task.Exited, 1, "it exited with code 1"
		report.Product.Stderr.Rest = fmt.Appendf(nil, "case %d did not converge\n", start.Index)
	}
	entry := &mailbox.Entry{Held: start.Held}
	w.mailbox.Hold(entry)
	if length == 0 {
		w.mailbox.Report(entry, report, nil)
		return
	}
	time.AfterFunc(time.Until(*freeAt), func() {
		w.update(func() { w.mailbox.Report(entry, report, nil) })
	})
}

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
	"slices"
	"sync"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

const (
	redialPause = 250 * time.Millisecond
	patience    = 2 * time.Minute // with no server
)

type worker struct {
	*habits
	identity protocol.Identity
	random   *rand.Rand
	sleeps   map[task.JobID]time.Duration
	freeAt   []time.Time // by core, as tasks that are sent ahead take turns

	mu        sync.Mutex
	conn      net.Conn
	heartbeat *time.Timer
	dials     uint64
	held      map[protocol.AttemptID]*attempt // until they are acknowledged
}

type attempt struct {
	protocol.Held
	report protocol.Report
	ended  bool
}

func (w *worker) stayConnected() {
	for lastContact := time.Now(); ; time.Sleep(redialPause/2 + rand.N(redialPause)) {
		conn, err := w.dial()
		if errors.Is(err, errDown) {
			return
		}
		if err != nil {
			if time.Since(lastContact) > patience {
				log.Fatal(err)
			}
			continue
		}
		left := w.serve(conn)
		if wire.Drop(conn); left {
			return
		}
		lastContact = time.Now()
	}
}

// dialling bounds the dials at once. Real workers have cores of their own for their half of a
// handshake, and here ten thousand would time out waiting for each other's.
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
	server := bufio.NewReader(conn)
	if wire.ReadFrame(server, &protocol.Greeting{}) != nil {
		return false
	}
	w.greet(conn)
	for !left {
		var frame protocol.ToWorker
		if wire.ReadFrame(server, &frame) != nil {
			return false
		}
		if frame.Refusal != "" {
			log.Fatal("the server refuses a worker: ", frame.Refusal)
		}
		if frame.SampleFor != 0 { // or `sortie workers` would wait for a sample
			w.mu.Lock()
			w.send(&protocol.FromWorker{Load: &api.Load{}})
			w.mu.Unlock()
		}
		left = w.obey(frame.Orders)
	}
	return true
}

func (w *worker) greet(conn net.Conn) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.dials++; w.dials == 1 {
		w.heartbeat = time.AfterFunc(protocol.Heartbeat, func() {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.send(&protocol.FromWorker{})
		})
	}
	frame := &protocol.FromWorker{Hello: &protocol.Hello{Identity: w.identity, Dial: w.dials}}
	for _, a := range w.held {
		if frame.Hello.Held = append(frame.Hello.Held, a.Held); a.ended {
			frame.Reports = append(frame.Reports, a.report)
		}
	}
	slices.SortFunc(frame.Hello.Held, func(a, b protocol.Held) int { return cmp.Compare(a.Attempt, b.Attempt) })
	w.conn = conn
	w.send(frame)
}

func (w *worker) send(frame *protocol.FromWorker) {
	w.heartbeat.Reset(protocol.Heartbeat)
	_ = wire.WriteFrame(w.conn, frame) // the reader notices
}

func (w *worker) obey(orders []protocol.Order) (left bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	var answer protocol.FromWorker
	now := time.Now()
	for _, order := range orders {
		switch {
		case order.Start != nil:
			if a := w.pretend(order.Start, now); a.ended {
				answer.Reports = append(answer.Reports, a.report)
			}
		case order.Ack != 0:
			delete(w.held, order.Ack)
		case order.Recall != nil:
			answer.Recalled = cmp.Or(answer.Recalled, &protocol.Recalled{})
			answer.Recalled.Kept = append(answer.Recalled.Kept, order.Recall...)
		case order.Welcome != nil:
			for _, id := range order.Welcome.Stale {
				delete(w.held, id)
			}
		case order.Leave:
			return true
		}
	}
	if answer.Reports != nil || answer.Recalled != nil {
		w.send(&answer)
	}
	return false
}

// typicalOf reads the time of a job of sleeps from its command, which comes once on each connection.
func (w *worker) typicalOf(start *protocol.Assignment) time.Duration {
	if step := start.Step; step != nil && len(step.Argv) == 2 && step.Argv[0] == "sleep" {
		w.sleeps[start.Task.Job], _ = time.ParseDuration(step.Argv[1] + "s")
	}
	return cmp.Or(w.sleeps[start.Task.Job], w.typical)
}

func (w *worker) pretend(start *protocol.Assignment, began time.Time) *attempt {
	freeAt := &w.freeAt[start.Share.Cores[0]]
	if began.Before(*freeAt) {
		began = *freeAt
	}
	length := time.Duration((0.5 + w.random.Float64()) * float64(w.typicalOf(start)))
	*freeAt = began.Add(length)
	a := &attempt{Held: start.Held, ended: length == 0}
	a.report = protocol.Report{Attempt: a.Attempt, Ending: task.Ending{Started: task.At(began), Ended: task.At(*freeAt), CPUTime: length * 9 / 10}}
	if w.failEvery > 0 && (start.Index+1)%w.failEvery == 0 {
		a.report.Ending.Cause, a.report.Ending.ExitCode, a.report.Ending.Reason = task.Exited, 1, "it exited with code 1"
		a.report.Product.Stderr.Rest = fmt.Appendf(nil, "case %d did not converge\n", start.Index)
	}
	if w.held[a.Attempt] = a; !a.ended {
		time.AfterFunc(time.Until(*freeAt), func() {
			w.mu.Lock()
			defer w.mu.Unlock()
			a.ended = true
			w.send(&protocol.FromWorker{Reports: []protocol.Report{a.report}})
		})
	}
	return a
}

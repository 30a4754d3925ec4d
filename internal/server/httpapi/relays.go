package httpapi

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/server/reactor"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

const (
	// maxRelays bounds the memory of the relays, each of which holds two connections and their buffers.
	maxRelays = 2048
	// dialBackTimeout is how long a worker has to answer the request for a relay.
	dialBackTimeout = 10 * time.Second
)

// relays joins a process that cannot reach a worker's own port to a connection that the worker makes to the server.
// The loop only passes the request on to the worker, and never sees the bytes.
type relays struct {
	loop Loop
	room chan struct{} // has an element for each relay

	mu      sync.Mutex
	waiting map[uint64]chan net.Conn // for the workers that have yet to dial back
}

func newRelays(loop Loop) *relays {
	// Relays may take half of the descriptors that there are for workers.
	limit := min(wire.MaxWorkers()/4, maxRelays)
	return &relays{loop: loop, room: make(chan struct{}, limit), waiting: map[uint64]chan net.Conn{}}
}

// open serves the process that wants to reach a worker, for as long as the relay lasts.
func (h *relays) open(w http.ResponseWriter, r *http.Request) {
	select {
	case h.room <- struct{}{}:
		defer func() { <-h.room }()
	default:
		const format = "the server relays %d connections, which is its limit; let the nodes reach each other's ports"
		http.Error(w, fmt.Sprintf(format, cap(h.room)), http.StatusServiceUnavailable)
		return
	}
	worker, err := h.call(r.Context(), r.FormValue("worker"))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	defer wire.Drop(worker)
	caller, err := wire.AcceptUpgrade(w)
	if err != nil {
		return
	}
	defer wire.Drop(caller)
	// The two ends send each other heartbeats, so one of them closes a relay whose other end has died.
	ended := make(chan struct{}, 2)
	pass := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		ended <- struct{}{}
	}
	go pass(caller, worker)
	go pass(worker, caller)
	select {
	case <-ended:
	case <-h.loop.Done():
	}
}

// call asks the worker with a token to dial back, and returns that connection.
func (h *relays) call(ctx context.Context, token string) (net.Conn, error) {
	// The id is random, so that a late answer to an earlier server matches no relay.
	id, arrival := rand.Uint64(), make(chan net.Conn, 1)
	h.mu.Lock()
	h.waiting[id] = arrival
	h.mu.Unlock()
	connected := make(chan bool, 1)
	h.loop.Post(func(s *reactor.Reactor) {
		link := s.Links.Of(s.Core.View.WorkerWith(token))
		link.Send(&protocol.ToWorker{DialBack: []uint64{id}})
		connected <- link != nil
	})
	ctx, cancel := context.WithTimeout(ctx, dialBackTimeout)
	defer cancel()
	var failure error
	for failure == nil {
		select {
		case conn := <-arrival:
			return conn, nil
		case sent := <-connected:
			if !sent {
				failure = errors.New("the worker is not connected to the server")
			}
		case <-ctx.Done():
			failure = fmt.Errorf("the worker has not answered the server within %s", dialBackTimeout)
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.waiting, id)
	if len(arrival) > 0 {
		return <-arrival, nil
	}
	return nil, failure
}

// answer takes the connection of a worker that dials back. If nobody waits for it any more, it is closed at once.
func (h *relays) answer(w http.ResponseWriter, r *http.Request) {
	id, _ := strconv.ParseUint(r.PathValue("relay"), 10, 64)
	conn, err := wire.AcceptUpgrade(w)
	if err != nil {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if arrival := h.waiting[id]; arrival != nil {
		delete(h.waiting, id)
		arrival <- conn
	} else {
		wire.Drop(conn)
	}
}

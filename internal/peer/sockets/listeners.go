package sockets

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/sortie-hpc/sortie/internal/peer"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

const (
	// listenTimeout is how long a caller waits for an attempt to listen. The caller then asks the server again, because
	// the attempt may have ended.
	listenTimeout = 500 * time.Millisecond

	streamPattern = "POST /sockets/{target}"
	targetFormat  = "%d-%d-%d"
)

var errNotListening = errors.New("it is running, but takes no connection yet")

// listeners holds the attempts that listen on a worker.
type listeners struct {
	mu       sync.Mutex
	byTarget map[target]*listener
	added    chan struct{} // closed and replaced when one is added
}

type listener struct {
	conn    *net.UnixConn
	sending sync.Mutex // each message has its own deadline
}

func newListeners() *listeners {
	return &listeners{byTarget: map[target]*listener{}, added: make(chan struct{})}
}

// hold makes a connection the listener of an attempt, until ctx ends.
func (ls *listeners) hold(ctx context.Context, conn *net.UnixConn, t target) {
	l := &listener{conn: conn}
	ls.mu.Lock()
	ls.byTarget[t] = l
	close(ls.added)
	ls.added = make(chan struct{})
	ls.mu.Unlock()
	<-ctx.Done()
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.byTarget[t] == l {
		delete(ls.byTarget, t)
	}
}

// take returns a new socket whose other end the attempt's listener gets.
func (ls *listeners) take(ctx context.Context, t target) (*os.File, error) {
	ctx, cancel := context.WithTimeout(ctx, listenTimeout)
	defer cancel()
	for {
		ls.mu.Lock()
		l, added := ls.byTarget[t], ls.added
		ls.mu.Unlock()
		if l != nil {
			return l.newSocket()
		}
		select {
		case <-added:
		case <-ctx.Done():
			return nil, errNotListening
		}
	}
}

func (l *listener) newSocket() (*os.File, error) {
	ours, theirs, err := newPair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	deadline := time.Now().Add(listenTimeout)
	l.sending.Lock()
	defer l.sending.Unlock()
	_ = l.conn.SetWriteDeadline(deadline)
	if err := send(l.conn, reply{}, theirs); err != nil { // it has just closed, or has too many sockets to accept
		_ = ours.Close()
		return nil, errNotListening
	}
	return ours, nil
}

// serveLocal answers another gateway on this host.
func (ls *listeners) serveLocal(ctx context.Context, conn *net.UnixConn, t target) {
	socket, err := ls.take(ctx, t)
	if err != nil {
		_ = send(conn, reply{Reason: err.Error()}, nil)
		return
	}
	defer socket.Close()
	_ = send(conn, reply{}, socket)
}

// serveStream answers a gateway on another host, for as long as its stream lasts.
func (ls *listeners) serveStream(w http.ResponseWriter, r *http.Request) {
	var t target
	if _, err := fmt.Sscanf(r.PathValue("target"), targetFormat, &t.Job, &t.Ordinal, &t.Attempt); err != nil {
		http.Error(w, "the path names no attempt", http.StatusBadRequest)
		return
	}
	socket, err := ls.take(r.Context(), t)
	var local net.Conn
	if err == nil {
		local, err = connOf(socket)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	stream, err := wire.AcceptUpgrade(w)
	if err != nil {
		_ = local.Close()
		return
	}
	peer.Join(local, stream)
}

// connOf turns a socket into a connection, and closes the file.
func connOf(socket *os.File) (net.Conn, error) {
	defer socket.Close()
	return net.FileConn(socket)
}

package sockets

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/peer"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/unixmsg"
)

const (
	// retryInterval is the least time between two questions to the server about one connection.
	retryInterval = 250 * time.Millisecond
	// announceInterval is well within the time for which the server remembers a wait.
	announceInterval = time.Second
	// quietServer is how long the server may take before the caller is told that it waits for the server.
	quietServer = 2 * time.Second
	// takeTimeout is how long a worker on this host may take to answer, as when it has been suspended.
	takeTimeout = 5 * time.Second
)

func (r *request) question() api.PlaceQuestion {
	question := api.PlaceQuestion{Ordinal: r.Target.Ordinal, Client: r.Client, Wait: !r.NoWait}
	if r.Waiter != nil {
		question.Waiter = new(r.Waiter.task())
	}
	return question
}

// announceWait tells the server of a wait again and again, until ctx ends.
func (g *Gateway) announceWait(ctx context.Context, r *request) {
	for ctx.Err() == nil {
		next := time.Now().Add(announceInterval)
		_, _ = g.server.Place(ctx, r.Target.Job, r.question())
		sleepUntil(ctx, next)
	}
}

// connect tries until the caller has a socket to the task, or knows that it will get none, or has gone.
func (g *Gateway) connect(ctx context.Context, conn *net.UnixConn, r *request) {
	caller := &caller{conn: conn}
	for ctx.Err() == nil {
		next := time.Now().Add(retryInterval)
		slow := time.AfterFunc(quietServer, func() { caller.explain(reply{Reason: "the server does not answer"}) })
		place, err := g.server.Place(ctx, r.Target.Job, r.question())
		slow.Stop()
		switch _, refused := errors.AsType[*api.Error](err); {
		case refused:
			caller.finish(reply{State: unknown, Reason: err.Error()}, nil)
			return
		case err != nil:
			caller.explain(reply{Reason: err.Error()})
		case place.State.Final() || (r.NoWait && place.State != task.Running):
			caller.finish(reply{State: place.State, Reason: place.Reason}, nil)
			return
		case place.Worker == nil:
			caller.explain(reply{Reason: place.Reason})
		default:
			socket, err := g.open(ctx, &place, target{r.Target.Job, r.Target.Ordinal, place.Attempt})
			if err == nil {
				caller.finish(reply{State: task.Running}, socket)
				_ = socket.Close()
				return
			}
			caller.explain(reply{Reason: err.Error(), Unreachable: errors.Is(err, peer.ErrUnreachable)})
		}
		sleepUntil(ctx, next)
	}
}

// open returns a socket to an attempt, by the shortest way that works.
func (g *Gateway) open(ctx context.Context, place *api.Place, t target) (*os.File, error) {
	if place.Worker.Token == g.token {
		return g.listeners.take(ctx, t)
	}
	if peer.IsHere(*place.Worker) {
		if conn := dialHere(place.Socket); conn != nil {
			defer conn.Close()
			return takeHere(conn, t)
		}
	}
	path := "/sockets/" + fmt.Sprintf(targetFormat, t.Job, t.Ordinal, t.Attempt)
	stream, err := g.peers.Stream(ctx, *place.Worker, peer.DirectOrRelay, path)
	if err != nil {
		return nil, err
	}
	ours, theirs, err := newPair()
	if err != nil {
		return nil, errors.Join(err, stream.Close())
	}
	local, err := connOf(ours)
	if err != nil {
		return nil, errors.Join(err, stream.Close(), theirs.Close())
	}
	go peer.Join(local, stream)
	return theirs, nil
}

// dialHere connects to another gateway on this host. It returns nil if that cannot be seen, as from another job's /tmp.
func dialHere(path string) (conn *net.UnixConn) {
	err := unixmsg.ByShortName(network, path, func(address *net.UnixAddr) (err error) {
		conn, err = net.DialUnix(network, nil, address)
		return err
	})
	if err != nil {
		return nil
	}
	if !isOwnUser(conn) {
		_ = conn.Close()
		return nil
	}
	return conn
}

func takeHere(conn *net.UnixConn, t target) (socket *os.File, _ error) {
	_ = conn.SetDeadline(time.Now().Add(takeTimeout))
	var answer reply
	err := send(conn, request{Action: "take", Target: t}, nil)
	if err == nil {
		socket, err = receive(conn, &answer)
	}
	if err != nil {
		return nil, fmt.Errorf("its worker does not answer: %w", err)
	}
	if socket == nil {
		return nil, errors.New(answer.Reason)
	}
	return socket, nil
}

// caller is the process that waits for a connection. If it has gone, its request's context ends, so the errors of its
// replies can be dropped.
type caller struct {
	conn *net.UnixConn

	mu     sync.Mutex
	reason string
}

// explain tells the caller why it waits, unless it has been told.
func (c *caller) explain(why reply) {
	c.mu.Lock()
	defer c.mu.Unlock()
	why.Reason = shorten(why.Reason)
	if why.Reason != c.reason {
		c.reason = why.Reason
		_ = send(c.conn, why, nil)
	}
}

func (c *caller) finish(last reply, socket *os.File) {
	last.Reason = shorten(last.Reason)
	_ = send(c.conn, last, socket)
}

func shorten(reason string) string {
	return strings.ToValidUTF8(reason[:min(len(reason), maxReason)], "")
}

func sleepUntil(ctx context.Context, moment time.Time) {
	select {
	case <-time.After(time.Until(moment)):
	case <-ctx.Done():
	}
}

// Package peer is how a worker is reached by other workers and by the scripts' bridges. Each worker has a [Port], which
// speaks HTTP under the cluster's key, and a [Client] calls it. Where a port cannot be reached, the server relays the
// connection, and the same handlers answer.
//
// The folder sockets uses this to connect Python processes to running tasks.
package peer

import (
	"cmp"
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"sync"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

// maxAddresses is how many of a host's addresses its peers try. Each gets a head start over the next, and all must fit
// within [dialTimeout].
const maxAddresses = 8

// Port is a worker's own port. Any goroutine may use it.
type Port struct {
	*http.ServeMux
	peer     api.Peer
	listener *wire.Listener // nil if only the relay reaches the worker
	server   *http.Server
	arrivals arrivals
}

// Listen opens the port of the worker with a token, on the same network as the worker's server. If that fails, it logs
// why, and returns a port that answers only through the relay.
func Listen(server *wire.Access, token string) *Port {
	p := &Port{
		ServeMux: http.NewServeMux(), peer: api.Peer{Token: token},
		arrivals: arrivals{conns: make(chan net.Conn), closed: make(chan struct{})},
	}
	p.peer.Host, _ = os.Hostname()
	p.server = &http.Server{Handler: p.ServeMux, ErrorLog: log.New(io.Discard, "", 0)}
	go p.server.Serve(&p.arrivals) //nolint:errcheck // it returns only when the port is closed
	if err := p.listen(server); err != nil {
		const format = "worker on %s: cannot open its port (%v), so its data will pass through the server"
		log.Printf(format, p.peer.Host, err)
	}
	return p
}

func (p *Port) listen(server *wire.Access) (err error) {
	reach, own := wire.Reach{Outside: len(server.Addresses) > 0}, addressToward(server)
	if reach.Outside && server.Interface != "" {
		// The server's network may have another name on this host.
		reach.Interface = cmp.Or(wire.InterfaceOf(own), server.Interface)
	}
	ports := cmp.Or(os.Getenv(wire.WorkerPortsVariable), server.WorkerPorts)
	p.listener, err = wire.ListenAsWorker(server.Key, reach, ports, p.peer.Token)
	if err != nil {
		return err
	}
	addresses := slices.Clone(p.listener.Addresses)
	if i := slices.Index(addresses, own); i > 0 {
		addresses[0], addresses[i] = addresses[i], addresses[0]
	}
	p.peer.Addresses, p.peer.Port = addresses[:min(len(addresses), maxAddresses)], p.listener.Port
	go func() {
		for conn, err := p.listener.Accept(); err == nil; conn, err = p.listener.Accept() {
			p.arrivals.add(conn)
		}
	}()
	return nil
}

// addressToward returns the address from which this host would reach a server, or "". It sends nothing, and it looks up
// no name, because the worker's start would wait for that.
func addressToward(server *wire.Access) string {
	for _, address := range server.Addresses {
		if net.ParseIP(address) == nil {
			continue
		}
		if route, err := net.Dial("udp", net.JoinHostPort(address, strconv.Itoa(server.Port))); err == nil {
			_ = route.Close()
			return route.LocalAddr().(*net.UDPAddr).IP.String()
		}
	}
	return ""
}

// Peer says how to reach the port.
func (p *Port) Peer() api.Peer { return p.peer }

// DialBack serves one relayed connection, which it gets from answer. If that fails, the server tells the caller.
func (p *Port) DialBack(answer func(context.Context, uint64) (net.Conn, error), relay uint64) {
	ctx, cancel := context.WithTimeout(context.Background(), relayTimeout)
	defer cancel()
	if conn, err := answer(ctx, relay); err == nil {
		p.arrivals.add(conn)
	}
}

// Close closes the port and its connections, except for those that have become streams.
func (p *Port) Close() {
	if p.listener != nil {
		_ = p.listener.Close()
	}
	_ = p.server.Close()
}

// arrivals is a [net.Listener] of the connections to a port, both direct and relayed.
type arrivals struct {
	conns   chan net.Conn
	closed  chan struct{}
	closing sync.Once
}

func (a *arrivals) add(below net.Conn) {
	c := newConn(below, func() {})
	select {
	case a.conns <- c:
	case <-a.closed:
		_ = c.Close()
	}
}

func (a *arrivals) Accept() (net.Conn, error) {
	select {
	case c := <-a.conns:
		return c, nil
	case <-a.closed:
		return nil, net.ErrClosed
	}
}

func (a *arrivals) Close() error {
	a.closing.Do(func() { close(a.closed) })
	return nil
}

func (a *arrivals) Addr() net.Addr { return &net.TCPAddr{} }

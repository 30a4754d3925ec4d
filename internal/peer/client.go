package peer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

const (
	// dialTimeout is short, because another source or the relay can take the place of a peer that does not answer.
	dialTimeout = 2 * time.Second
	// relayTimeout is longer than the server waits for a worker to dial back.
	relayTimeout = 20 * time.Second
	// stallTimeout ends a transfer whose source is alive but sends nothing, as when its disk has hung.
	stallTimeout = time.Minute
	// idleTimeout is short, because each open connection costs a heartbeat a second.
	idleTimeout = 15 * time.Second
	maxIdle     = 64
)

// ErrUnreachable says that there is no connection to a peer.
var ErrUnreachable = errors.New("the worker cannot be reached")

// Refusal is an answer of a peer's handler with another status than success.
type Refusal = wire.Refusal

// Route says which ways to a peer a request may take.
type Route bool

// The routes. A caller that has other sources tries them before it burdens the server.
const (
	Direct        Route = false
	DirectOrRelay Route = true
)

// Relay connects to the worker with a token through the server.
type Relay func(ctx context.Context, token string) (net.Conn, error)

// Client calls the ports of workers. It tries each request once. Any goroutine may use it.
type Client struct {
	key             wire.Key
	relay           Relay
	direct, relayed *http.Transport
	unreachable     unreachable
}

// NewClient returns a client. Without a key it uses only the relay, and without a relay only direct connections.
func NewClient(key wire.Key, relay Relay) *Client {
	c := &Client{key: key, relay: relay}
	c.direct, c.relayed = newTransport(c.dialDirect), newTransport(c.dialRelay)
	return c
}

// IsHere reports whether a peer is on a host with this host's name.
func IsHere(to api.Peer) bool {
	host, _ := os.Hostname()
	return host == to.Host
}

// peerKey holds, in a request's context, the peer to dial if the pool has no connection to it.
type peerKey struct{}

func newTransport(dial func(context.Context, api.Peer) (net.Conn, error)) *http.Transport {
	return &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dial(ctx, ctx.Value(peerKey{}).(api.Peer))
		},
		MaxIdleConns: maxIdle, MaxIdleConnsPerHost: 8, IdleConnTimeout: idleTimeout, DisableCompression: true,
	}
}

func (c *Client) dialDirect(ctx context.Context, to api.Peer) (net.Conn, error) {
	if c.key == "" || to.Port == 0 {
		return nil, fmt.Errorf("%w: only the server's relay leads to %s", ErrUnreachable, to.Host)
	}
	if err := c.unreachable.recent(to.Token); err != nil {
		return nil, err
	}
	dialing, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	access := &wire.Access{Host: to.Host, Addresses: to.Addresses, Port: to.Port, Key: c.key}
	below, err := wire.Dial(dialing, access, wire.PeerProtocol(to.Token))
	if ctx.Err() != nil && err != nil {
		return nil, context.Cause(ctx)
	}
	if failure, ok := errors.AsType[*wire.UnreachableError](err); ok {
		err = fmt.Errorf("%w on %s (%s)", ErrUnreachable, to.Host, strings.Join(failure.Answers, "; "))
		c.unreachable.note(to.Token, err)
	}
	if err != nil {
		return nil, err
	}
	c.unreachable.forget(to.Token)
	return newConn(below, func() { c.unreachable.note(to.Token, errSilent) }), nil
}

func (c *Client) dialRelay(ctx context.Context, to api.Peer) (net.Conn, error) {
	relaying, cancel := context.WithTimeout(ctx, relayTimeout)
	defer cancel()
	below, err := c.relay(relaying, to.Token)
	if ctx.Err() != nil && err != nil {
		return nil, context.Cause(ctx)
	}
	if err != nil {
		//nolint:errorlint // a refusal of the server must not pass for one of the peer's handlers
		return nil, fmt.Errorf("%w on %s, not even through the server (%v)", ErrUnreachable, to.Host, err)
	}
	return newConn(below, func() {}), nil
}

// mayRelay reports whether a request whose direct try ended with some error goes on to the relay.
func (c *Client) mayRelay(route Route, err error) bool {
	return route == DirectOrRelay && c.relay != nil && errors.Is(err, ErrUnreachable)
}

// Get requests a path from a peer. Its error may be [ErrUnreachable] or a [*Refusal].
func (c *Client) Get(ctx context.Context, to api.Peer, route Route, path string) (*Body, error) {
	body, err := get(ctx, c.direct, to, path)
	if !c.mayRelay(route, err) {
		return body, err
	}
	body, err = get(ctx, c.relayed, to, path)
	if err == nil {
		body.Relayed = true
	}
	return body, err
}

// Stream posts to a path whose handler calls [wire.AcceptUpgrade], and returns the plain byte stream to that handler.
// The stream outlives ctx. The errors are those of [Client.Get].
func (c *Client) Stream(ctx context.Context, to api.Peer, route Route, path string) (net.Conn, error) {
	stream, err := c.dialDirect(ctx, to)
	if c.mayRelay(route, err) {
		stream, err = c.dialRelay(ctx, to)
	}
	if err != nil {
		return nil, err
	}
	if err := wire.Upgrade(ctx, stream, path); err != nil {
		_ = stream.Close()
		return nil, err
	}
	return stream, nil
}

// Body is a peer's answer. The caller must close it.
type Body struct {
	Size    int64 // or -1 if the handler has not said
	Header  http.Header
	Relayed bool

	content io.ReadCloser
	stall   *time.Timer // runs only while the caller waits for the peer
	cancel  context.CancelCauseFunc
}

func get(ctx context.Context, transport *http.Transport, to api.Peer, path string) (*Body, error) {
	ctx, cancel := context.WithCancelCause(context.WithValue(ctx, peerKey{}, to))
	// The transport pools its connections by the host in the URL.
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+to.Token+path, nil)
	if err != nil {
		cancel(nil)
		return nil, err
	}
	stall := time.AfterFunc(stallTimeout, func() {
		cancel(fmt.Errorf("the worker on %s has sent nothing for %s", to.Host, stallTimeout))
	})
	defer stall.Stop()
	answer, err := transport.RoundTrip(request) //nolint:bodyclose // the Body does, or ReadRefusal
	if err == nil && answer.StatusCode != http.StatusOK {
		err = wire.ReadRefusal(answer)
	}
	if err != nil {
		cancel(nil)
		return nil, err
	}
	return &Body{
		Size: answer.ContentLength, Header: answer.Header, content: answer.Body, stall: stall, cancel: cancel,
	}, nil
}

func (b *Body) Read(into []byte) (int, error) {
	b.stall.Reset(stallTimeout)
	defer b.stall.Stop()
	return b.content.Read(into)
}

// Close frees the connection for the next request, if the body was read to its end.
func (b *Body) Close() error {
	defer b.cancel(nil)
	return b.content.Close()
}

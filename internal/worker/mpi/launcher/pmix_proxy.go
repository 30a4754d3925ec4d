package launcher

import (
	"context"
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/sortie-hpc/sortie/internal/system/lazy"
)

// PMIxProxy stands between a node's ranks and their launcher's server of PMIx, to learn whether any rank calls it.
// It passes all bytes on unread. The zero value is ready.
type PMIxProxy struct {
	server, own string // addresses
	called      atomic.Bool
}

var serverURI = lazy.Regexp(`^PMIX_SERVER_URI\d*=.*;tcp4://(127\.0\.0\.1:\d+)$`)

// Divert changes what a launcher gives a rank, so that the rank calls the proxy. It serves until ctx ends.
func (p *PMIxProxy) Divert(ctx context.Context, given []string) ([]string, error) {
	given = slices.Clone(given)
	for i, variable := range given {
		match := serverURI().FindStringSubmatch(variable)
		if match == nil {
			continue
		}
		if p.server == "" {
			listener, err := new(net.ListenConfig).Listen(ctx, "tcp4", "127.0.0.1:0")
			if err != nil {
				return nil, err
			}
			context.AfterFunc(ctx, func() { _ = listener.Close() })
			p.server, p.own = match[1], listener.Addr().String()
			go p.accept(ctx, listener)
		}
		if match[1] == p.server {
			given[i] = strings.TrimSuffix(variable, p.server) + p.own
		}
	}
	return given, nil
}

// Serves reports whether some rank has been diverted.
func (p *PMIxProxy) Serves() bool { return p.server != "" }

// Called reports whether any rank has connected.
func (p *PMIxProxy) Called() bool { return p.called.Load() }

func (p *PMIxProxy) accept(ctx context.Context, listener net.Listener) {
	defer listener.Close() // so that a rank fails and does not hang, should there be no descriptor for it
	for {
		rank, err := listener.Accept()
		if err != nil {
			return
		}
		p.called.Store(true)
		go p.forward(ctx, rank)
	}
}

func (p *PMIxProxy) forward(ctx context.Context, rank net.Conn) {
	defer rank.Close()
	server, err := new(net.Dialer).DialContext(ctx, "tcp4", p.server)
	if err != nil {
		return
	}
	defer server.Close()
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	go func() {
		pass(server, rank)
		_ = server.(*net.TCPConn).CloseWrite()
	}()
	pass(rank, server)
}

// pass copies bytes. It hides that both ends are sockets, because io.Copy would otherwise hold a pipe for each
// direction.
func pass(to io.Writer, from io.Reader) {
	_, _ = io.Copy(struct{ io.Writer }{to}, struct{ io.Reader }{from})
}

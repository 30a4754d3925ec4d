package bridge

import (
	"context"
	"io"
	"log"
	"os"
	"sync"

	"github.com/sortie-hpc/sortie/internal/client/tunnel"
	"github.com/sortie-hpc/sortie/internal/server/dashboard"
)

// localPage is a dashboard that the bridge serves, for a server on another host.
type localPage struct {
	sync.Mutex
	*dashboard.Dashboard
}

// dashboard answers with an address that works on this host, and the tunnel to this host unless it is the user's own.
func (b *bridge) dashboard(ctx context.Context, m *message) {
	here, _ := os.Hostname()
	port, token, err := b.openDashboard(ctx, here)
	answer := reply{URL: tunnel.URL(port, token)}
	if err == nil && b.far == nil {
		forwards := []string{tunnel.Loopback(port)}
		for _, other := range m.Ports {
			forwards = append(forwards, tunnel.Loopback(other))
		}
		answer.SSH = tunnel.RouteTo(ctx, here, false).Command(forwards...)
	}
	b.answer(m, answer, err)
}

func (b *bridge) openDashboard(ctx context.Context, here string) (port int, token string, _ error) {
	server, err := b.client.Server(ctx)
	if err != nil {
		return 0, "", err
	}
	if b.far == nil && server.Host == here {
		page, err := b.client.Dashboard(ctx)
		return page.Port, page.Token, err
	}
	b.page.Lock()
	defer b.page.Unlock()
	if b.page.Dashboard == nil {
		if b.page.Dashboard, err = dashboard.Open(b.client.Conn.Proxy(), log.New(io.Discard, "", 0)); err != nil {
			return 0, "", err
		}
	}
	return b.page.Port, b.page.Token, nil
}

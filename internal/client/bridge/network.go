package bridge

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"sync"

	"github.com/sortie-hpc/sortie/internal/client/cluster"
	"github.com/sortie-hpc/sortie/internal/client/tunnel"
	"github.com/sortie-hpc/sortie/internal/server/dashboard"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

// network answers Python's questions about addresses: of this host, and of the dashboard. Any goroutine may use it.
type network struct {
	session *cluster.Session

	mu   sync.Mutex
	page *dashboard.Dashboard // served by this process, for a server on another host
}

// hosts returns the addresses at which workers may reach this host. If the server is on this host, those are the
// server's addresses, of which there are none when all workers are on this host too.
func (n *network) hosts() ([]string, error) {
	if remote := n.session.Remote; remote != nil {
		return nil, fmt.Errorf("the workers of %s cannot reach this machine; run the program there", remote)
	}
	if access, err := n.session.Dir.Access(); err == nil && access.Here() {
		return access.Addresses, nil
	}
	host, err := os.Hostname()
	addresses, _ := wire.OutsideAddresses("") // for nodes that cannot look the name up
	return append([]string{host}, addresses...), err
}

// dashboard returns an address of the dashboard that works on this host. Unless this host is the user's own machine,
// it also returns an ssh command that tunnels to the dashboard and to some other ports.
func (n *network) dashboard(ctx context.Context, otherPorts []int) (reply, error) {
	here, _ := os.Hostname()
	port, token, err := n.openDashboard(ctx, here)
	answer := reply{URL: tunnel.URL(port, token)}
	if err == nil && n.session.Remote == nil {
		forwards := []string{tunnel.Loopback(port)}
		for _, other := range otherPorts {
			forwards = append(forwards, tunnel.Loopback(other))
		}
		answer.SSH = tunnel.RouteTo(ctx, here, false).Command(forwards...)
	}
	return answer, err
}

func (n *network) openDashboard(ctx context.Context, here string) (port int, token string, _ error) {
	c := n.session.Client
	server, err := c.Server(ctx)
	if err != nil {
		return 0, "", err
	}
	if n.session.Remote == nil && server.Host == here {
		page, err := c.Dashboard(ctx)
		return page.Port, page.Token, err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.page == nil {
		n.page, err = dashboard.Open(c.Conn.Proxy(), log.New(io.Discard, "", 0))
	}
	if err != nil {
		return 0, "", err
	}
	return n.page.Port, n.page.Token, nil
}

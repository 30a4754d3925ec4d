package httpapi

import (
	"log"
	"net/http"
	"sync"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/server/dashboard"
	"github.com/sortie-hpc/sortie/internal/server/inbox"
)

// dashboardPort opens the dashboard's port when someone first asks for it.
type dashboardPort struct {
	api  http.Handler
	host string
	log  *log.Logger

	mu        sync.Mutex
	dashboard *dashboard.Dashboard
	closed    bool
}

func (p *dashboardPort) open(*http.Request) (_ any, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil, inbox.ErrStopped
	}
	if p.dashboard == nil {
		p.dashboard, err = dashboard.Open(p.api, p.log)
	}
	if err != nil {
		return nil, err
	}
	return api.Dashboard{Host: p.host, Port: p.dashboard.Port, Token: p.dashboard.Token}, nil
}

// CloseDashboard closes the dashboard's port for good.
func (a *API) CloseDashboard() {
	p := a.dashboard
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	if p.dashboard != nil {
		p.dashboard.Close()
	}
}

package server

import (
	"net/http"
	"sync"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/server/dashboard"
)

// page is the dashboard, which opens no port until someone asks for it.
type page struct {
	mu     sync.Mutex
	open   *dashboard.Dashboard
	closed bool
}

func (s *Server) postDashboard(*http.Request) (_ any, err error) {
	s.page.mu.Lock()
	defer s.page.mu.Unlock()
	if s.page.closed {
		return nil, errStopped
	}
	if s.page.open == nil {
		if s.page.open, err = dashboard.Open(s.http.Handler, s.Log); err != nil {
			return nil, err
		}
	}
	return api.Dashboard{Host: s.identity.Host, Port: s.page.open.Port, Token: s.page.open.Token}, nil
}

func (p *page) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed = true; p.open != nil {
		p.open.Close()
	}
}

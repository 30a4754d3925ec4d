package server

import (
	"errors"
	"time"

	"github.com/sortie-hpc/sortie/internal/clusterdir"
)

// pulse renews the server's claim on its directory. The loop drives it, so a server that hangs stops
// showing signs of life. It waits for no other chore, as a slow one would make a live server seem hung.
type pulse struct {
	last time.Time
	busy bool
}

func (p *pulse) beat(s *Server, now time.Time) {
	if p.busy || now.Sub(p.last) < clusterdir.Pulse {
		return
	}
	p.last, p.busy = now, true
	go func() {
		err := s.claim.Renew()
		s.post(func() {
			p.busy = false
			if errors.Is(err, clusterdir.ErrDeposed) {
				s.fail(err)
			}
		})
	}()
}

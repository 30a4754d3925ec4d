package server

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
)

// A claim must be missing for so long before it is made again, or the directory counts as deleted. It takes longer when
// the folder above is missing too, as the file system may only have been unmounted for a while.
const deletedAfter, unmountedAfter = 5 * time.Second, time.Minute

// pulse renews the server's claim on its directory. The loop drives it, so a server that hangs stops
// showing signs of life. It waits for no other chore, as a slow one would make a live server seem hung.
type pulse struct {
	last time.Time
	busy bool

	// These belong to the renewal that is under way.
	complaint    string
	missingSince time.Time
}

// late is how long the renewal that is under way has taken.
func (p *pulse) late(now time.Time) time.Duration {
	if !p.busy {
		return 0
	}
	return now.Sub(p.last)
}

func (p *pulse) beat(s *Server, now time.Time) {
	if p.busy || now.Sub(p.last) < clusterdir.RenewInterval {
		return
	}
	p.last, p.busy = now, true
	go func() {
		err := s.claim.Renew()
		p.logChange(s, err)
		if p.missingForGood(s.Dir, err) {
			err = s.claim.Restore()
		}
		s.post(func() {
			switch p.busy = false; {
			case errors.Is(err, clusterdir.ErrOrphaned):
				s.giveUp(fmt.Errorf("its directory %s was deleted or moved", s.Dir))
			case errors.Is(err, clusterdir.ErrSuperseded):
				s.fail(err)
			}
			s.watchDisk(time.Now())
		})
	}()
}

func (p *pulse) logChange(s *Server, err error) {
	switch {
	case err != nil && err.Error() != p.complaint:
		p.complaint = err.Error()
		s.Log.Printf("cannot renew the claim on %s, so another server may take this one for dead: %v", s.Dir, err)
	case err == nil && p.complaint != "":
		p.complaint = ""
		s.Log.Printf("the claim on %s is renewed again", s.Dir)
	}
}

func (p *pulse) missingForGood(dir clusterdir.Dir, err error) bool {
	if !errors.Is(err, clusterdir.ErrClaimMissing) {
		p.missingSince = time.Time{}
		return false
	}
	if p.missingSince.IsZero() {
		p.missingSince = time.Now()
	}
	_, err = os.Stat(filepath.Dir(string(dir)))
	return time.Since(p.missingSince) > unmountedAfter || (err == nil && time.Since(p.missingSince) > deletedAfter)
}

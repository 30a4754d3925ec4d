package server

import (
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/sortie-hpc/sortie/internal/server/reactor"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
)

// A claim must be missing for deletedAfter before it is made again, or before the directory counts as deleted.
// If the folder above is missing too, the wait is unmountedAfter, as the file system may only be unmounted for a while.
const deletedAfter, unmountedAfter = 5 * time.Second, time.Minute

// claimRenewal renews the server's claim on its directory. The loop starts each renewal, so a server that hangs stops
// showing signs of life. A renewal is not one of the chores, as a slow chore would make a live server seem hung.
type claimRenewal struct {
	claim *clusterdir.Claim
	dir   clusterdir.Dir
	log   *log.Logger

	// These belong to the loop.
	last    time.Time
	running bool

	// These belong to the renewal that is running.
	lastError    string
	missingSince time.Time
}

// due reports whether a renewal should start now, and if so counts it as running.
func (c *claimRenewal) due(now time.Time) bool {
	if c.running || now.Sub(c.last) < clusterdir.RenewInterval {
		return false
	}
	c.last, c.running = now, true
	return true
}

// renewClaim runs one renewal beside the loop, and stops the server if the directory is no longer its own.
func (s *Server) renewClaim() {
	err := s.renewal.renew()
	s.inbox.Post(func(r *reactor.Reactor) {
		s.renewal.running = false
		switch {
		case errors.Is(err, clusterdir.ErrOrphaned):
			s.giveUp(fmt.Errorf("its directory %s was deleted or moved", s.config.Dir))
		case errors.Is(err, clusterdir.ErrSuperseded):
			s.fail(err)
		}
		r.Disk.NoteRenewal(time.Time{})
		r.CheckDisk()
	})
}

func (c *claimRenewal) renew() error {
	err := c.claim.Renew()
	switch {
	case err != nil && err.Error() != c.lastError:
		c.lastError = err.Error()
		c.log.Printf("cannot renew the claim on %s, so another server may take this one for dead: %v", c.dir, err)
	case err == nil && c.lastError != "":
		c.lastError = ""
		c.log.Printf("the claim on %s is renewed again", c.dir)
	}
	if c.missingForGood(err, time.Now()) {
		return c.claim.Restore()
	}
	return err
}

func (c *claimRenewal) missingForGood(err error, now time.Time) bool {
	if !errors.Is(err, clusterdir.ErrClaimMissing) {
		c.missingSince = time.Time{}
		return false
	}
	if c.missingSince.IsZero() {
		c.missingSince = now
	}
	_, err = os.Stat(filepath.Dir(string(c.dir)))
	missingFor := now.Sub(c.missingSince)
	return missingFor > unmountedAfter || (err == nil && missingFor > deletedAfter)
}

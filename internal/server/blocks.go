package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/provider/fleet"
)

// releasePatience is how long a stopping server waits for its schedulers to let its blocks go.
const releasePatience = 45 * time.Second

func (s *Server) runFleet() {
	fleet.Run(fleet.Config{
		Access: s.Access(), Prefix: provider.TagPrefix(s.claim.Access.Key), Log: s.Log, Stopped: s.done,
		DiskFull: func(err error) { s.post(func() { s.noteWriteFailure(err) }) },
		Ask: func(event func(*core.State)) error {
			return s.ask(evenIfStalled(context.Background()), func() { event(s.core) })
		},
	})
}

func (s *Server) awaitBlocks() error {
	var left []string
	_ = s.await(evenIfStalled(context.Background()), releasePatience, func() bool {
		left = nil
		for _, b := range s.core.BlockViews() {
			if !core.BlockState(b.State).Over() {
				left = append(left, fmt.Sprintf("%s of pool %s", cmp.Or(b.SchedulerID, fmt.Sprint("block ", b.ID)), b.Pool))
			}
		}
		return !s.core.HasErrands()
	})
	if left == nil {
		return nil
	}
	return fmt.Errorf("the scheduler has not confirmed the end of %s (see %s); run `sortie down --dir %s` again later",
		strings.Join(left, ", "), s.Dir.Log(), s.Dir)
}

func (s *Server) getBlocks(r *http.Request) (any, error) {
	var blocks []api.Block
	err := s.ask(r.Context(), func() { blocks = s.core.BlockViews() })
	return blocks, err
}

func (s *Server) getUsage(r *http.Request) (any, error) {
	var usage api.Usage
	err := s.ask(r.Context(), func() { usage = s.core.UsageView() })
	return usage, err
}

var errNoSite = errors.New("this cluster has no site file; start it with `sortie up --site FILE`")

func (s *Server) postResume(r *http.Request) (any, error) {
	if s.Site == nil {
		return nil, errNoSite
	}
	var refusal error
	err := s.ask(r.Context(), func() { refusal = s.core.Resume(r.FormValue("pool")) })
	return struct{}{}, cmp.Or(err, refusal)
}

// postReload leaves the pools as they are if the file has a fault.
func (s *Server) postReload(r *http.Request) (any, error) {
	if s.Site == nil {
		return nil, errNoSite
	}
	read, err := s.ReadSite()
	if err != nil {
		return nil, err
	}
	if read.Interface != s.Site.Interface || read.Address != s.Site.Address {
		return nil, errors.New("a running server cannot move to another interface or address; use `sortie down` and `sortie up`")
	}
	return struct{}{}, s.ask(r.Context(), func() {
		s.core.SetSite(read, provider.TagPrefix(s.claim.Access.Key))
		s.reloaded.Store(read)
	})
}

// siteChanged reports whether a reload would make a difference, or find a fault.
// An embedded server's file may be a pipe, which can be read only once.
func (s *Server) siteChanged() bool {
	if s.ReadSite == nil || s.Embedded {
		return false
	}
	read, err := s.ReadSite()
	return err != nil || !reflect.DeepEqual(read, cmp.Or(s.reloaded.Load(), s.Site))
}

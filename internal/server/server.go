// Package server joins the core to the disk and the network. Start with [Start].
//
// One goroutine, the loop in loop.go, owns the core. Workers' connections (links.go) and HTTP
// handlers (routes.go) send it closures, and nothing is told to anyone before the records that it
// rests on are committed (commit.go).
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sortie-hpc/sortie/internal/activity"
	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/clusterdir"
	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/journal"
	"github.com/sortie-hpc/sortie/internal/output"
	"github.com/sortie-hpc/sortie/internal/placement"
	"github.com/sortie-hpc/sortie/internal/provider/local"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/version"
	"github.com/sortie-hpc/sortie/internal/wire"
)

// drainPatience is how long workers have to end their tasks and leave.
const drainPatience = 10 * time.Second

// Config says what kind of server to be.
type Config struct {
	Dir   clusterdir.Dir
	Reach wire.Reach
	// An Embedded server runs only the jobs submitted to it, and its workers end with it.
	Embedded bool
	// An Ephemeral one keeps no journal and syncs nothing, as its directory is removed afterwards.
	Ephemeral bool
	// A Draining one starts no task. It exists to let the workers of a dead server go.
	Draining bool
	// UntilIdle closes [Server.Idle] when the last job has ended. WasUntilIdle says that the
	// last server had it, and [Start] then sets it, unless that job has ended already.
	UntilIdle, WasUntilIdle bool
	Local                   local.Workers
	// Site is where blocks come from, or nil. ReadSite reads its file again.
	Site     *site.Site
	ReadSite func() (*site.Site, error)
	Log      *log.Logger
	// Settle, if set, is called once the directory is this server's, and before any request is answered.
	Settle func(untilIdle bool) error
}

// Server is a running server.
type Server struct {
	Config
	identity api.Server
	claim    *clusterdir.Claim
	journal  *journal.Journal
	store    *output.Store
	blobs    output.Blobs
	activity *activity.Log
	http     *http.Server
	page     page

	events   chan func()
	glances  chan *waiter
	arrivals chan arrival  // apart from events, so that a question does not wait behind every worker
	done     chan struct{} // closed when the loop has ended
	released chan struct{} // then, when the directory is free for another server
	stopped  chan struct{} // and last, when no request is served any more
	failure  error
	fleet    sync.WaitGroup
	downed   atomic.Bool
	reloaded atomic.Pointer[site.Site] // what has replaced Site

	// The loop owns the rest.
	core      *core.State
	quit      bool
	suspended bool
	crowded   bool // a worker was refused for want of descriptors
	waiters   []*waiter
	links     map[placement.WorkerID]*link
	underway  map[core.AttemptID]*underway
	listings  map[task.JobID]listing
	inquiries map[uint64]*inquiry
	records   logRecords
	committer
	compactor
	locals   locals
	chores   chores
	pulse    pulse
	idleness idleness
	heeded   time.Time
	entry    []byte // the buffer of the last entry in the history
}

func newServer(config Config) *Server {
	if config.Log == nil {
		config.Log = log.New(io.Discard, "", 0)
	}
	return &Server{
		Config: config, core: core.New(), identity: api.Server{Version: version.Release},
		blobs:  output.Blobs{Dir: config.Dir.Blobs(), Durable: !config.Ephemeral},
		events: make(chan func(), maxEvents), arrivals: make(chan arrival, maxEvents), glances: make(chan *waiter, maxEvents),
		done: make(chan struct{}), released: make(chan struct{}), stopped: make(chan struct{}),
		links: map[placement.WorkerID]*link{}, underway: map[core.AttemptID]*underway{}, listings: map[task.JobID]listing{},
		inquiries: map[uint64]*inquiry{}, idleness: idleness{reached: make(chan struct{})},
	}
}

func (s *Server) replay() error {
	s.store = output.OpenStore(s.Dir.Output(), !s.Ephemeral)
	s.activity = activity.Open(s.Dir.Activity(), s.identity.Epoch)
	return journal.Read(s.Dir.Journal(), s.core.Restore, s.core.Replay)
}

// Start claims the directory, recovers what is in it, and returns once the server serves.
func Start(ctx context.Context, config Config) (*Server, error) {
	s := newServer(config)
	var err error
	s.claim, err = s.Dir.Claim(ctx, s.Reach, wire.Access{Embedded: s.Embedded, Ephemeral: s.Ephemeral})
	if err != nil {
		return nil, explainDisk(s.Dir, err)
	}
	access := &s.claim.Access
	s.identity.PID, s.identity.Host, s.identity.Epoch, s.identity.Embedded = access.PID, access.Host, access.Epoch, s.Embedded
	if err = s.replay(); err == nil && !s.Ephemeral {
		s.journal, err = journal.Create(s.Dir.Journal(), access.Epoch, s.core.Snapshot(), true)
	}
	if err != nil {
		err = explainDisk(s.Dir, err)
		s.claim.Release(err, false)
		return nil, err
	}
	s.core.Advance(task.At(time.Now()))
	s.records = newLogRecords(access.Epoch)
	s.core.Begin(access.Epoch, s.Embedded, history{s})
	s.idleness.used, _ = s.core.Business()
	s.UntilIdle = s.UntilIdle || (s.WasUntilIdle && s.idleness.used)
	if s.Settle != nil {
		err = s.Settle(s.UntilIdle)
	}
	if err != nil {
		err = errors.Join(explainDisk(s.Dir, err), s.journal.Close())
		s.claim.Release(err, false)
		return nil, err
	}
	if s.Draining {
		s.core.Drain()
	} else if s.Site != nil || s.core.HasErrands() {
		s.core.SetSite(s.Site, s.tagPrefix())
	}
	tends := s.Site != nil || s.core.HasErrands()
	s.Log.Printf("sortie %s serves %s from %s, port %d, as epoch %d", version.Release, s.Dir, access.Host, access.Port, access.Epoch)
	s.serve(s.claim.Listener)
	go s.acceptWorkers()
	if tends {
		s.fleet.Go(s.runFleet)
	}
	s.takeParcels()
	if err := s.ask(ctx, s.startLocals); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Read serves a directory that has no server, and changes nothing in it. Dial makes its connections.
func Read(dir clusterdir.Dir) (dial func(context.Context) (net.Conn, error), err error) {
	s := newServer(Config{Dir: dir})
	if err := s.replay(); err != nil {
		return nil, err
	}
	listener := newPipeListener()
	s.serve(listener)
	return listener.dial, nil
}

func (s *Server) readOnly() bool { return s.claim == nil }

func (s *Server) serve(listener net.Listener) {
	s.http = &http.Server{Handler: s.routes(), ReadHeaderTimeout: time.Minute, ErrorLog: s.Log}
	go s.http.Serve(listener) //nolint:errcheck // it returns only when the listener is closed
	go func() {
		s.loop()
		close(s.done)
		s.release()
		close(s.stopped)
	}()
}

// Access says how to reach the server.
func (s *Server) Access() *wire.Access { return new(s.claim.Access) }

// Stopped is closed when the server has stopped, by [Server.Close], `down` or a failure.
func (s *Server) Stopped() <-chan struct{} { return s.stopped }

// Close ends the running tasks, lets the workers go and stops. Unfinished tasks wait in the
// directory for the next server. It returns the failure that stopped the server, if one did.
func (s *Server) Close() error {
	leftOver := s.drain()
	s.post(func() { s.quit = true })
	<-s.stopped
	return cmp.Or(s.failure, leftOver)
}

// Suspend stops the server alone, as at a reboot of its host. The workers go on with their tasks,
// and wait for the next server.
func (s *Server) Suspend() error {
	s.post(func() {
		s.core.NoteTime()
		s.quit, s.suspended = true, true
	})
	<-s.stopped
	return s.failure
}

// drain fails if some block could not be released.
func (s *Server) drain() error {
	ctx := context.Background()
	_ = s.ask(ctx, func() {
		s.locals.stopping = true
		s.core.Drain()
	})
	_ = s.await(ctx, drainPatience, func() bool { return len(s.links) == 0 && s.core.Awaited() == 0 })
	var exits []<-chan struct{}
	_ = s.ask(ctx, func() {
		s.core.Abandon()
		exits = s.locals.dismiss()
	})
	deadline := time.After(drainPatience)
	for _, exit := range exits {
		select {
		case <-exit:
		case <-deadline:
			return s.awaitBlocks()
		}
	}
	return s.awaitBlocks()
}

func (s *Server) release() {
	s.fleet.Wait()
	s.compacting.Wait()
	if s.journal != nil {
		s.failure = cmp.Or(s.failure, explainDisk(s.Dir, s.journal.Close()))
	}
	s.page.close()
	if err := s.activity.Close(); err != nil {
		s.Log.Print(err)
	}
	if s.failure != nil {
		s.Log.Print("stopped: ", s.failure)
	} else {
		s.Log.Print("stopped")
	}
	s.claim.Release(s.failure, !s.suspended && !s.core.HasErrands())
	close(s.released)
	for _, l := range s.links {
		l.close()
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if s.downed.Load() { // its answer is still to be sent
		_ = s.http.Shutdown(ctx)
	}
	_ = s.http.Close()
	s.store.Close()
}

// explainDisk adds the next step to a failure to write.
func explainDisk(dir clusterdir.Dir, err error) error {
	switch {
	case errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT):
		return fmt.Errorf("the disk or quota of %s is full; nothing acknowledged is lost, so free some space and start again: %w", dir, err)
	case errors.Is(err, os.ErrPermission) || errors.Is(err, syscall.EROFS):
		return fmt.Errorf("cannot write to %s; name a directory of your own with --dir: %w", dir, err)
	default:
		return err
	}
}

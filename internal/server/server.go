// Package server runs the one loop that owns a cluster's state, and joins that loop to the disk and the network.
// Start with [Start], and then read loop.go.
//
// The folders hold the parts. These decide, with no I/O, and the simulator drives them too:
//
//	reactor   one turn of the loop, which joins the core to the four below
//	links     which connection each worker has, and what has come of the running attempts
//	commit    what is held back until which commit: nothing is told before its records are safe
//	health    whether the disk is sound, full or stalled
//	relay     log records, stacks and standard input on their way between workers and clients
//
// These do the I/O, in goroutines of their own, so that the loop never waits:
//
//	inbox       how those goroutines reach the loop
//	httpapi     the clients' requests, with dashboard and metrics
//	links/conn  the workers' sockets
//	storage     the files in the cluster's directory
//	locals      the worker processes on the server's own host
//	notify      the commands that run when jobs end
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
	"os/exec"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/explain"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/provider/fleet"
	"github.com/sortie-hpc/sortie/internal/provider/local"
	"github.com/sortie-hpc/sortie/internal/server/commit"
	"github.com/sortie-hpc/sortie/internal/server/health"
	"github.com/sortie-hpc/sortie/internal/server/httpapi"
	"github.com/sortie-hpc/sortie/internal/server/inbox"
	"github.com/sortie-hpc/sortie/internal/server/links"
	"github.com/sortie-hpc/sortie/internal/server/links/conn"
	"github.com/sortie-hpc/sortie/internal/server/locals"
	"github.com/sortie-hpc/sortie/internal/server/notify"
	"github.com/sortie-hpc/sortie/internal/server/reactor"
	"github.com/sortie-hpc/sortie/internal/server/storage"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/system/disk"
	"github.com/sortie-hpc/sortie/internal/system/logqueue"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
	"github.com/sortie-hpc/sortie/internal/version"
)

// Config says what kind of server to be.
type Config struct {
	Dir   clusterdir.Dir
	Reach wire.Reach
	// An Embedded server runs inside its client. It runs only the jobs submitted to it, and its workers end with it.
	Embedded bool
	// An Ephemeral server keeps no journal and syncs nothing, as its directory is removed afterwards.
	Ephemeral bool
	// A Draining server starts no task. It exists to let the workers of a dead server go.
	Draining bool
	// UntilIdle closes [Server.Idle] when the last job has ended. WasUntilIdle says that the previous server had
	// that setting. [Start] then sets UntilIdle too, unless that server's jobs have all ended already.
	UntilIdle, WasUntilIdle bool
	Local                   local.Workers
	// Site says where blocks come from, or is nil. ReadSite reads the site file again.
	Site     *site.Site
	ReadSite func() (*site.Site, error)
	// Resources are counted for the whole cluster, beside those of the site.
	Resources task.Resources
	Log       *log.Logger
	// Notices, if set, is told when the disk holds the cluster up and no longer does, and how --notify commands went.
	Notices io.Writer
	// Settle, if set, is called once the directory belongs to this server, and before any request is answered.
	Settle func(untilIdle bool) error
}

// Server is a running server.
type Server struct {
	config   Config
	identity api.Server
	// The log and the notices go through queues, as their files may be on the disk that has stalled.
	log               *log.Logger
	logQueue, notices *logqueue.Writer

	files   *storage.Files
	inbox   *inbox.Inbox
	api     *httpapi.API
	http    *http.Server
	locals  *locals.Supervisor
	fleet   sync.WaitGroup
	logTail storage.Cached[string]
	// arrivals is apart from the inbox, so that a client's request does not wait behind every worker.
	arrivals chan links.Arrival

	released chan struct{} // closed after the loop has ended, when the directory is free for another server
	stopped  chan struct{} // closed last, when no request is served any more
	downed   atomic.Bool   // a `sortie down` waits for its answer

	// The loop owns the rest, until it has ended.
	reactor    *reactor.Reactor
	renewal    claimRenewal
	chores     chores
	lists      listReaders
	valueFiles *valueFiles
	notifier   notify.Sender
	idle       idleTimer
	complete   bool // an embedded cluster has all the workers that it will get
	suspended  bool
	failure    error
	givenUp    error  // why the cluster is being stopped, though nobody asked for that
	unrecorded string // tells the user what the disk did not take before the server stopped
}

func newServer(config Config) *Server {
	logger := cmp.Or(config.Log, log.New(io.Discard, "", 0))
	s := &Server{
		config: config, identity: api.Server{Version: version.Release, Embedded: config.Embedded},
		logQueue: logqueue.New(logger.Writer()), notices: logqueue.New(cmp.Or(config.Notices, io.Discard)),
		inbox: inbox.New(maxEvents), arrivals: make(chan links.Arrival, maxEvents),
		released: make(chan struct{}), stopped: make(chan struct{}), idle: idleTimer{reached: make(chan struct{})},
	}
	s.log = log.New(s.logQueue, logger.Prefix(), logger.Flags())
	s.notifier = notify.Sender{Dir: config.Dir, Inbox: s.inbox, Log: s.log, Notices: s.notices}
	s.files = storage.New(config.Dir, config.Ephemeral, s.log)
	startLocal := func(number int) (*exec.Cmd, error) { return config.Local.Start(config.Dir, number) }
	s.locals = locals.New(locals.Config{Count: config.Local.Count, Start: startLocal, Log: s.log})
	return s
}

func (s *Server) newReactor(mode commit.Mode) *reactor.Reactor {
	return reactor.New(core.New(explain.Describe), reactor.Config{
		Mode: mode, Epoch: s.identity.Epoch, Began: time.Now(), Store: s.files, AppendFrame: wire.AppendFrame,
		Links: links.Config{
			Log: s.log, MaxWorkers: wire.MaxWorkers(), Dismissed: s.locals.MayLack,
			Joined: func(hello *protocol.Hello) { s.locals.Joined(hello.Local) },
		},
		Health: health.Config{Dir: string(s.config.Dir), IsFull: disk.IsFull, Announce: func(text string) {
			s.log.Print(text)
			fmt.Fprintln(s.notices, "sortie:", text)
		}},
	})
}

// Start claims the directory, recovers what is in it, and returns once the server serves.
func Start(ctx context.Context, config Config) (*Server, error) {
	began, s := time.Now(), newServer(config)
	if err := s.recover(ctx); err != nil {
		s.closeQueues()
		return nil, err
	}
	access, state := s.Access(), s.reactor.Core
	blockPrefix := provider.TagPrefix(access.Key)
	hasBlocks := config.Site != nil || state.Supply.HasActiveBlocks()
	if !config.Draining {
		state.Resources.Declare(config.Site.ResourcesWith(config.Resources))
	}
	if config.Draining {
		state.Drain()
	} else if hasBlocks {
		state.Supply.SetSite(config.Site, blockPrefix)
	}
	workers := &conn.Host{
		Greeting: protocol.Greeting{
			Protocol: protocol.Version, Release: version.Release, Epoch: access.Epoch, Embedded: config.Embedded,
		},
		Files: s.files, DiskBlocked: s.reactor.Disk.Blocked, Log: s.log, Stopped: s.inbox.Closed,
	}
	s.renewal = claimRenewal{claim: s.files.Claim, dir: config.Dir, log: s.log}
	s.valueFiles = &valueFiles{inbox: s.inbox, files: s.files, log: s.log}
	s.lists = listReaders{s.inbox, map[core.Revision]bool{}}
	s.chores = chores{files: s.files, inbox: s.inbox, workers: workers, disk: s.reactor.Disk, log: s.log, began: began}

	s.log.Printf("sortie %s serves %s from %s, port %d, as epoch %d",
		version.Release, config.Dir, access.Host, access.Port, access.Epoch)
	s.serve(s.files.Claim.Listener, blockPrefix)
	go s.acceptWorkers(workers)
	if hasBlocks {
		s.fleet.Go(func() { s.runFleet(blockPrefix) })
	}
	s.chores.takeSavedResults()
	if err := s.inbox.Ask(inbox.EvenIfStalled(ctx), s.startLocals); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// recover claims and reads the directory, and begins this server's epoch in it.
func (s *Server) recover(ctx context.Context) error {
	if err := s.files.TakeClaim(ctx, s.config.Reach, s.config.Embedded); err != nil {
		return s.files.Explain(err)
	}
	access := s.Access()
	s.identity.PID, s.identity.Host, s.identity.Epoch = access.PID, access.Host, access.Epoch
	mode := commit.Journaled
	if s.config.Ephemeral {
		mode = commit.Ephemeral
	}
	s.reactor = s.newReactor(mode)
	err := s.files.Recover(s.reactor.Core, s.reactor.Attempts)
	if err == nil {
		err = s.beginEpoch(s.reactor)
	}
	if err != nil {
		err = s.files.Explain(err)
		s.files.Abandon(err)
	}
	return err
}

func (s *Server) beginEpoch(r *reactor.Reactor) error {
	r.Advance(time.Now())
	r.Core.Begin(s.identity.Epoch, s.config.Embedded, r.Attempts)
	if s.files.Intents != nil {
		s.applyIntents(r)
	}
	s.idle.hadJob, _ = r.Core.View.Workload()
	s.config.UntilIdle = s.config.UntilIdle || (s.config.WasUntilIdle && s.idle.hadJob)
	if s.config.Settle != nil {
		if err := s.files.WithReserve(func() error { return s.config.Settle(s.config.UntilIdle) }); err != nil {
			return err
		}
	}
	if s.files.FullAtStart != nil {
		r.NoteWriteFailure(s.files.FullAtStart)
	} else if !s.config.Embedded { // an embedded server leaves this to its chores, as a short run needs no reserve
		s.files.ReserveSpace()
	}
	return nil
}

// applyIntents carries out the cancels and forgets that an earlier server could not record.
func (s *Server) applyIntents(r *reactor.Reactor) {
	forget := func(id task.JobID) error {
		segments, err := s.files.Forget(r.Core, id)
		if err == nil {
			go s.files.Remove([]task.JobID{id}, segments) //nolint:errcheck // the chores try again
		}
		return err
	}
	var mark uint64
	forgetAll := func(*reactor.Reactor) bool {
		done := s.files.Intents.ForgetLeft(r.Core, forget)
		mark = r.Core.Mark()
		return done
	}
	s.files.Intents.CancelLeft(r.Core)
	if forgetAll(r) {
		s.files.Intents.Adopt(mark)
		return
	}
	go func() {
		if err := s.inbox.Await(inbox.EvenIfStalled(context.Background()), inbox.Forever, forgetAll); err == nil {
			s.files.Intents.Adopt(mark)
		}
	}()
}

// Read serves a directory that has no server, and changes nothing in it. Dial makes a connection to that service.
func Read(dir clusterdir.Dir) (dial func(context.Context) (net.Conn, error), err error) {
	s := newServer(Config{Dir: dir})
	s.reactor = s.newReactor(commit.ReadOnly)
	if err := s.files.Replay(s.reactor.Core, 0); err != nil {
		return nil, err
	}
	listener := make(pipeListener)
	s.serve(listener, "")
	return listener.dial, nil
}

func (s *Server) readOnly() bool { return s.files.Claim == nil }

// serve starts the loop, and answers clients.
func (s *Server) serve(listener net.Listener, blockPrefix string) {
	clusterID := ""
	if !s.readOnly() {
		clusterID = s.Access().Key.Fingerprint()
	}
	s.api = httpapi.New(httpapi.Config{
		Loop: s.inbox, Files: s.files, Identity: s.identity, Log: s.log, ReadOnly: s.readOnly(),
		Site: s.config.Site, ReadSite: s.config.ReadSite, BlockPrefix: blockPrefix, Resources: s.config.Resources,
		DiskTrouble: s.reactor.Disk.Trouble, LocalTrouble: s.localTrouble, Down: s.down, ClusterID: clusterID,
	})
	s.http = &http.Server{Handler: s.api, ReadHeaderTimeout: time.Minute, ErrorLog: s.log}
	go s.http.Serve(listener) //nolint:errcheck // it returns only when the listener is closed
	go func() {
		s.loop()
		close(s.inbox.Closed)
		s.release()
		close(s.stopped)
	}()
}

func (s *Server) acceptWorkers(workers *conn.Host) {
	arrive := func(a links.Arrival) {
		select {
		case s.arrivals <- a:
		case <-s.inbox.Closed:
		}
	}
	for {
		select {
		case socket := <-s.files.Claim.Listener.Workers:
			go workers.Serve(socket, arrive)
		case <-s.inbox.Closed:
			return
		}
	}
}

// runFleet carries the core's decisions about blocks to their schedulers, until the loop has ended.
func (s *Server) runFleet(blockPrefix string) {
	fleet.Run(fleet.Config{
		Access: s.Access(), Prefix: blockPrefix, Log: s.log, Stopped: s.inbox.Closed,
		DiskFull: func(err error) { s.inbox.Post(func(r *reactor.Reactor) { r.NoteWriteFailure(err) }) },
		Ask: func(event func(*core.State)) error {
			return s.inbox.Ask(inbox.EvenIfStalled(context.Background()), func(r *reactor.Reactor) { event(r.Core) })
		},
	})
}

// Access says how to reach the server.
func (s *Server) Access() *wire.Access { return new(s.files.Claim.Access) }

// API is for a client in this process, which can call some requests directly.
func (s *Server) API() *httpapi.API { return s.api }

// AwaitNotifications waits until no --notify command is left to run, or the timeout has passed.
// It reports whether some command is left.
func (s *Server) AwaitNotifications(ctx context.Context, timeout time.Duration) (left bool, err error) {
	err = s.inbox.Await(inbox.EvenIfStalled(ctx), timeout, func(r *reactor.Reactor) bool {
		left = len(r.Core.Notifications.Pending()) > 0 && r.Disk.Trouble() == nil
		return !left
	})
	return left, err
}

// AwaitJobs waits until the jobs that this server runs have ended, or the timeout has passed. It returns those left.
func (s *Server) AwaitJobs(ctx context.Context, timeout time.Duration) (busy []task.JobID, err error) {
	err = s.inbox.Await(ctx, timeout, func(r *reactor.Reactor) bool {
		busy = r.Core.View.Busy()
		return len(busy) == 0
	})
	return busy, err
}

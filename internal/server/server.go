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

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/provider/local"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/store/activity"
	"github.com/sortie-hpc/sortie/internal/store/blobs"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/store/history"
	"github.com/sortie-hpc/sortie/internal/store/intent"
	"github.com/sortie-hpc/sortie/internal/store/journal"
	"github.com/sortie-hpc/sortie/internal/system/disk"
	"github.com/sortie-hpc/sortie/internal/system/logqueue"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
	"github.com/sortie-hpc/sortie/internal/version"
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
	// Notices, if set, hears when the disk holds the cluster up, and when it no longer does.
	Notices io.Writer
	// Settle, if set, is called once the directory is this server's, and before any request is answered.
	Settle func(untilIdle bool) error
}

// Server is a running server.
type Server struct {
	Config
	identity api.Server
	claim    *clusterdir.Claim
	journal  *journal.Journal
	store    *history.Store
	blobs    blobs.Blobs
	intents  *intent.Log
	reserve  *disk.Reserve
	activity *activity.Log
	began    time.Time
	// The log and the notices go through queues, as their files may be on the disk that has stalled.
	logQueue, notices *logqueue.Writer
	http              *http.Server
	page              page

	events     chan func()
	glances    chan *waiter
	arrivals   chan arrival  // apart from events, so that a question does not wait behind every worker
	done       chan struct{} // closed when the loop has ended
	released   chan struct{} // then, when the directory is free for another server
	stopped    chan struct{} // and last, when no request is served any more
	failure    error
	unrecorded string // what the disk did not take before the server stopped
	fleet      sync.WaitGroup
	downed     atomic.Bool
	reloaded   atomic.Pointer[site.Site] // what has replaced Site

	usage       cachedRead[usage]
	siteDiffers cachedRead[bool]
	logTail     cachedRead[string]

	// The loop owns the rest.
	core      *core.State
	quit      bool
	suspended bool
	givenUp   error // why the cluster is being stopped, though nobody asked
	crowded   bool  // a worker was refused for want of descriptors
	waiters   []*waiter
	links     map[placement.WorkerID]*link
	underway  map[protocol.AttemptID]*underway
	postponed map[partKey]postponed
	listings  map[task.JobID]listing
	inquiries map[uint64]*inquiry
	records   logRecords
	committer
	compactor compactor
	health    health
	locals    locals
	chores    chores
	pulse     pulse
	idleness  idleness
	heeded    time.Time
	entry     []byte // the buffer of the last entry in the history
}

func newServer(config Config) *Server {
	if config.Log == nil {
		config.Log = log.New(io.Discard, "", 0)
	}
	s := &Server{
		Config: config, core: core.New(), identity: api.Server{Version: version.Release}, began: time.Now(),
		blobs: blobs.Blobs{Dir: config.Dir.Blobs(), Durable: !config.Ephemeral}, reserve: config.Dir.Reserve(),
		events: make(chan func(), maxEvents), arrivals: make(chan arrival, maxEvents), glances: make(chan *waiter, maxEvents),
		done: make(chan struct{}), released: make(chan struct{}), stopped: make(chan struct{}),
		links: map[placement.WorkerID]*link{}, underway: map[protocol.AttemptID]*underway{}, listings: map[task.JobID]listing{},
		inquiries: map[uint64]*inquiry{}, idleness: idleness{reached: make(chan struct{})}, postponed: map[partKey]postponed{},
		committer: committer{unsafeEnds: map[task.JobID]uint64{}}, health: health{dir: config.Dir, uploads: map[*http.Request]int64{}},
		logQueue: logqueue.New(config.Log.Writer()),
	}
	s.Log = log.New(s.logQueue, config.Log.Prefix(), config.Log.Flags())
	if config.Notices != nil {
		s.notices = logqueue.New(config.Notices)
	}
	return s
}

// Start claims the directory, recovers what is in it, and returns once the server serves.
func Start(ctx context.Context, config Config) (*Server, error) {
	s := newServer(config)
	if err := s.takeClaim(ctx); err != nil {
		s.closeQueues()
		return nil, explainDisk(s.Dir, err)
	}
	if err := s.recover(); err != nil {
		err = explainDisk(s.Dir, err)
		s.claim.Release(err, false)
		s.closeQueues()
		return nil, err
	}
	if s.Draining {
		s.core.Drain()
	} else if s.Site != nil || s.core.HasErrands() {
		s.core.SetSite(s.Site, provider.TagPrefix(s.claim.Access.Key))
	}
	tends, access := s.Site != nil || s.core.HasErrands(), &s.claim.Access
	s.Log.Printf("sortie %s serves %s from %s, port %d, as epoch %d", version.Release, s.Dir, access.Host, access.Port, access.Epoch)
	s.serve(s.claim.Listener)
	go s.acceptWorkers()
	if tends {
		s.fleet.Go(s.runFleet)
	}
	s.takeParcels()
	if err := s.ask(evenIfStalled(ctx), s.startLocals); err != nil {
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

// fail stops the server at once. Workers go on, and wait for the next one.
func (s *Server) fail(err error) {
	if s.failure == nil {
		s.failure = explainDisk(s.Dir, err)
	}
}

// giveUp stops the whole cluster, as `down` does, for a reason that is a failure.
func (s *Server) giveUp(err error) {
	if s.givenUp == nil {
		s.givenUp = err
		go s.Close() //nolint:errcheck // the owner's own Close returns it
	}
}

// drain fails if some block could not be released.
func (s *Server) drain() error {
	ctx := evenIfStalled(context.Background())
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
	disk.Within(closePatience, func() bool { // a submission may be stuck on the directory
		s.fleet.Wait()
		return true
	})
	s.failure = cmp.Or(s.failure, s.givenUp)
	s.page.close()
	s.leaveDirectory()
	s.closeQueues()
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
	go s.store.Close() // even that can hang with the disk
}

func (s *Server) closeQueues() {
	if _ = s.logQueue.Close(); s.notices != nil {
		_ = s.notices.Close()
	}
}

// explainDisk adds the next step to a failure to write.
func explainDisk(dir clusterdir.Dir, err error) error {
	switch {
	case disk.IsFull(err):
		return fmt.Errorf("the disk or quota of %s is full; nothing acknowledged is lost, so free some space and start again: %w", dir, err)
	case errors.Is(err, os.ErrPermission) || errors.Is(err, syscall.EROFS):
		return fmt.Errorf("cannot write to %s; name a directory of your own with --dir: %w", dir, err)
	default:
		return err
	}
}

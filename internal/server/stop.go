package server

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core/supply"
	"github.com/sortie-hpc/sortie/internal/server/inbox"
	"github.com/sortie-hpc/sortie/internal/server/reactor"
	"github.com/sortie-hpc/sortie/internal/system/disk"
)

const (
	// drainTimeout is how long workers have to end their tasks and leave.
	drainTimeout = 10 * time.Second
	// notifyGrace is how long a server that stops waits for --notify commands. A slower command goes on without it.
	notifyGrace = 3 * time.Second
	// releaseTimeout is how long a server that stops waits for the schedulers to end its blocks.
	releaseTimeout = 45 * time.Second
	// A server that stops waits for its last writes: for closeTimeout, or less if the disk has stalled already.
	closeTimeout, stalledCloseTimeout = 10 * time.Second, 2 * time.Second
)

// Stopped is closed when the server has stopped, whether by [Server.Close], by `sortie down` or by a failure.
func (s *Server) Stopped() <-chan struct{} { return s.stopped }

// Close ends the running tasks, lets the workers go, and stops. Unfinished tasks wait in the directory for the next
// server. Close returns the failure that stopped the server, if one did.
func (s *Server) Close() error {
	err := s.shutDown()
	<-s.stopped
	return err
}

// down is Close for `sortie down`, which must still be able to send its answer.
func (s *Server) down() (api.Stopped, error) {
	s.downed.Store(true)
	err := s.shutDown()
	return api.Stopped{Notice: s.unrecorded}, err
}

// Suspend stops only the server, as a reboot of its host would. The workers go on with their tasks,
// and wait for the next server.
func (s *Server) Suspend() error {
	s.inbox.Post(func(r *reactor.Reactor) {
		r.Core.NoteTime()
		r.Quitting = true
		s.suspended = true
	})
	<-s.stopped
	return s.failure
}

// fail stops the server at once. The workers go on, and wait for the next server. It runs in the loop.
func (s *Server) fail(err error) { s.failure = cmp.Or(s.failure, s.files.Explain(err)) }

// giveUp stops the whole cluster as `sortie down` does, but because of a failure. It runs in the loop.
func (s *Server) giveUp(err error) {
	if s.givenUp == nil {
		s.givenUp = err
		go s.Close() //nolint:errcheck // the owner's own call of Close returns the error
	}
}

// shutDown lets the workers and blocks go, and returns once the directory is free for another server.
func (s *Server) shutDown() error {
	ctx := inbox.EvenIfStalled(context.Background())
	s.locals.StopStarting()
	if !s.config.Ephemeral {
		s.valueFiles.storeAll(ctx)
	}
	_ = s.inbox.Ask(ctx, func(r *reactor.Reactor) { r.Core.Drain() })
	allLeft := func(r *reactor.Reactor) bool { return r.Links.Len() == 0 && r.Core.View.Awaited() == 0 }
	_ = s.inbox.Await(ctx, drainTimeout, allLeft)
	// If the loop has failed, the local workers are left to wait for the next server.
	if err := s.inbox.Ask(ctx, func(r *reactor.Reactor) { r.Core.Abandon() }); err == nil {
		disk.Finishes(drainTimeout, s.locals.Terminate) // a worker may be stuck on the directory
	}
	blocksLeft := s.awaitBlocks(ctx)
	_, _ = s.AwaitNotifications(ctx, notifyGrace)
	s.inbox.Post(func(r *reactor.Reactor) { r.Quitting = true })
	<-s.released
	return cmp.Or(s.failure, blocksLeft)
}

// awaitBlocks fails if the end of some block is not confirmed in time.
func (s *Server) awaitBlocks(ctx context.Context) error {
	var left []string
	_ = s.inbox.Await(ctx, releaseTimeout, func(r *reactor.Reactor) bool {
		left = nil
		for _, b := range r.Core.Status.Blocks() {
			if !supply.BlockState(b.State).Over() {
				left = append(left, cmp.Or(b.SchedulerID, fmt.Sprint("block ", b.ID))+" of pool "+b.Pool)
			}
		}
		return !r.Core.Supply.HasActiveBlocks()
	})
	if left == nil {
		return nil
	}
	const format = "the scheduler has not confirmed the end of %s (see %s); run `sortie down --dir %s` again later"
	return fmt.Errorf(format, strings.Join(left, ", "), s.config.Dir.Log(), s.config.Dir)
}

// release gives up all that the server holds, after the loop has ended.
func (s *Server) release() {
	disk.Finishes(closeTimeout, s.fleet.Wait) // the submission of a block may be stuck on the directory
	s.failure = cmp.Or(s.failure, s.givenUp)
	s.api.CloseDashboard()
	s.leaveDirectory()
	s.closeQueues()
	close(s.released)
	s.reactor.Links.CloseAll()
	if s.downed.Load() { // the answer to `sortie down` has yet to be sent
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = s.http.Shutdown(ctx)
	}
	_ = s.http.Close()
	go s.files.History.Close() // even closing a file can hang with the disk
}

// leaveDirectory does the last writes, unless the disk hangs, and frees the directory for another server.
func (s *Server) leaveDirectory() {
	timeout, trouble := closeTimeout, s.reactor.Disk.Trouble()
	if trouble != nil && trouble.Stalled {
		timeout = stalledCloseTimeout
	}
	if trouble != nil && !s.reactor.Commits.AllSafe() {
		const consequence = "so tasks that ended since then run again after the next `sortie up`"
		since := trouble.Since.Format(time.TimeOnly)
		s.unrecorded = fmt.Sprintf("%s has not taken what happened since %s, %s", s.config.Dir, since, consequence)
		s.log.Print(s.unrecorded)
	}
	if s.failure != nil {
		s.log.Print("stopped: ", s.failure)
	} else {
		s.log.Print("stopped")
	}
	down := !s.suspended && !s.reactor.Core.Supply.HasActiveBlocks()
	diskFull := trouble != nil && trouble.Full
	if !disk.Finishes(timeout, func() { s.files.Close(s.failure, down, diskFull) }) {
		_ = s.files.Claim.Listener.Close()
	}
}

func (s *Server) closeQueues() {
	_ = s.logQueue.Close()
	_ = s.notices.Close()
}

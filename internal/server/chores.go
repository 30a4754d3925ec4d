package server

import (
	"context"
	"log"
	"os"
	"runtime/debug"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/server/health"
	"github.com/sortie-hpc/sortie/internal/server/inbox"
	"github.com/sortie-hpc/sortie/internal/server/links"
	"github.com/sortie-hpc/sortie/internal/server/links/conn"
	"github.com/sortie-hpc/sortie/internal/server/reactor"
	"github.com/sortie-hpc/sortie/internal/server/storage"
	"github.com/sortie-hpc/sortie/internal/task"
)

const choreInterval = 2 * time.Second

// chores is the periodic upkeep of the cluster's directory. The disk may be slow, so the chores run beside the loop,
// one round at a time.
type chores struct {
	files   *storage.Files
	inbox   *inbox.Inbox
	workers *conn.Host
	disk    *health.Monitor
	log     *log.Logger
	began   time.Time // when the server started

	// These belong to the loop.
	last    time.Time
	running bool
}

// startIfDue runs in the loop.
func (c *chores) startIfDue(state *core.State, now time.Time) {
	if c.running || now.Sub(c.last) < choreInterval {
		return
	}
	garbage, first := c.files.Garbage, c.last.IsZero()
	workersAway := state.View.Awaited() > 0 // only a worker that is away can have saved results
	justIdle := garbage.Blobs && !c.files.Claim.Access.Embedded && len(state.View.Busy()) == 0
	c.files.Garbage = storage.Garbage{}
	c.last, c.running = now, true
	go func() {
		c.files.FlushActivity()
		if first {
			c.files.Blobs.RemoveDrafts(c.began)
		}
		if compact := c.files.TendJournal(c.disk.Trouble() == nil, garbage.Journal); compact {
			c.inbox.Post(func(r *reactor.Reactor) { r.Commits.Compaction.Requested = true })
		}
		if workersAway {
			c.takeSavedResults()
		}
		if garbage.Blobs || garbage.Segments || first {
			c.removeUnused(garbage.Segments)
		}
		if justIdle { // Go would keep a large job's memory for minutes, on a machine that other users share
			debug.FreeOSMemory()
		}
		c.inbox.Post(func(*reactor.Reactor) { c.running = false })
	}()
}

// removeUnused deletes the large values, and if asked the segments, that nothing will need even after a crash.
func (c *chores) removeUnused(segmentsToo bool) {
	jobs, ctx := c.files.Blobs.Jobs(), inbox.EvenIfStalled(context.Background())
	var segments []protocol.Segment
	err := c.inbox.Ask(ctx, func(r *reactor.Reactor) {
		jobs = slices.DeleteFunc(jobs, func(job task.JobID) bool { return !r.Core.View.Disposable(job) })
		if segmentsToo {
			segments = c.files.History.Unused(r.Core.View.UsedSegments())
		}
	})
	if err == nil && !inbox.Unconfirmed(ctx) {
		err = c.files.Remove(jobs, segments)
		if err == nil {
			return
		}
		c.log.Print("cannot delete what is no longer needed: ", err)
	}
	c.inbox.Post(func(*reactor.Reactor) { c.files.Garbage.Blobs, c.files.Garbage.Segments = true, true })
}

// takeSavedResults reads the results that workers saved when they gave up waiting for a server.
// A file is removed only once all that it holds has been committed.
func (c *chores) takeSavedResults() {
	// The frames go through the inbox, so that the question after them is asked when they have all been taken.
	arrive := func(a links.Arrival) { c.inbox.Post(func(r *reactor.Reactor) { r.Receive(a) }) }
	for _, path := range c.files.Dir.SavedResults() {
		if c.disk.Trouble() != nil {
			return
		}
		link, unreadable := c.workers.ReadSaved(path, arrive)
		var taken bool
		ctx := inbox.EvenIfStalled(context.Background())
		err := c.inbox.Ask(ctx, func(r *reactor.Reactor) { taken = !r.Quitting && !link.MustResend })
		switch {
		case err != nil || !taken || inbox.Unconfirmed(ctx):
			return
		case unreadable != nil:
			c.log.Printf("cannot read all of %s, so some of its tasks may run again: %v", path, unreadable)
			_ = os.Rename(path, path+".unread")
		default:
			_ = os.Remove(path)
		}
	}
}

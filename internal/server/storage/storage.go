// Package storage is the files of a cluster's directory, as one server uses them: the claim, the journal, the history,
// large values, intents, the activity log and the reserve of space. Start with [New] and [Files.Recover].
//
// Any file operation may hang, so the server's loop calls only the methods that say that they touch no file.
// Nothing is written or deleted without a check that the claim on the directory still holds.
package storage

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"sync"
	"syscall"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/store/activity"
	"github.com/sortie-hpc/sortie/internal/store/blobs"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/store/history"
	"github.com/sortie-hpc/sortie/internal/store/intent"
	"github.com/sortie-hpc/sortie/internal/store/journal"
	"github.com/sortie-hpc/sortie/internal/system/disk"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

// Files is one server's hold on a directory. Once the server has started, goroutines may share it.
type Files struct {
	Dir clusterdir.Dir
	// Claim is nil for a server that only reads.
	Claim    *clusterdir.Claim
	History  *history.Store
	Blobs    blobs.Blobs
	Activity *activity.Log
	// Intents is nil if there is no journal.
	Intents *Intents
	// Garbage belongs to the server's loop.
	Garbage Garbage
	// FullAtStart is the error of a write that found the disk full while the server was starting, if one did.
	FullAtStart error

	ephemeral  bool
	log        *log.Logger
	journal    *journal.Journal // nil for a server that is ephemeral or only reads
	reserve    *disk.Reserve
	compacting sync.WaitGroup
}

// New touches no file. An ephemeral directory gets no journal, and nothing in it is synced.
func New(dir clusterdir.Dir, ephemeral bool, logger *log.Logger) *Files {
	values := blobs.Blobs{Dir: dir.Blobs(), Durable: !ephemeral}
	return &Files{Dir: dir, Blobs: values, ephemeral: ephemeral, log: logger, reserve: dir.Reserve()}
}

// TakeClaim makes this process the directory's owner, and opens its port.
func (f *Files) TakeClaim(ctx context.Context, reach wire.Reach, embedded bool) error {
	return f.WithReserve(func() (err error) {
		f.Claim, err = f.Dir.Claim(ctx, reach, wire.Access{Embedded: embedded, Ephemeral: f.ephemeral})
		return err
	})
}

// WithReserve runs a write that the server cannot start without. On a full disk it gives up the whole reserve for that.
func (f *Files) WithReserve(write func() error) error {
	err := write()
	if disk.IsFull(err) && f.reserve.Remove() {
		f.FullAtStart = err
		return write()
	}
	return err
}

// Replay reads the journal into an empty core, and opens the history. It changes no file.
func (f *Files) Replay(state *core.State, epoch uint32) error {
	err := journal.Read(f.Dir.Journal(), state.Restore, state.Replay)
	if err != nil {
		return err
	}
	state.Migrate()
	f.Activity = activity.Open(f.Dir.Activity(), epoch)
	f.History, err = history.OpenStore(f.Dir.Output(), epoch, state.View.LastSegment(), !f.ephemeral)
	return err
}

// Recover replays a directory that has been claimed, and starts this epoch's journal.
// Values that format 1 kept in the journal are moved to the given history.
func (f *Files) Recover(state *core.State, values core.History) error {
	epoch := f.Claim.Access.Epoch
	if err := f.Replay(state, epoch); err != nil || f.ephemeral {
		return err
	}
	// Files that no commit refers to may be what has filled the disk, and later nothing is deleted before a commit.
	if err := f.History.Remove(f.History.Unused(state.View.UsedSegments())); err != nil {
		f.log.Print(err)
	}
	state.MigrateValues(values)
	file, left, err := intent.Open(f.Dir.Intents())
	if err != nil {
		return err
	}
	f.Intents = &Intents{file: file, claim: f.Claim, left: left}
	f.journal, err = journal.Open(f.Dir.Journal(), epoch, state.Snapshot())
	if err != nil {
		return err
	}
	err = f.History.Sync()
	if err == nil {
		err = f.journal.Commit(nil)
	}
	if !disk.IsFull(err) {
		return err
	}
	// The first commit writes the snapshot instead. The server must start, so that it can be told to forget a job.
	f.FullAtStart = err
	return nil
}

// Abandon frees the directory of a server that could not start.
func (f *Files) Abandon(cause error) {
	if f.journal != nil {
		_ = f.journal.Close()
	}
	f.Claim.Release(cause, false)
}

// Close does the last writes, on which nothing acknowledged depends, and frees the directory for another server.
// Failure is why the server stopped, if it failed. Down says that no worker or block waits for the next server.
func (f *Files) Close(failure error, down, diskFull bool) {
	f.compacting.Wait()
	var err error
	if f.journal != nil {
		err = f.journal.Close()
	}
	err = errors.Join(err, f.Activity.Close())
	if err != nil {
		f.log.Print(err)
	}
	owned := f.Claim.Check() == nil
	if owned && f.journal != nil {
		_ = f.journal.NoteLength() // an older note is true too
	}
	if owned && f.Claim.Access.Embedded {
		f.reserve.Remove()
	} else if diskFull {
		f.reserve.Spend(blockSlack)
	}
	f.Claim.Release(failure, down)
}

// Explain adds the next step to the error of a write.
func (f *Files) Explain(err error) error {
	const full = "the disk or quota of %s is full; nothing acknowledged is lost, so free some space and start again: %w"
	switch {
	case disk.IsFull(err):
		return fmt.Errorf(full, f.Dir, err)
	case errors.Is(err, os.ErrPermission) || errors.Is(err, syscall.EROFS):
		return fmt.Errorf("cannot write to %s; name a directory of your own with --dir: %w", f.Dir, err)
	default:
		return err
	}
}

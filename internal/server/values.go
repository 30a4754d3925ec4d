package server

import (
	"context"
	"log"

	"github.com/sortie-hpc/sortie/internal/core/values"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/server/inbox"
	"github.com/sortie-hpc/sortie/internal/server/reactor"
	"github.com/sortie-hpc/sortie/internal/server/storage"
	"github.com/sortie-hpc/sortie/internal/task"
)

// valueErrands does what the table of values needs done in the cluster's directory. The disk may be slow, so that
// happens beside the loop.
type valueErrands struct {
	inbox *inbox.Inbox
	files *storage.Files
	log   *log.Logger

	// These belong to the loop.
	toDelete []protocol.ValueID
	deleting bool
}

// startDue runs in the loop.
func (e *valueErrands) startDue(r *reactor.Reactor) {
	errands := r.Core.Values.TakeErrands()
	if len(errands.Look) > 0 {
		go e.look(errands.Look)
	}
	e.toDelete = append(e.toDelete, errands.Delete...)
	if len(e.toDelete) > 0 && !e.deleting {
		go e.delete(e.toDelete)
		e.toDelete, e.deleting = nil, true
	}
}

func (e *valueErrands) look(ids []protocol.ValueID) {
	found := make([]bool, len(ids))
	for i, id := range ids {
		found[i] = e.files.Blobs.Has(id.Job, id.Name)
	}
	e.inbox.Post(func(r *reactor.Reactor) {
		for i, id := range ids {
			r.Core.Values.Looked(id, found[i])
		}
	})
}

// delete first waits for a commit, because a crash could bring back the calls that needed the blobs.
// A blob that cannot be deleted now goes with its job.
func (e *valueErrands) delete(ids []protocol.ValueID) {
	if err := e.inbox.Ask(context.Background(), func(*reactor.Reactor) {}); err != nil {
		return
	}
	if err := e.files.RemoveValues(ids); err != nil {
		e.log.Print("cannot delete a value that is no longer needed: ", err)
	}
	e.inbox.Post(func(r *reactor.Reactor) {
		r.Core.Values.Deleted(ids)
		e.deleting, e.files.Garbage.Blobs = false, true
	})
}

// storeAll has the workers put the values that are still needed into the directory, before they are told to leave.
// It gives up when they have had their time, or when the disk is in trouble.
func (e *valueErrands) storeAll(ctx context.Context) {
	var count int
	var bytes int64
	_ = e.inbox.Ask(ctx, func(r *reactor.Reactor) {
		r.Core.Values.StoreAll()
		count, bytes = r.Core.Values.Unstored()
	})
	if count == 0 {
		return
	}
	e.log.Printf("storing %s that only workers have, before they leave", task.FormatBytes(bytes))
	_ = e.inbox.Await(ctx, drainTimeout+values.TimeToMove(bytes), func(r *reactor.Reactor) bool {
		count, _ = r.Core.Values.Unstored()
		return count == 0 || r.Disk.Trouble() != nil
	})
}

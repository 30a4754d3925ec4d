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

// valueFiles does what the table of values needs done in the cluster's directory. The disk may be slow, so that
// happens beside the loop.
type valueFiles struct {
	inbox *inbox.Inbox
	files *storage.Files
	log   *log.Logger

	// These belong to the loop.
	toDelete []protocol.ValueID
	deleting bool
}

// startDue runs in the loop.
func (v *valueFiles) startDue(r *reactor.Reactor) {
	work := r.Core.Values.Table.Disk.TakeWork()
	if len(work.Look) > 0 {
		go v.look(work.Look)
	}
	v.toDelete = append(v.toDelete, work.Delete...)
	if len(v.toDelete) > 0 && !v.deleting {
		go v.delete(v.toDelete)
		v.toDelete, v.deleting = nil, true
	}
}

func (v *valueFiles) look(ids []protocol.ValueID) {
	found := make([]bool, len(ids))
	for i, id := range ids {
		found[i] = v.files.Blobs.Has(id.Job, id.Name)
	}
	v.inbox.Post(func(r *reactor.Reactor) {
		for i, id := range ids {
			r.Core.Values.Table.Looked(id, found[i])
		}
	})
}

// delete first waits for a commit, because a crash could bring back the calls that needed the blobs.
// A blob that cannot be deleted now goes with its job.
func (v *valueFiles) delete(ids []protocol.ValueID) {
	if err := v.inbox.Ask(context.Background(), func(*reactor.Reactor) {}); err != nil {
		return
	}
	if err := v.files.RemoveValues(ids); err != nil {
		v.log.Print("cannot delete a value that is no longer needed: ", err)
	}
	v.inbox.Post(func(r *reactor.Reactor) {
		r.Core.Values.Table.Disk.Deleted(ids)
		v.deleting, v.files.Garbage.Blobs = false, true
	})
}

// storeAll has the workers put the values that are still needed into the directory, before they are told to leave.
// It gives up when they have had their time, or when the disk is in trouble.
func (v *valueFiles) storeAll(ctx context.Context) {
	var count int
	var bytes int64
	_ = v.inbox.Ask(ctx, func(r *reactor.Reactor) {
		r.Core.Values.Table.StoreAll()
		count, bytes = r.Core.Values.Table.Unstored()
	})
	if count == 0 {
		return
	}
	v.log.Printf("storing %s that only workers have, before they leave", task.FormatBytes(bytes))
	_ = v.inbox.Await(ctx, drainTimeout+values.TimeToMove(bytes), func(r *reactor.Reactor) bool {
		count, _ = r.Core.Values.Table.Unstored()
		return count == 0 || r.Disk.Trouble() != nil
	})
}

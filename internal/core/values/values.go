// Package values owns the life of each large value: who needs it, which workers have it, how it gets from one to
// another, and what happens when it is lost. It does no I/O, and sees tasks and workers through [Cluster] alone.
//
// Start with [Table], which takes the events and gives the orders. It has these parts:
//
//	[Lineage]     what the journal keeps: the values of each call, what they were made from, and who still needs them
//	copies        which workers have each value; workers repeat that with their hello, so a restart may forget it
//	transfers     the workers that wait for a value, and the source that each has been given
//	[Departures]  the workers that are about to go, and the moves of their values
//	[Disk]        what the server is to do in the cluster's directory
//
// Events only mark the calls that they concern. [Table.Settle] then looks at each marked call once, and decides
// whether its values must be moved, stored, dropped or made again.
package values

import (
	"cmp"
	"maps"
	"slices"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core/conditions"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Cluster is all that the table knows of tasks and workers.
type Cluster interface {
	// Record journals a change, and applies it before returning.
	Record(Change)
	// Order tells a worker something at once, and Promise once the records so far are safe.
	Order(placement.WorkerID, protocol.ValueOrder)
	Promise(placement.WorkerID, protocol.ValueOrder)

	// Worker describes a worker that has joined and has not left.
	Worker(placement.WorkerID) Worker
	// UnderWay reports whether an attempt has been sent to a worker, and has not ended.
	UnderWay(protocol.AttemptID) bool
	// Sent reports whether a task has an attempt that is under way.
	Sent(task.ID) bool
	// Collectable reports whether a later program may ask for a job's values.
	Collectable(task.JobID) bool

	// Obstacle says why a call that is done cannot run again. It is empty if the call can.
	Obstacle(task.ID) string
	// Remake runs a call that is done again, and holds back the calls that take its values.
	Remake(task.ID)
	// Fail fails a call that is not on a worker, also if it is done.
	Fail(id task.ID, reason string)
	// DropArguments says that a call which is done will never run again. It is part of applying a record.
	DropArguments(task.ID)
}

// Worker is how a worker stands.
type Worker struct {
	Peer      api.Peer
	Group     string
	End       task.Instant // when the worker leaves; 0 is never
	Local     bool         // it runs on the server's host
	Connected bool
	Leaving   bool
	// Stays says that the worker is in no danger of being released as idle.
	Stays bool
}

// Change is the table's part of a journal record. At most one field is set. The keys are part of the format.
type Change struct {
	Released *released         `cbor:"1,keyasint,omitempty"`
	Read     *task.ID          `cbor:"2,keyasint,omitempty"`
	Stored   *protocol.ValueID `cbor:"3,keyasint,omitempty"` // the value is in the cluster's directory
	// Unpinned names a job whose calls give up the blobs that they keep only in order to run again.
	Unpinned task.JobID `cbor:"4,keyasint,omitempty"`
	// Deleted lists blobs that have gone from the cluster's directory.
	Deleted []protocol.ValueID `cbor:"5,keyasint,omitempty"`
}

// Table decides about large values.
type Table struct {
	Lineage    *Lineage
	Departures *Departures
	Disk       *Disk

	server    *conditions.Server
	cluster   Cluster
	copies    *copies
	transfers *transfers

	// unclaimed has the copies of results whose attempts had not ended when the copies were announced.
	unclaimed map[protocol.ValueID]bool
	// storingAll says that the cluster is about to stop.
	storingAll bool
	lastTick   task.Instant
}

// New returns an empty table.
func New(server *conditions.Server, cluster Cluster) *Table {
	lineage := &Lineage{server: server, cluster: cluster, jobs: map[task.JobID]*Job{}}
	copies := &copies{values: map[protocol.ValueID]*value{}, nodes: map[placement.WorkerID]*node{}}
	transfers := &transfers{cluster: cluster, copies: copies}
	departures := &Departures{server: server, cluster: cluster, lineage: lineage, copies: copies, transfers: transfers}
	return &Table{
		Lineage: lineage, Departures: departures, Disk: &Disk{cluster: cluster, lineage: lineage},
		server: server, cluster: cluster, copies: copies, transfers: transfers, unclaimed: map[protocol.ValueID]bool{},
	}
}

// Release takes what a client will never name again. Unfinished says whether a task may yet get a value.
func (t *Table) Release(id task.JobID, request api.Release, unfinished func(task.Ordinal) bool) {
	r := &released{Job: id, Blobs: request.Blobs, All: request.All}
	for _, o := range request.Futures {
		if c := t.Lineage.call(task.ID{Job: id, Ordinal: o}); (c == nil && unfinished(o)) || (c != nil && !c.Released) {
			r.Futures = append(r.Futures, o)
		}
	}
	if len(r.Futures)+len(r.Blobs) > 0 || (r.All && t.Lineage.Awaits(id)) {
		t.cluster.Record(Change{Released: r})
	}
}

// Unsettled reports whether [Table.Settle] has something to do.
func (t *Table) Unsettled() bool {
	return len(t.Lineage.discarded) > 0 || (len(t.Lineage.marked) > 0 && t.server.Awaited == 0)
}

// Settle acts on all that has changed since the last call. It must come before any task is placed.
func (t *Table) Settle() {
	l := t.Lineage
	for t.Unsettled() || t.Departures.markNextMoves() {
		discarded := l.discarded
		l.discarded = nil
		slices.SortFunc(discarded, func(a, b discard) int { return compareIDs(a.id, b.id) })
		for _, d := range discarded {
			t.dropEverywhere(d.id, d.stored)
		}
		if t.server.Awaited == 0 { // until then, any value may be on a worker that has yet to report
			for _, c := range l.takeMarked() {
				t.examine(c)
			}
		}
	}
	if t.transfers.due && t.server.Awaited == 0 {
		t.transfers.assign(t)
	}
}

// dropEverywhere drops all the copies of a value that nothing needs, and its blob if it has one.
func (t *Table) dropEverywhere(id protocol.ValueID, stored bool) {
	if v := t.copies.values[id]; v != nil {
		stored = stored || v.stored
		t.dropCopies(v)
		v.stored, v.storer, v.search = false, nil, unsought
		t.transfers.due = true
		t.copies.prune(v)
	}
	if stored {
		t.Disk.due.Delete = append(t.Disk.due.Delete, id)
	}
}

func (t *Table) dropCopies(v *value) {
	for _, h := range slices.Clone(v.holders) {
		t.dropCopy(h)
	}
}

func (t *Table) dropCopy(h *holder) {
	t.cluster.Promise(h.node.id, protocol.ValueOrder{ValueID: h.value.id, Drop: true})
	t.copies.remove(h)
}

func compareIDs(a, b protocol.ValueID) int {
	return cmp.Or(cmp.Compare(a.Job, b.Job), cmp.Compare(a.Name, b.Name))
}

// sortedIDs lists a map's keys in order, because no decision may depend on the order in which Go iterates.
func sortedIDs[V any](m map[protocol.ValueID]V) []protocol.ValueID {
	return slices.SortedFunc(maps.Keys(m), compareIDs)
}

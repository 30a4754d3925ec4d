// Package data looks after what an attempt takes and leaves besides its output. [Pins] are the values that a Python
// call reads, and [Keep] takes the value that a call returns.
package data

import (
	"context"
	"errors"
	"io"
	"os"
	"time"

	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/store/blobs"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/attempt"
	"github.com/sortie-hpc/sortie/internal/worker/data/valuestore"
)

// minHeldBesideServer is the smallest result that stays with a worker on the host of a private cluster's server.
// Storing a result there costs only a link, which is less than the script would spend on asking where a small one is.
const minHeldBesideServer = 1 << 20

// NewStore returns the store of a worker's values, which serves them on the worker's port and reports on its link.
func NewStore(host *attempt.Host, serverTimeout time.Duration) *valuestore.Store {
	store := valuestore.New(valuestore.Config{
		Scratch: host.Scratch, Mem: host.Node.Size.Mem, Limited: host.Node.Size.MaxProcesses > 0, Peers: host.Peers,
		Server: host.Link.Client, Links: &host.Link.Blobs, Healthy: host.Link.Healthy, Timeout: serverTimeout,
	})
	host.Port.Handle(client.HeldPattern, store)
	host.Link.Values = store
	return store
}

// Pins are the values that one attempt keeps in the worker's store.
type Pins struct{ lease valuestore.Lease }

// Pin returns the paths of files that hold some values, with "" for no value. The files stay until [Pins.Release].
func (p *Pins) Pin(a *attempt.Attempt, values ...task.Value) ([]string, error) {
	return p.lease.Pin(a.Context(), a.Host.Values, a.Task.Job, values, a.Step.Service || a.Step.Actor || a.Step.Stream)
}

// Reserve returns a file for the attempt's result. If there is no room for it, a call's pins are released first.
func (p *Pins) Reserve(ctx context.Context, a *attempt.Attempt, size int64) (*valuestore.Draft, error) {
	return p.lease.Reserve(ctx, a.Host.Values, size, a.MPI != nil)
}

// Share pins one of the files once more, for a user that may outlast the attempt. It returns nil for "".
func (p *Pins) Share(path string) *valuestore.File { return p.lease.Share(path) }

// Release lets the store remove the files.
func (p *Pins) Release() { p.lease.Release() }

// Keep adds what a call or a rank has returned to the attempt's values. The value is in data or, if it is too large for
// a report, in a file of the runner's own, which then goes to the server.
func Keep(a *attempt.Attempt, rank int, data []byte, file string) {
	value := task.Value{Data: data}
	if file != "" {
		value.Blob = protocol.ResultName(a.Attempt, rank)
		if !a.Host.Link.Blobs.Temporary() || a.Holding != protocol.StoreFirst {
			value.Blob = blobs.WithChecksum(value.Blob, file)
		}
		if info, err := os.Stat(file); err == nil {
			value.Size = info.Size()
		}
		storeFirst(a, value.Blob, file)
		a.Leftovers = append(a.Leftovers, file)
	}
	a.Product.Values = append(a.Product.Values, value)
}

// KeepDraft is [Keep] for a value that the runner has written into a draft of the store. It stays on the node if it
// may, and if there is room. An exception never does.
func KeepDraft(a *attempt.Attempt, rank int, draft *valuestore.Draft, raised bool) {
	value := task.Value{Blob: protocol.ResultName(a.Attempt, rank), Size: draft.Size()}
	isWorthHolding := value.Size >= minHeldBesideServer || !a.Host.Link.Blobs.Temporary()
	value.Held = !raised && a.Holding != protocol.StoreFirst && isWorthHolding && draft.MayStay()
	// The checksum finds damage, and tells whether a value that is made again is the same.
	if !a.Host.Link.Blobs.Temporary() || a.Holding != protocol.StoreFirst {
		value.Blob = blobs.WithMappedChecksum(value.Blob, draft.File, value.Size)
	}
	if !value.Held {
		storeFirst(a, value.Blob, draft.Name())
	}
	acknowledged := draft.AddResult(protocol.ValueID{Job: a.Task.Job, Name: value.Blob}, value.Held)
	a.Cleanups = append(a.Cleanups, acknowledged)
	a.Product.Values = append(a.Product.Values, value)
}

// storeFirst sees to it that a file is a blob in the cluster's directory before the attempt's report arrives.
func storeFirst(a *attempt.Attempt, name, path string) {
	if !a.Host.Link.Blobs.Store(a.Task.Job, name, path) {
		a.LargeValues = append(a.LargeValues, valueFile{a.Task.Job, name, path})
	}
}

// valueFile is a large value that must cross the connection to become a blob.
type valueFile struct {
	job        task.JobID
	blob, path string
}

func (v valueFile) ReadPiece(offset int64, buffer []byte) (protocol.Piece, error) {
	file, err := os.Open(v.path)
	if err != nil {
		return protocol.Piece{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return protocol.Piece{}, err
	}
	n, err := file.ReadAt(buffer, offset)
	last := errors.Is(err, io.EOF)
	if err != nil && !last {
		return protocol.Piece{}, err
	}
	piece := protocol.Piece{Job: v.job, Blob: v.blob, Offset: offset, Data: buffer[:n], Last: last, Size: info.Size()}
	return piece, nil
}

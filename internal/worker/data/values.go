// Package data looks after what an attempt takes and leaves besides its output. [Pins] are the values that a Python
// call reads, [Keep] takes the value that a call returns, and [Results] are the paths that a task names with --creates.
package data

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/store/blobs"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/attempt"
	"github.com/sortie-hpc/sortie/internal/worker/data/valuecache"
)

// NewCache returns the cache of a job's values. Its folder is named after the job's first attempt on this worker,
// because a job that was released can come back while its old folder is still being removed.
func NewCache(host *attempt.Host, first protocol.Held) *valuecache.Cache {
	fetch := func(ctx context.Context, job task.JobID, name, path string) error {
		_ = os.Remove(path) // the path may be a hard link to a blob, and a download must not write through that
		if host.Link.Blobs.Fetch(job, name, path) {
			return nil
		}
		return host.Link.Client.Blobs(job).Save(ctx, name, path)
	}
	folder := fmt.Sprint(first.Task.Job, "-", first.Attempt)
	return valuecache.New(fetch, first.Task.Job, host.Scratch, folder, host.Node.Size.Mem)
}

// Pins are the values that one attempt keeps in its job's cache.
type Pins struct {
	Cache *valuecache.Cache
	paths []string
}

// Pin returns the path of a file that holds a value, or "" for no value. The file stays until [Pins.Release].
func (p *Pins) Pin(ctx context.Context, value task.Value) (string, error) {
	path, err := p.Cache.Pin(ctx, value)
	p.paths = append(p.paths, path) // the cache counts a pin after an error too
	return path, err
}

// Release lets the cache remove the files.
func (p *Pins) Release() {
	if p.paths != nil {
		p.Cache.Unpin(p.paths...)
	}
}

// Keep adds what a call or a rank has returned to the attempt's values. The value is in data or, if it is large,
// in a file.
func Keep(a *attempt.Attempt, rank int, data []byte, file string) {
	value := task.Value{Data: data}
	if file != "" {
		links := &a.Host.Link.Blobs
		value.Blob = fmt.Sprintf("result-%d-%d", a.Attempt, rank)
		if !links.Temporary() {
			value.Blob = blobs.WithChecksum(value.Blob, file)
		}
		if !links.Store(a.Task.Job, value.Blob, file) {
			a.LargeValues = append(a.LargeValues, valueFile{a.Task.Job, value.Blob, file})
		}
		a.Leftovers = append(a.Leftovers, file)
	}
	a.Product.Values = append(a.Product.Values, value)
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

package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/peer"
	"github.com/sortie-hpc/sortie/internal/store/blobs"
	"github.com/sortie-hpc/sortie/internal/system/disk"
	"github.com/sortie-hpc/sortie/internal/task"
)

// A worker's port answers HeldPattern with a value's bytes. With HeldPathQuery it answers with the path of the value's
// file. With HeldCheckQuery it checks that file, and gives the copy up if it is damaged.
const (
	HeldPattern    = "GET /values/{job}/{name}"
	HeldPathQuery  = "path"
	HeldCheckQuery = "check"
)

// ErrNotHeld says that a worker no longer has a value.
var ErrNotHeld = errors.New("the worker no longer has the value")

// Download is a value that is being read from a worker. The caller must close it.
type Download struct {
	Size int64
	// File is the worker's own file, if the worker is on this host. Nothing may write to it, and its name may go.
	File *os.File

	content io.Reader
	source  io.Closer
	// complain asks the worker to check its copy.
	complain func()
}

// OpenHeld asks a worker for one of its values. It tries once.
func OpenHeld(
	ctx context.Context, peers *peer.Client, holder api.Peer, job task.JobID, name string, route peer.Route,
) (*Download, error) {
	get := func(query string) (*peer.Body, error) {
		body, err := peers.Get(ctx, holder, route, fmt.Sprintf("/values/%d/%s?%s", job, url.PathEscape(name), query))
		if refusal, ok := errors.AsType[*peer.Refusal](err); ok && refusal.Status == http.StatusNotFound {
			return nil, ErrNotHeld
		}
		return body, err
	}
	h := &Download{complain: func() {
		if body, err := get(HeldCheckQuery); err == nil {
			_ = body.Close()
		}
	}}
	if peer.IsHere(holder) {
		path, err := get(HeldPathQuery)
		if err != nil {
			return nil, err
		}
		h.File, h.Size = openNamed(path)
	}
	if h.File != nil {
		h.content, h.source = blobs.Checked(name, h.Size, h.File), h.File
		return h, nil
	}
	body, err := get("")
	if err != nil {
		return nil, err
	}
	h.Size, h.content, h.source = body.Size, blobs.Checked(name, body.Size, body), body
	return h, nil
}

// openNamed opens the file that an answer names. It returns nil if this process sees no such file, as in a container.
func openNamed(answer *peer.Body) (*os.File, int64) {
	defer answer.Close()
	path, err := io.ReadAll(answer)
	if err != nil {
		return nil, 0
	}
	info, err := os.Stat(string(path))
	if err != nil {
		return nil, 0
	}
	file, _ := os.Open(string(path))
	return file, info.Size()
}

// Read fails with [disk.ErrDamaged] before the end of a value whose size or checksum is wrong.
func (h *Download) Read(into []byte) (int, error) {
	n, err := h.content.Read(into)
	if errors.Is(err, disk.ErrDamaged) {
		h.complain()
	}
	return n, err
}

// Close ends the transfer, or closes the file.
func (h *Download) Close() error { return h.source.Close() }

package client

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Blobs reads and writes the large values of one job.
type Blobs struct {
	conn *Conn
	job  task.JobID
}

func (b Blobs) path(name string) string { return jobPath(b.job, "/blobs/"+url.PathEscape(name)) }

// Put stores a value.
func (b Blobs) Put(ctx context.Context, name string, data []byte) error {
	return b.conn.exchange(ctx, http.MethodPut, b.path(name), data, func(*http.Response) error { return nil })
}

// Get fetches a value into memory.
func (b Blobs) Get(ctx context.Context, name string) (data []byte, err error) {
	err = b.conn.exchange(ctx, http.MethodGet, b.path(name), nil, func(answer *http.Response) error {
		data, err = readBody(answer)
		return err
	})
	return data, err
}

// Save fetches a value into a file.
func (b Blobs) Save(ctx context.Context, name, path string) error {
	return b.conn.exchange(ctx, http.MethodGet, b.path(name), nil, func(answer *http.Response) error {
		file, err := os.Create(path)
		if err == nil {
			_, err = io.Copy(file, answer.Body)
			err = errors.Join(err, file.Close())
		}
		if _, local := errors.AsType[*fs.PathError](err); local {
			return &api.Error{Message: err.Error()} // a retry would not fix this node's disk
		}
		return err
	})
}

// Delete drops a value.
func (b Blobs) Delete(ctx context.Context, name string) error {
	return b.conn.call(ctx, http.MethodDelete, b.path(name), nil, nil)
}

package client

import (
	"context"
	"io"
	"net/http"
	"net/url"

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

// PutFile stores a value that is in a file.
func (b Blobs) PutFile(ctx context.Context, name string, file io.ReaderAt, size int64) error {
	body := func() (io.Reader, int64) { return io.NewSectionReader(file, 0, size), size }
	return b.conn.repeat(ctx, http.MethodPut, b.path(name), body, func(*http.Response) error { return nil })
}

// Read passes a value to a function as a stream. After any error but an [*api.Error], it starts again.
func (b Blobs) Read(ctx context.Context, name string, read func(size int64, content io.Reader) error) error {
	return b.conn.exchange(ctx, http.MethodGet, b.path(name), nil, func(answer *http.Response) error {
		return read(answer.ContentLength, answer.Body)
	})
}

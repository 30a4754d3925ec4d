package client

import (
	"context"
	"errors"
	"io"
	"net/http"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

// TaskInputs lists the files that an attempt is given.
func (c *Client) TaskInputs(ctx context.Context, t *api.FileTask) (inputs api.TaskInputs, err error) {
	err = c.Conn.call(ctx, http.MethodPost, jobPath(t.ID.Job, "/files/inputs"), t, &inputs)
	return inputs, err
}

// Claim begins, renews or concludes an attempt's claim on its results.
func (c *Client) Claim(ctx context.Context, request *api.ClaimRequest) (answer api.ClaimAnswer, err error) {
	err = c.Conn.call(ctx, http.MethodPost, jobPath(request.Task.ID.Job, "/files/claim"), request, &answer)
	return answer, err
}

// GiveOutputs puts an attempt's outputs in their places, and returns what the task's owner should be told. Write is
// called for each try, and writes the contents of the files.
func (c *Client) GiveOutputs(
	ctx context.Context, outputs *api.TaskOutputs, write func(io.Writer) error,
) (remarks []string, err error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	body := func() (io.Reader, int64) {
		reader, writer := io.Pipe()
		go func() {
			err := wire.WriteFrame(writer, outputs)
			if err == nil {
				err = write(writer)
			}
			if err != nil && !errors.Is(err, io.ErrClosedPipe) {
				fail(err) // another try would not cure this node's files
			}
			writer.CloseWithError(err)
		}()
		return reader, -1
	}
	path := jobPath(outputs.Task.ID.Job, "/files/outputs")
	err = c.Conn.repeat(ctx, http.MethodPost, path, body, decodeInto(&remarks))
	return remarks, err
}

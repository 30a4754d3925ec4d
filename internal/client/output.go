package client

import (
	"context"
	"fmt"
	"io"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/task"
)

// OutputQuery says which output to read.
type OutputQuery struct {
	Attempt int  // from 1; 0 means the latest, or all attempts of a task with checkpoints
	Follow  bool // keep reading, through later attempts too, until the task has its outcome
	Tail    int  // if not 0, read only about this many bytes from the end of each stream
	// Live is for the client to which the job is attached. That client also gets the output that no longer fits in the
	// log, and the server drops such output once the client has read it.
	Live bool
}

// CutError says that a task's output was read, and that some of it had not been kept.
type CutError struct{ Bytes int64 }

func (e *CutError) Error() string {
	return task.FormatBytes(e.Bytes) + " of the output is missing, as a log keeps only --max-output; " +
		"to keep all of it, give --stdout or a higher --max-output"
}

// EachPiece visits a task's output piece by piece. If some is missing, it returns a [CutError] after the last.
func (c *Client) EachPiece(ctx context.Context, id task.ID, query OutputQuery, visit func(*api.Output) error) error {
	if query.Follow {
		ctx = waiting(ctx)
	}
	var cut int64
	for cursor, more := "", true; more; {
		piece, err := get[api.Output](ctx, c, jobPath(id.Job, fmt.Sprintf(
			"/output?ordinal=%d&attempt=%d&follow=%t&tail=%d&live=%t&cursor=%s",
			id.Ordinal, query.Attempt, query.Follow, query.Tail, query.Live, cursor)))
		if err != nil {
			return err
		}
		if err := visit(&piece); err != nil {
			return err
		}
		cut += piece.StdoutCut + piece.StderrCut
		cursor, more = piece.Cursor, piece.More || (query.Follow && !piece.Final)
	}
	if cut > 0 {
		return &CutError{cut}
	}
	return nil
}

// ReadOutput copies a task's output.
func (c *Client) ReadOutput(ctx context.Context, id task.ID, query OutputQuery, stdout, stderr io.Writer) error {
	return c.EachPiece(ctx, id, query, func(piece *api.Output) error { return WriteOutput(piece, stdout, stderr) })
}

// WriteOutput copies one piece of output.
func WriteOutput(piece *api.Output, stdout, stderr io.Writer) error {
	if _, err := stdout.Write(piece.Stdout); err != nil {
		return err
	}
	_, err := stderr.Write(piece.Stderr)
	return err
}

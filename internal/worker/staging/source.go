package staging

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/creates"
	"github.com/sortie-hpc/sortie/internal/creates/origin"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/store/blobs"
	"github.com/sortie-hpc/sortie/internal/system/filetree"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/attempt"
	"github.com/sortie-hpc/sortie/internal/worker/data/valuestore"
)

// source is the way to the submitter's side.
type source interface {
	inputs(context.Context, *api.FileTask) (api.TaskInputs, error)
	// prefetch gets files ready for fill, and returns at the latest when its context ends.
	prefetch(context.Context, []api.FileTree)
	// fill copies a file of the tree that is at some path on the submitter's side.
	fill(ctx context.Context, top string, entry *api.FileEntry, to *os.File) error
	// give puts outputs in their places, and returns what the task's owner should be told.
	give(context.Context, *shipment) (remarks []string, err error)
	// share lets other nodes fetch from this one what it has given.
	share(*shipment)
}

// staleListing is a failure that a new list of the inputs may cure.
type staleListing struct{ error }

func (e staleListing) Unwrap() error { return e.error }

// sharedDisk is the source of a worker that sees the submitter's files.
type sharedDisk struct{ attempt *attempt.Attempt }

func (s sharedDisk) inputs(_ context.Context, t *api.FileTask) (api.TaskInputs, error) {
	side, err := origin.Open(t)
	if err != nil {
		return api.TaskInputs{}, err
	}
	return side.Inputs(s.attempt.Host.Link.Cluster().Dir)
}

func (sharedDisk) prefetch(context.Context, []api.FileTree) {}

func (sharedDisk) share(*shipment) {}

func (sharedDisk) fill(ctx context.Context, top string, entry *api.FileEntry, to *os.File) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	err := filetree.Copy(to, top, entry)
	if errors.Is(err, filetree.ErrChanged) {
		return staleListing{err}
	}
	return err
}

func (sharedDisk) give(ctx context.Context, s *shipment) ([]string, error) {
	side, err := origin.Open(&s.Task)
	if err != nil {
		return nil, err
	}
	contents, writer := io.Pipe()
	defer context.AfterFunc(ctx, func() { _ = contents.Close() })()
	defer contents.Close()
	go func() { writer.CloseWithError(s.write(writer)) }()
	arrival, err := side.Receive(&s.TaskOutputs, contents)
	defer arrival.Discard()
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(ctx.Err(), s.claimed.Check()); err != nil {
		return nil, err
	}
	return arrival.Install()
}

// server is the source of a worker that shares no files. A file's content is a large value, so a node fetches it once,
// and from another node if any has it.
type server struct{ attempt *attempt.Attempt }

const (
	// Small files are fetched ahead, several at once, because each waits longer for its source than it takes to move.
	smallFile, prefetchers = 1 << 20, 8
	// leastShared is the size from which a result is worth offering to other nodes.
	leastShared = 64 << 10
	// renewTimeout keeps an absent server from holding up the end of an attempt.
	renewTimeout = 2 * time.Second
)

func (s server) inputs(ctx context.Context, t *api.FileTask) (api.TaskInputs, error) {
	return s.attempt.Host.Link.Client.TaskInputs(ctx, t)
}

func (s server) pin(ctx context.Context, entry *api.FileEntry) (*valuestore.File, error) {
	a := s.attempt
	return a.Host.Values.Pin(ctx, protocol.ValueID{Job: a.Task.Job, Name: entry.Value})
}

func (s server) prefetch(ctx context.Context, trees []api.FileTree) {
	entries := make(chan *api.FileEntry)
	var fetching sync.WaitGroup
	defer fetching.Wait()
	defer close(entries)
	for range prefetchers {
		fetching.Go(func() {
			for entry := range entries {
				if value, err := s.pin(ctx, entry); err == nil { // fill meets the error again
					value.Release()
				}
			}
		})
	}
	for _, tree := range trees {
		for i := range tree.Entries {
			if entry := &tree.Entries[i]; entry.Value != "" && entry.Size < smallFile && ctx.Err() == nil {
				entries <- entry
			}
		}
	}
}

// fill makes a copy, so that a task which changes its input does not change the node's value.
func (s server) fill(ctx context.Context, _ string, entry *api.FileEntry, to *os.File) error {
	value, err := s.pin(ctx, entry)
	if err != nil && !errors.Is(err, client.ErrNoServer) {
		return staleListing{err}
	}
	if err != nil {
		return err
	}
	defer value.Release()
	from, err := os.Open(value.Path())
	if err != nil {
		return staleListing{err}
	}
	defer from.Close()
	_, err = io.CopyN(to, from, entry.Size)
	return err
}

func (s server) give(ctx context.Context, outputs *shipment) ([]string, error) {
	return s.attempt.Host.Link.Client.GiveOutputs(ctx, &outputs.TaskOutputs, outputs.write)
}

func (s server) share(outputs *shipment) {
	for top, entry := range outputs.files {
		if entry.Size < leastShared {
			continue
		}
		path := filepath.Join(top, entry.Path)
		if name, err := blobs.NameOfFile(path); err == nil { // otherwise the server is its source
			s.attempt.Host.Values.AddCopy(protocol.ValueID{Job: s.attempt.Task.Job, Name: name}, path)
		}
	}
}

// serverClaim is a claim on the server's files. The worker keeps its state, and so it survives the server.
type serverClaim struct {
	attempt *attempt.Attempt
	task    api.FileTask
	state   []byte // which changes only while the claim begins
}

func (c *serverClaim) ask(ctx context.Context, request api.ClaimRequest) (api.ClaimAnswer, error) {
	request.Task, request.State = c.task, c.state
	answer, err := c.attempt.Host.Link.Client.Claim(ctx, &request)
	if len(answer.State) > 0 {
		c.state = answer.State
	}
	return answer, err
}

func (c *serverClaim) Begin() (creates.Next, *task.Ending, error) {
	// A stop must not lose the answer, without which the claim could not be given up.
	ctx, done := whileWanted(c.attempt)
	defer done()
	answer, err := c.ask(ctx, api.ClaimRequest{})
	if answer.Fault != "" {
		err = errors.New(answer.Fault)
	}
	return creates.Next{Wait: answer.Wait, Reason: answer.Reason}, answer.Ending, err
}

func (c *serverClaim) Renew() error {
	ctx, cancel := context.WithTimeout(context.Background(), renewTimeout)
	defer cancel()
	answer, err := c.ask(ctx, api.ClaimRequest{Renew: true})
	if answer.Fault != "" {
		return superseded(answer.Fault)
	}
	return err
}

// superseded is the server's text for a [creates.ErrSuperseded].
type superseded string

func (e superseded) Error() string { return string(e) }

func (superseded) Unwrap() error { return creates.ErrSuperseded }

func (c *serverClaim) Conclude(how api.Conclusion) task.Ending {
	if c.state == nil {
		return how.Ending
	}
	ctx, done := whileWanted(c.attempt)
	defer done()
	answer, err := c.ask(ctx, api.ClaimRequest{Conclusion: &how})
	if err != nil {
		return notReturned(c.attempt, how.Ending, err)
	}
	return *answer.Ending
}

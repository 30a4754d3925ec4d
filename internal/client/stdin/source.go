package stdin

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/task"
)

// idleMilliseconds is how long an empty pipe is watched before the server is asked again, as a later
// attempt may be waiting for the start of the input.
const idleMilliseconds = 500

// errIdle says that no input has come yet.
var errIdle = errors.New("no input yet")

// input is a kind of standard input. Offsets count from where it stood at the start.
type input interface {
	// peek returns what follows an offset, and nothing at the end.
	peek(offset int64) ([]byte, error)
	// advance leaves the input at an offset, for the shell's next command.
	advance(offset int64) error
}

// Source is this process's standard input, as a job's worker may ask for it.
type Source struct {
	id    string
	mu    sync.Mutex
	input input // nil if there is none to give
}

// NewSource takes the result of [ForLoneTask]. With nil, the source refuses every request.
func NewSource(described *task.Stdin) *Source {
	s := &Source{id: rand.Text()}
	switch {
	case described == nil:
	case described.File != nil:
		s.input = file{start: described.File.Offset}
	default:
		s.input = &stream{}
	}
	return s
}

// Serve answers a job's requests until ctx ends or the server refuses.
func (s *Source) Serve(ctx context.Context, c *client.Client, job task.JobID) {
	var piece *api.StdinPiece
	for {
		request, err := c.AnswerStdin(ctx, job, piece)
		if err != nil {
			return
		}
		piece = nil
		if request != nil {
			piece = s.answer(request.Offset)
		}
	}
}

// answer returns nil if the input has been idle for a while.
func (s *Source) answer(offset int64) *api.StdinPiece {
	piece := &api.StdinPiece{Offset: offset, Source: s.id}
	data, err := s.peek(offset)
	if errors.Is(err, errIdle) {
		readable(unix.Stdin, idleMilliseconds) // without the lock, as holding it would delay the end of the run
		data, err = s.peek(offset)
	}
	switch {
	case errors.Is(err, errIdle):
		return nil
	case err != nil:
		piece.Fault = err.Error()
	default:
		piece.Data = data
	}
	return piece
}

func (s *Source) peek(offset int64) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.input == nil {
		return nil, api.ErrStdinGone
	}
	return s.input.peek(offset)
}

// Finish consumes exactly the bytes that the task has read.
func (s *Source) Finish(read int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	input := s.input
	s.input = nil
	if input == nil || read == 0 {
		return nil
	}
	return input.advance(read)
}

// file is a regular file.
type file struct{ start int64 }

func (f file) peek(offset int64) ([]byte, error) {
	data := make([]byte, pieceSize)
	n, err := unix.Pread(unix.Stdin, data, f.start+offset)
	if err != nil {
		return nil, fmt.Errorf("`sortie run` cannot read the input: %w", err)
	}
	return data[:n], nil
}

func (f file) advance(offset int64) error {
	_, err := unix.Seek(unix.Stdin, f.start+offset, unix.SEEK_SET)
	return err
}

package server

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/store/history"
	"github.com/sortie-hpc/sortie/internal/task"
)

// outputCursor is a place in a task's output: an attempt, and an offset in each stream of each of its
// parts. It counts bytes, not chunks, so it holds when a worker sends the output again.
type outputCursor struct {
	attempt int
	offsets []int64
}

func parseCursor(text string) outputCursor {
	var c outputCursor
	for i, field := range strings.Split(text, "-") {
		if n, _ := strconv.ParseUint(field, 10, 63); i == 0 {
			c.attempt = int(n)
		} else {
			c.offsets = append(c.offsets, int64(n))
		}
	}
	return c
}

func (c outputCursor) String() string {
	fields := []string{strconv.Itoa(c.attempt)}
	for _, offset := range c.offsets {
		fields = append(fields, strconv.FormatInt(offset, 10))
	}
	return strings.Join(fields, "-")
}

// streamsOf lists stdout and stderr of each part in turn.
func streamsOf(products []protocol.Product) []protocol.Stream {
	var streams []protocol.Stream
	for _, product := range products {
		streams = append(streams, product.Stdout, product.Stderr)
	}
	return streams
}

func (c outputCursor) behind(streams []protocol.Stream) bool {
	for i, stream := range streams {
		if size := stream.Size(); size > 0 && (i >= len(c.offsets) || c.offsets[i] < size) {
			return true
		}
	}
	return false
}

func (s *Server) getOutput(r *http.Request) (any, error) {
	cursor, follow := parseCursor(r.FormValue("cursor")), r.FormValue("follow") == "true"
	cursor.attempt = cmp.Or(cursor.attempt, number(r, "attempt"))
	live, tail := r.FormValue("live") == "true", int64(number(r, "tail"))
	var whole bool // the output is that of all attempts, as each went on from the one before
	var view core.TaskView
	var name string
	var safe bool
	var streams []protocol.Stream
	err := s.withJob(r, pollPatience, func(job task.JobID) (bool, error) {
		ordinal := number(r, "ordinal")
		if ordinal >= s.core.Size(job) {
			return true, fmt.Errorf("job %d has no task %d; `sortie tasks %[1]d` lists them", job, ordinal)
		}
		id := task.ID{Job: job, Ordinal: task.Ordinal(ordinal)}
		view, name, streams = s.core.TaskView(id), s.core.TaskName(id), nil
		safe = s.endIsSafe(job) || (view.State == task.Running && view.Attempt <= s.safeStarts)
		whole = view.Step.Resumes() && number(r, "attempt") == 0 && tail == 0
		if cursor.attempt == 0 && whole {
			cursor.attempt = 1
		} else if cursor.attempt == 0 {
			if cursor.attempt = view.Tries; view.State == task.Running || (follow && !view.State.Final()) || view.Tries == 0 {
				cursor.attempt++
			}
		}
		if u := s.underway[view.Attempt]; u != nil && cursor.attempt == view.Tries+1 {
			if live {
				for worker, news := range u.release(view.Attempt, cursor.offsets) {
					s.links[worker].send(item{outputRead: news})
				}
			}
			streams = streamsOf(u.products)
		}
		return !follow || cursor.attempt <= view.Tries || view.State.Final() || cursor.behind(streams), nil
	})
	// If an attempt's start is lost, the next takes its number, and a follower would join the output of the two.
	if err == nil && follow && !safe {
		err = s.confirm(r.Context())
	}
	if err != nil {
		return nil, err
	}
	ended := cursor.attempt <= view.Tries
	for ref, tries := view.Last, view.Tries; tries >= cursor.attempt; tries-- {
		past, err := s.readPast(ref)
		if err != nil {
			return nil, outputError(name, err)
		}
		ref, streams = past.Previous, streamsOf(past.Products)
	}

	var piece api.Output
	data, cut := [2]*[]byte{&piece.Stdout, &piece.Stderr}, [2]*int64{&piece.StdoutCut, &piece.StderrCut}
	for i, stream := range streams {
		if i == len(cursor.offsets) {
			if cursor.offsets = append(cursor.offsets, 0); tail > 0 {
				cursor.offsets[i] = max(stream.Size()-tail, 0)
			}
		}
		if err := readStream(s.store, stream, &cursor.offsets[i], data[i%2], cut[i%2]); err != nil {
			return nil, outputError(name, err)
		}
	}
	piece.More = cursor.behind(streams)
	piece.Final = view.State.Final() && cursor.attempt >= view.Tries
	for i := 0; i < len(streams) && !piece.More; i++ {
		*cut[i%2] += streams[i].Omitted
	}
	if (follow || whole) && ended && !piece.More && !piece.Final {
		cursor = outputCursor{attempt: cursor.attempt + 1}
		piece.More, piece.Superseded = !follow, !view.Step.Resumes() && !view.Step.Service
	}
	piece.Cursor = cursor.String()
	return piece, nil
}

func outputError(name string, err error) error {
	if errors.Is(err, history.ErrGone) {
		return fmt.Errorf("the output of task %s is gone, as %w; to make it again, submit the work anew, with another --name if you use --resume", name, err)
	}
	return fmt.Errorf("cannot read the output of task %s: %w", name, err)
}

// readStream adds to data what a stream holds from an offset on, until data is a page long. It adds the gaps to cut.
func readStream(store *history.Store, stream protocol.Stream, offset *int64, data *[]byte, cut *int64) (err error) {
	var end int64
	for _, chunk := range stream.Chunks {
		start := end
		if end += int64(chunk.Size); *offset >= end {
			continue
		}
		if len(*data) >= pageBytes {
			return nil
		}
		bytes := chunk.Unstored
		if chunk.Ref != 0 {
			if bytes, err = store.Read(chunk.Ref); err != nil {
				return err
			}
		}
		if chunk.IsGap() {
			*data, *cut = append(*data, "\n"+protocol.Omission(end-*offset)...), *cut+end-*offset
		} else {
			*data = append(*data, bytes[*offset-start:]...)
		}
		*offset = end
	}
	if rest := end + int64(len(stream.Rest)) - *offset; rest > 0 {
		*data, *offset = append(*data, stream.Rest[*offset-end:]...), *offset+rest
	}
	return nil
}

package httpapi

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
	"github.com/sortie-hpc/sortie/internal/server/reactor"
	"github.com/sortie-hpc/sortie/internal/server/storage"
	"github.com/sortie-hpc/sortie/internal/store/history"
	"github.com/sortie-hpc/sortie/internal/task"
)

// output gives what a task has printed, page by page or as one stream.
type output struct {
	loop  Loop
	files *storage.Files
}

// outputCursor is a place in a task's output: an attempt, and an offset in each stream of each of the attempt's parts.
// It counts bytes and not chunks, so it stays right when a worker sends the output again in other chunks.
type outputCursor struct {
	attempt int
	offsets []int64
}

func parseCursor(text string) (c outputCursor) {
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
	text := fmt.Append(nil, c.attempt)
	for _, offset := range c.offsets {
		text = fmt.Appendf(text, "-%d", offset)
	}
	return string(text)
}

// behind reports whether some stream has output beyond the cursor.
func (c outputCursor) behind(streams []protocol.Stream) bool {
	for i, stream := range streams {
		if size := stream.Size(); size > 0 && (i >= len(c.offsets) || c.offsets[i] < size) {
			return true
		}
	}
	return false
}

// outputQuery is one request for a page of output, and what the loop has found out for it.
type outputQuery struct {
	ordinal, attempt int
	cursor           outputCursor
	tail             int64
	follow, live     bool

	view core.TaskView
	name string
	// allAttempts says that the output is that of all the task's attempts, as each went on from a checkpoint.
	allAttempts bool
	startIsSafe bool
	streams     []protocol.Stream // of the attempt at the cursor
}

func newOutputQuery(r *http.Request) *outputQuery {
	return &outputQuery{
		ordinal: number(r, "ordinal"), attempt: number(r, "attempt"), cursor: parseCursor(r.FormValue("cursor")),
		tail: int64(number(r, "tail")), follow: r.FormValue("follow") == "true", live: r.FormValue("live") == "true",
	}
}

// look runs in the loop, and reports whether there is something to answer with.
func (q *outputQuery) look(s *reactor.Reactor, job task.JobID) (bool, error) {
	if q.ordinal >= s.Core.View.Size(job) {
		return true, fmt.Errorf("job %d has no task %d; `sortie tasks %[1]d` lists them", job, q.ordinal)
	}
	id := task.ID{Job: job, Ordinal: task.Ordinal(q.ordinal)}
	view := s.Core.Status.Task(id)
	q.view, q.name = view, s.Core.View.TaskName(id)
	q.startIsSafe = s.Commits.EndIsSafe(job) || (view.State == task.Running && s.Commits.StartIsSafe(view.Attempt))
	q.allAttempts = view.Step.Resumes() && q.attempt == 0 && q.tail == 0
	q.cursor.attempt = cmp.Or(q.cursor.attempt, q.attempt, q.defaultAttempt())
	q.streams = nil
	if q.cursor.attempt == view.Tries+1 {
		if q.live {
			s.Attempts.NoteRead(view.Attempt, q.cursor.offsets)
		}
		q.streams = s.Attempts.Streams(view.Attempt)
	}
	return !q.follow || q.cursor.attempt <= view.Tries || view.State.Final() || q.cursor.behind(q.streams), nil
}

// defaultAttempt is the attempt that runs or that a follower waits for, or else the last that has ended.
func (q *outputQuery) defaultAttempt() int {
	switch {
	case q.allAttempts || q.view.Tries == 0:
		return 1
	case q.view.State == task.Running || (q.follow && !q.view.State.Final()):
		return q.view.Tries + 1
	default:
		return q.view.Tries
	}
}

func (h output) getPage(r *http.Request) (any, error) { return h.nextPage(r, newOutputQuery(r)) }

// nextPage reads a page, and moves the query's cursor past it.
func (h output) nextPage(r *http.Request, q *outputQuery) (page api.Output, err error) {
	err = awaitJob(r.Context(), h.loop, r.PathValue("job"), pollTimeout, q.look)
	// If an attempt's start is lost in a crash, the next attempt takes its number, and a follower would mix the two.
	if err == nil && q.follow && !q.startIsSafe {
		err = h.loop.Confirm(r.Context())
	}
	if err != nil {
		return page, err
	}
	err = h.read(q, &page)
	if errors.Is(err, history.ErrGone) {
		const advice = "to make it again, submit the work anew, with another --name if you use --resume"
		return page, fmt.Errorf("the output of task %s is gone, as %w; %s", q.name, err, advice)
	}
	if err != nil {
		return page, fmt.Errorf("cannot read the output of task %s: %w", q.name, err)
	}
	page.Final = q.view.State.Final() && q.cursor.attempt >= q.view.Tries
	attemptIsRead := q.cursor.attempt <= q.view.Tries && !page.More
	if (q.follow || q.allAttempts) && attemptIsRead && !page.Final {
		q.cursor = outputCursor{attempt: q.cursor.attempt + 1}
		page.More = !q.follow
		page.Superseded = !q.view.Step.Resumes() && !q.view.Step.Service
	}
	page.Cursor = q.cursor.String()
	return page, nil
}

// read fills a page from the attempt at the cursor, which is in the history if it has ended.
func (h output) read(q *outputQuery, page *api.Output) error {
	for ref, tries := q.view.Last, q.view.Tries; tries >= q.cursor.attempt; tries-- {
		past, err := h.files.ReadPast(ref)
		if err != nil {
			return err
		}
		ref = past.Previous
		q.streams = nil
		for _, product := range past.Products {
			q.streams = append(q.streams, product.Stdout, product.Stderr)
		}
	}
	data, cut := [2]*[]byte{&page.Stdout, &page.Stderr}, [2]*int64{&page.StdoutCut, &page.StderrCut}
	for i, stream := range q.streams {
		if i == len(q.cursor.offsets) {
			q.cursor.offsets = append(q.cursor.offsets, 0)
			if q.tail > 0 {
				q.cursor.offsets[i] = max(stream.Size()-q.tail, 0)
			}
		}
		if err := h.readStream(stream, &q.cursor.offsets[i], data[i%2], cut[i%2]); err != nil {
			return err
		}
	}
	page.More = q.cursor.behind(q.streams)
	for i := 0; i < len(q.streams) && !page.More; i++ {
		*cut[i%2] += q.streams[i].Omitted
	}
	return nil
}

// readStream appends to data what a stream holds from an offset on, until data is a page long.
// It adds the size of any gaps to cut.
func (h output) readStream(stream protocol.Stream, offset *int64, data *[]byte, cut *int64) (err error) {
	var end int64
	for _, chunk := range stream.Chunks {
		start := end
		end += int64(chunk.Size)
		if *offset >= end {
			continue
		}
		if len(*data) >= pageBytes {
			return nil
		}
		bytes := chunk.Unstored
		if chunk.Ref != 0 {
			bytes, err = h.files.History.Read(chunk.Ref)
		}
		switch {
		case err != nil:
			return err
		case chunk.IsGap():
			*data = append(*data, "\n"+protocol.Omission(end-*offset)...)
			*cut += end - *offset
		default:
			*data = append(*data, bytes[*offset-start:]...)
		}
		*offset = end
	}
	if size := end + int64(len(stream.Rest)); *offset < size {
		*data = append(*data, stream.Rest[*offset-end:]...)
		*offset = size
	}
	return nil
}

// getStream sends a task's stdout or stderr as plain text. If it cannot send the whole, it aborts the answer,
// so that the client does not take a part for the whole.
func (h output) getStream(w http.ResponseWriter, r *http.Request) {
	q := newOutputQuery(r)
	ordinal, err := h.namedOrOnlyTask(r)
	err = cmp.Or(checkNumbers(r, "attempt", "tail"), err)
	var page api.Output
	if err == nil {
		q.ordinal = int(ordinal)
		page, err = h.nextPage(r, q)
	}
	if err != nil {
		reply(w, r, nil, err)
		return
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	q.tail = 0
	for missing := false; err == nil; page, err = h.nextPage(r, q) {
		data, cut := page.Stdout, page.StdoutCut
		if strings.HasSuffix(r.Pattern, "/stderr") {
			data, cut = page.Stderr, page.StderrCut
		}
		_, failure := w.Write(data)
		missing = missing || (cut > 0 && r.FormValue("tail") == "")
		last := !page.More && (page.Final || !q.follow)
		if failure != nil || (last && !missing) {
			return
		}
		_ = http.NewResponseController(w).Flush()
		if last {
			break
		}
	}
	panic(http.ErrAbortHandler)
}

func (h output) namedOrOnlyTask(r *http.Request) (task.Ordinal, error) {
	name := r.FormValue("name")
	return onJob(h.loop, r, func(s *reactor.Reactor, job task.JobID) (task.Ordinal, error) {
		if name != "" {
			return s.Core.View.Locate(job, name)
		}
		if size := s.Core.View.Size(job); size != 1 {
			return 0, fmt.Errorf("job %d has %s; name one with ?name=INDEX", job, task.Plural(size, "task"))
		}
		return 0, nil
	})
}

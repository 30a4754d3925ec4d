package bridge

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/task"
)

// resultFrameBytes bounds how many bytes of fetched values the bridge holds, apart from the largest value.
const resultFrameBytes = 4 << 20

const unreadValue = "the call ended, but its value could not be read: "

// forwarder sends Python the outcomes of the job's tasks as they come, with the calls' log records.
type forwarder struct {
	client *client.Client
	job    task.JobID
	// chained says that some call takes the value of another, so Python may never want that value.
	chained atomic.Bool
	blobs   *blobStore
	fetcher *fetcher
	// wanted holds the tasks that are still to be forwarded, if the job is that of an earlier run. Otherwise it is nil.
	wanted map[task.Ordinal]bool

	results *frameWriter
	notices io.Writer
	seen    api.SeenNotices
}

// run forwards results until ctx ends. Own says that this bridge made the job. Another program's job may have been
// retried since, so a failure in its results need not be the task's final outcome.
func (f *forwarder) run(ctx context.Context, own bool) error {
	var running map[task.Ordinal]bool
	failures := newHeldFailures()
	var stall client.Stall
	records := recordReader{next: map[uint64]uint64{}}
	for cursor := 0; ; {
		var page api.Results
		var err error
		if own {
			page, err = f.client.Results(ctx, f.job, cursor, &records.cursor)
		} else { // the log records belong to the program that made the job
			page, err = f.client.Results(ctx, f.job, cursor, nil)
			page.Results = failures.sift(page)
		}
		if err != nil {
			return err
		}
		cursor = page.Cursor
		if news := stall.News(&page.Job, time.Now()); news != "" {
			fmt.Fprint(f.notices, news)
		}
		f.printNotices(&page.Job)
		frame := resultFrame{header: results{RunningCount: page.Job.Counts.Running}}
		if f.wanted != nil {
			frame.header.Earlier, page.Running = f.job, nil
			page.Results = slices.DeleteFunc(page.Results, func(r api.Result) bool { return !f.wanted[r.Ordinal] })
		}
		if page.Running != nil {
			frame.header.Running, running = newlyRunning(running, page.Running)
		}
		frame.addRecords(records.take(&page))
		for _, result := range page.Results {
			if err := f.addResult(ctx, &frame, result); err != nil {
				return err
			}
			if frame.bytes >= resultFrameBytes {
				frame.send(f.results)
			}
			delete(f.wanted, result.Ordinal)
		}
		frame.send(f.results)
		if f.wanted != nil && len(f.wanted) == 0 {
			return nil
		}
	}
}

func (f *forwarder) printNotices(job *api.Job) {
	for _, text := range f.seen.News(job) {
		fmt.Fprintln(f.notices, "sortie:", text)
	}
}

// printLastNotices follows the end of [forwarder.run], as a value that was fetched since may have been replaced.
func (f *forwarder) printLastNotices(ctx context.Context, _ error) {
	if job, err := f.client.Job(ctx, fmt.Sprint(f.job)); err == nil {
		f.printNotices(&job)
	}
}

func newlyRunning(
	before map[task.Ordinal]bool, now []task.Ordinal,
) (started []task.Ordinal, all map[task.Ordinal]bool) {
	all = make(map[task.Ordinal]bool, len(now))
	for _, ordinal := range now {
		all[ordinal] = true
		if !before[ordinal] {
			started = append(started, ordinal)
		}
	}
	return started, all
}

// heldFailures holds back failures until the job's counts show that none of them is being retried.
type heldFailures struct {
	held   map[task.Ordinal]api.Result
	done   map[task.Ordinal]bool
	passed int
}

func newHeldFailures() *heldFailures {
	return &heldFailures{held: map[task.Ordinal]api.Result{}, done: map[task.Ordinal]bool{}}
}

func (h *heldFailures) sift(page api.Results) []api.Result {
	var final []api.Result
	for _, result := range page.Results {
		if h.done[result.Ordinal] { // it has run again, only to make a lost value
			continue
		}
		if result.State == task.Done {
			h.done[result.Ordinal] = true
			delete(h.held, result.Ordinal)
			final = append(final, result)
		} else {
			h.held[result.Ordinal] = result
		}
	}
	counts := page.Job.Counts
	settled := page.Job.State.Final() || h.passed+len(h.held) <= counts.Failed+counts.Canceled
	if page.Cursor >= page.Job.Cursor && settled {
		for _, ordinal := range slices.Sorted(maps.Keys(h.held)) {
			final = append(final, h.held[ordinal])
		}
		h.passed += len(h.held)
		clear(h.held)
	}
	return final
}

func (f *forwarder) addResult(ctx context.Context, frame *resultFrame, r api.Result) error {
	silent := !r.Long && len(r.Stdout)+len(r.Stderr) == 0
	if r.State == task.Done && silent && len(r.Values) == 1 && r.Values[0].Blob == "" {
		frame.addValue(r.Ordinal, r.Values[0].Data)
		return nil
	}
	d := detail{
		Ordinal: r.Ordinal, State: r.State,
		Cause: r.Ending.Cause, Reason: r.Ending.Reason, ExitCode: r.Ending.ExitCode, Skipped: r.Ending.Skipped,
	}
	if reason := f.blobs.refusalOf(task.ID{Job: f.job, Ordinal: r.Ordinal}); reason != "" && r.State != task.Done {
		d = detail{Ordinal: r.Ordinal, State: task.Failed, Reason: reason, Refused: true}
		frame.addDetail(d, [][]byte{nil, nil})
		return nil
	}
	d.Blobs = slices.ContainsFunc(r.Values, func(v task.Value) bool { return v.Blob != "" })
	if r.State == task.Done && d.Blobs && (f.chained.Load() || slices.ContainsFunc(r.Values, isHeld)) {
		f.fetcher.isNeeded.Store(true)
		d.Held, r.Values = r.Values, nil
	}
	parts, err := f.read(ctx, r, &d)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err != nil {
		d.State, d.Cause, d.Reason = task.Failed, task.Lost, err.Error()
		d.Files, parts = nil, [][]byte{nil, nil}
	}
	frame.addDetail(d, parts)
	return nil
}

// read returns a result's stdout, stderr and values. A large value that Python can read in place is left empty, and
// its file is named in the detail.
func (f *forwarder) read(ctx context.Context, r api.Result, d *detail) ([][]byte, error) {
	parts := [][]byte{r.Stdout, r.Stderr}
	if r.Long {
		defer explainSlowFile(f.notices, "reading a task's output").Stop()
		var stdout, stderr bytes.Buffer
		id := task.ID{Job: f.job, Ordinal: r.Ordinal}
		if err := f.client.ReadOutput(ctx, id, client.OutputQuery{}, &stdout, &stderr); err != nil {
			return nil, fmt.Errorf("the task ended, but its output could not be read: %w", err)
		}
		parts[0], parts[1] = stdout.Bytes(), stderr.Bytes()
	}
	got, err := f.fetcher.read(ctx, f.job, api.Located{Values: r.Values}, r.State != task.Done)
	if err != nil {
		return nil, fmt.Errorf("%s%w", unreadValue, err)
	}
	d.Files = got.files
	return append(parts, got.data...), nil
}

// resultFrame gathers one results frame.
type resultFrame struct {
	header                   results
	values, records, details [][]byte
	bytes                    int
}

func (f *resultFrame) addValue(ordinal task.Ordinal, value []byte) {
	f.header.Ordinals = append(f.header.Ordinals, ordinal)
	f.header.Sizes = append(f.header.Sizes, len(value))
	f.values = append(f.values, value)
	f.bytes += len(value)
}

func (f *resultFrame) addRecords(records [][]byte) {
	for _, record := range records {
		f.header.Records = append(f.header.Records, len(record))
		f.bytes += len(record)
	}
	f.records = append(f.records, records...)
}

func (f *resultFrame) addDetail(d detail, parts [][]byte) {
	d.Sizes = sizesOf(parts)
	for _, size := range d.Sizes {
		f.bytes += size
	}
	f.header.Details = append(f.header.Details, d)
	f.details = append(f.details, parts...)
}

func sizesOf(parts [][]byte) []int {
	sizes := make([]int, len(parts))
	for i, part := range parts {
		sizes[i] = len(part)
	}
	return sizes
}

// send writes the frame unless it is empty, and empties it.
func (f *resultFrame) send(out *frameWriter) {
	if len(f.values)+len(f.records)+len(f.details)+len(f.header.Running) > 0 {
		f.header.Type = "results"
		out.write(f.header, slices.Concat(f.values, f.records, f.details)...)
	}
	*f = resultFrame{header: results{RunningCount: f.header.RunningCount, Earlier: f.header.Earlier}}
}

// recordReader passes each log record on once, although a worker that reconnects repeats its last records.
type recordReader struct {
	cursor uint64
	next   map[uint64]uint64 // the number of each stream's next record
}

// take returns the page's records that are new.
func (r *recordReader) take(page *api.Results) (fresh [][]byte) {
	r.cursor = page.RecordsCursor
	for _, batch := range page.Records {
		first := max(r.next[batch.Stream], batch.First)
		if first < batch.End() {
			fresh = append(fresh, batch.Data[first-batch.First:]...)
			r.next[batch.Stream] = batch.End()
		}
	}
	return fresh
}

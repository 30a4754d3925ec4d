package bridge

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/task"
)

// resultFrameBytes bounds what the bridge holds of fetched values, beyond the largest one.
const resultFrameBytes = 4 << 20

// forwardResults sends Python the job's outcomes as they come. A job that was made earlier may
// have been retried since, so that an old failure is not the last word.
func (b *bridge) forwardResults(ctx context.Context, earlier bool) error {
	var running map[task.Ordinal]bool
	failures := heldFailures{held: map[task.Ordinal]api.Result{}}
	var stall client.Stall
	var told api.SeenNotices
	records := recordReader{next: map[uint64]uint64{}}
	for cursor := 0; ; {
		var page api.Results
		var err error
		if earlier { // the records are for the program that made the job
			page, err = b.client.Results(ctx, b.job, cursor)
		} else {
			page, err = b.client.ResultsAndRecords(ctx, b.job, cursor, records.cursor)
		}
		if err != nil {
			return err
		}
		cursor = page.Cursor
		if news := stall.News(&page.Job, time.Now()); news != "" {
			fmt.Fprint(b.notices, news)
		}
		for _, text := range told.News(&page.Job) {
			fmt.Fprintln(b.notices, "sortie:", text)
		}
		if earlier {
			page.Results = failures.sift(page)
		}
		frame := resultFrame{header: results{RunningCount: page.Job.Counts.Running}}
		if page.Running != nil {
			frame.header.Running, running = newlyRunning(running, page.Running)
		}
		frame.addRecords(records.take(&page))
		declined, err := b.offer(ctx, page.Results)
		if err != nil {
			return err
		}
		for _, result := range page.Results {
			if err := b.addResult(ctx, &frame, result, declined[result.Ordinal]); err != nil {
				return err
			}
			if frame.bytes >= resultFrameBytes {
				frame.send(b.results)
			}
		}
		frame.send(b.results)
	}
}

func newlyRunning(before map[task.Ordinal]bool, now []task.Ordinal) (started []task.Ordinal, all map[task.Ordinal]bool) {
	all = make(map[task.Ordinal]bool, len(now))
	for _, ordinal := range now {
		if all[ordinal] = true; !before[ordinal] {
			started = append(started, ordinal)
		}
	}
	return started, all
}

// heldFailures holds back failures until the job's counts show that none is being retried.
type heldFailures struct {
	held   map[task.Ordinal]api.Result
	passed int
}

func (h *heldFailures) sift(page api.Results) []api.Result {
	var final []api.Result
	for _, result := range page.Results {
		if result.State == task.Done {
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

// offer returns the results whose large values Python does not want. It is worth a round trip only
// where calls feed one another.
func (b *bridge) offer(ctx context.Context, results []api.Result) (map[task.Ordinal]bool, error) {
	declined := map[task.Ordinal]bool{}
	var large []task.Ordinal
	for i := range results {
		if r := &results[i]; r.State == task.Done && slices.ContainsFunc(r.Values, func(v task.Value) bool { return v.Blob != "" }) {
			large = append(large, r.Ordinal)
		}
	}
	if large == nil || !b.chained.Load() {
		return declined, nil
	}
	b.out.write(offer{Type: "offer", Ordinals: large})
	select {
	case ordinals := <-b.inbox.declined:
		for _, ordinal := range ordinals {
			declined[ordinal] = true
		}
		return declined, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (b *bridge) addResult(ctx context.Context, frame *resultFrame, r api.Result, declined bool) error {
	if retriable := b.keep && r.State != task.Done; !retriable && b.blobs.finish(r.Ordinal) {
		b.inbox.put(&message{Type: "sweep"})
	}
	silent := !r.Long && len(r.Stdout)+len(r.Stderr) == 0
	if r.State == task.Done && silent && len(r.Values) == 1 && r.Values[0].Blob == "" {
		frame.addValue(r.Ordinal, r.Values[0].Data)
		return nil
	}
	d := detail{Ordinal: r.Ordinal, State: r.State, Cause: r.Ending.Cause, Reason: r.Ending.Reason, ExitCode: r.Ending.ExitCode}
	d.Skipped = r.Ending.Skipped
	if reason := b.refusals.reasonFor(r.Ordinal); reason != "" && r.State != task.Done {
		frame.addDetail(detail{Ordinal: r.Ordinal, State: task.Failed, Reason: reason, Refused: true}, [][]byte{nil, nil})
		return nil
	}
	for _, value := range r.Values {
		if value.Blob != "" && !b.keep {
			d.Blobs = true
			b.blobs.holdValue(r.Ordinal, value.Blob)
		}
	}
	if declined {
		r.Values = nil
	}
	explanation := b.explainSlowFile("reading a result")
	d.Files = b.filesOf(r)
	parts, err := b.fetch(ctx, r, d.Files)
	explanation.Stop()
	if ctx.Err() != nil {
		return ctx.Err()
	} else if err != nil {
		d.State, d.Cause, d.Reason, d.Files = task.Failed, task.Lost, err.Error(), nil
		parts = [][]byte{nil, nil}
	}
	frame.addDetail(d, parts)
	return nil
}

// filesOf finds the large values of a call that Python can read where they lie.
func (b *bridge) filesOf(r api.Result) map[int]string {
	files := map[int]string{}
	for i, value := range r.Values {
		if b.here == nil || value.Blob == "" || r.State != task.Done {
			continue
		}
		if path, err := b.here.Path(b.job, value.Blob); err == nil && unix.Access(path, unix.R_OK) == nil && b.here.Verify(b.job, value.Blob) == nil {
			files[i] = path
		}
	}
	return files
}

// fetch returns a result's stdout, stderr and values. Those in files stay empty.
func (b *bridge) fetch(ctx context.Context, r api.Result, files map[int]string) ([][]byte, error) {
	parts := [][]byte{r.Stdout, r.Stderr}
	if r.Long {
		var stdout, stderr bytes.Buffer
		if err := b.client.ReadOutput(ctx, task.ID{Job: b.job, Ordinal: r.Ordinal}, client.OutputQuery{}, &stdout, &stderr); err != nil {
			return nil, fmt.Errorf("the task ended, but its output could not be read: %w", err)
		}
		parts[0], parts[1] = stdout.Bytes(), stderr.Bytes()
	}
	for i, value := range r.Values {
		data := value.Data
		if value.Blob != "" && files[i] == "" {
			var err error
			if data, err = b.client.Blobs(b.job).Get(ctx, value.Blob); err != nil {
				return nil, fmt.Errorf("the call ended, but its value could not be read: %w", err)
			}
		}
		parts = append(parts, data)
	}
	return parts, nil
}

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
	for _, part := range parts {
		d.Sizes = append(d.Sizes, len(part))
		f.bytes += len(part)
	}
	f.header.Details = append(f.header.Details, d)
	f.details = append(f.details, parts...)
}

// send writes the frame unless it is empty, and empties it.
func (f *resultFrame) send(out *frameWriter) {
	if len(f.values)+len(f.records)+len(f.details)+len(f.header.Running) > 0 {
		f.header.Type = "results"
		out.write(f.header, slices.Concat(f.values, f.records, f.details)...)
	}
	*f = resultFrame{header: results{RunningCount: f.header.RunningCount}}
}

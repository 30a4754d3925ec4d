package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/client/cluster"
	"github.com/sortie-hpc/sortie/internal/task"
)

const (
	watchPause = time.Second
	// logPause is how often a watch that is not on a terminal reports mere progress.
	logPause = 10 * time.Second
	// lookPatience is how long a server may take to answer before the watch says so.
	lookPatience = 5 * time.Second
	// The bar and the names shrink from the first of their widths to the second, before other columns are cut.
	watchBar, shortestBar   = 12, 6
	watchName, shortestName = 16, 6
)

// watcher is `status --watch`.
type watcher struct {
	target cluster.Target
	client *client.Client
	job    string // or empty for all
	states []string
	asJSON bool

	// trouble says why what was last seen is not live. The directory is read once, when it begins.
	trouble error
	status  api.Status
	totals  api.Overview
	why     api.Why

	screen screen
	// What was last written when not on a terminal, and when.
	loggedStates, loggedProgress string
	logged                       time.Time
}

// watch returns when the watched job has ended, or the reader has gone. It changes no mode of the
// terminal, so a signal may end it at any time.
func (w *watcher) watch(ctx context.Context) (err error) {
	if w.client, w.trouble, err = w.target.Inspect(ctx, io.Discard); err != nil {
		return err
	}
	if err := w.look(ctx); err != nil {
		return err
	}
	for {
		ended := w.job != "" && w.status.Jobs[0].State.Final()
		if !w.asJSON && canRedraw(os.Stdout) {
			columns, _ := screenSize()
			err = w.screen.draw(w.frame(columns), ended)
		} else {
			err = w.log()
		}
		if err != nil || ended || !readerStays(watchPause) {
			return err
		}
		if err := w.refresh(ctx); err != nil {
			return err
		}
	}
}

// readerStays waits, and reports whether stdout still has a reader. A quiet watch would not find that out by writing.
func readerStays(pause time.Duration) bool {
	for until := time.Now().Add(pause); time.Now().Before(until); {
		out := []unix.PollFd{{Fd: int32(unix.Stdout)}}
		if n, _ := unix.Poll(out, int(time.Until(until).Milliseconds())+1); n > 0 {
			return false
		}
	}
	return true
}

// refresh rides through outages. It fails only if a server refuses, as when the job is forgotten.
func (w *watcher) refresh(ctx context.Context) error {
	if w.trouble != nil {
		c, err := w.target.Connect(ctx, io.Discard)
		if err != nil {
			return nil
		}
		w.client.Close()
		w.client, w.trouble = c, nil
	}
	soon, cancel := context.WithTimeout(ctx, lookPatience)
	defer cancel()
	w.client.Conn.RetryTimeout = 0
	err := w.look(soon)
	if _, refused := errors.AsType[*api.Error](err); refused || err == nil {
		return err
	}
	w.trouble = errors.New("the server does not answer, so this is what it last said")
	if soon.Err() != nil {
		return nil
	}
	// The job may have ended just before its server did.
	if c, absent, err := w.target.Inspect(ctx, io.Discard); err == nil {
		if w.client = c; w.look(ctx) == nil {
			w.trouble = absent
		}
	}
	return nil
}

// look changes nothing unless it has all of its answers.
func (w *watcher) look(ctx context.Context) error {
	totals, err := w.client.Overview(ctx)
	if err != nil {
		return err
	}
	if w.job == "" {
		// A screen has no room for more jobs than the overview holds.
		status := totals.Status
		if w.asJSON || (len(status.Jobs) < totals.AllJobs && (w.states != nil || !canRedraw(os.Stdout))) {
			status, err = w.client.Status(ctx)
		}
		if err == nil {
			status.Jobs = inStates(status.Jobs, w.states)
			w.status, w.totals = status, totals
		}
		return err
	}
	job, err := w.client.Job(ctx, w.job)
	if err != nil {
		return err
	}
	why, err := w.client.Why(ctx, job.ID, "")
	if err == nil {
		w.job = fmt.Sprint(job.ID) // a newer job may take the name
		w.status.Jobs, w.totals, w.why = []api.Job{job}, totals, why
	}
	return err
}

// log writes what has changed: a job's coming or end at once, and the rest now and then,
// as a job that shares the cores may turn from running to waiting and back all the time.
func (w *watcher) log() error {
	states, progress := fmt.Sprint(w.trouble != nil, w.status.Notices), fmt.Sprint(w.totals.Workers)
	for _, job := range w.status.Jobs {
		states += fmt.Sprintln(job.ID, job.State.Final())
		progress += fmt.Sprintln(job.Counts, job.Reason)
	}
	if states == w.loggedStates && (progress == w.loggedProgress || time.Since(w.logged) < logPause) {
		return nil
	}
	w.loggedStates, w.loggedProgress, w.logged = states, progress, time.Now()
	switch {
	case w.asJSON && w.job != "":
		return newJSONEncoder(os.Stdout).Encode(w.status.Jobs[0])
	case w.asJSON:
		if w.trouble != nil {
			w.status.Server.PID = 0
		}
		return newJSONEncoder(os.Stdout).Encode(w.status)
	}
	f := w.frame(math.MaxInt)
	_, err := fmt.Print(strings.Join(slices.Concat(f.head, f.table, f.notes), "\n"), "\n\n")
	return err
}

func (w *watcher) frame(columns int) (f frame) {
	f.head = []string{time.Now().Format(time.DateTime) + "  " + describeWorkers(&w.totals)}
	if w.trouble != nil {
		f.head = []string{time.Now().Format(time.DateTime) + "  Not live: " + plain(w.trouble.Error())}
	}
	for _, text := range w.status.Notices {
		f.head = append(f.head, "Note: "+plain(text))
	}
	if len(w.status.Jobs) == 0 {
		f.head = append(f.head, "There are no jobs.")
		return f
	}
	// A screen that is too short loses the last rows: the jobs that ended longest ago.
	jobs := slices.Clone(w.status.Jobs)
	slices.SortStableFunc(jobs, func(a, b api.Job) int {
		rank := map[task.State]int{task.Running: -2, task.Waiting: -1}
		if a.Ended != nil && b.Ended != nil {
			return b.Ended.Compare(*a.Ended)
		}
		return rank[a.State] - rank[b.State]
	})
	var notes bytes.Buffer
	for i := range jobs {
		job := &jobs[i]
		if reason := cmp.Or(job.Reason, describeReady(job.Services)); w.job == "" && reason != "" && !job.State.Final() {
			printReason(&notes, job, "", &api.Why{State: job.State, Reason: reason}, w.trouble == nil)
		}
	}
	if w.job != "" {
		printReason(&notes, &jobs[0], "", &w.why, w.trouble == nil)
		printFailures(&notes, w.why.Failures)
		printAdvice(&notes, w.why.Advice)
	}
	f.table, f.notes = progressTable(jobs, columns), linesOf(&notes)
	return f
}

func progressTable(jobs []api.Job, columns int) []string {
	for barWidth, nameWidth := watchBar, watchName; ; {
		var rows bytes.Buffer
		t := newTableOn(&rows, "JOB", "NAME", "STATE", "PROGRESS", "DONE", "RUNNING", "FAILED", "RATE", "LEFT")
		for i := range jobs {
			job, c := &jobs[i], jobs[i].Counts
			t.row(job.ID, shorten(job.Name, nameWidth), job.State, bar(c, barWidth), humanize.Comma(int64(c.Done))+"/"+humanize.Comma(int64(c.Total())),
				c.Running, c.Failed, formatRate(job.Rate), cmp.Or(formatLeft(job), "-"))
		}
		_ = t.flush() // a buffer takes all
		lines := linesOf(&rows)
		switch {
		case nameWidth <= shortestName || !slices.ContainsFunc(lines, func(line string) bool { return fitting(line, columns) < len(line) }):
			return lines
		case barWidth > shortestBar:
			barWidth -= 2
		default:
			nameWidth -= 2
		}
	}
}

func linesOf(text *bytes.Buffer) []string {
	return strings.FieldsFunc(text.String(), func(r rune) bool { return r == '\n' })
}

func describeWorkers(totals *api.Overview) string {
	if totals.Workers == 0 {
		return "no workers"
	}
	return fmt.Sprintf("%s, %s of %s busy", task.Plural(totals.Workers, "worker"), humanize.Comma(int64(totals.UsedCPUs)), task.Plural(totals.CPUs, "core"))
}

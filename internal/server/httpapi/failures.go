package httpapi

import (
	"bytes"
	"cmp"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/server/reactor"
	"github.com/sortie-hpc/sortie/internal/server/storage"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/template"
)

const (
	// These limit the work of grouping failures, however many there are and however much they printed.
	sampledFailures, sampledBytes = 1000, 32 << 20
	// samplePasses is how many passes read the sample. Each pass spans the whole job,
	// so what has been read is still spread evenly when the limit on bytes cuts the reading short.
	samplePasses = 31

	examplesInGroup = 5
	messageBytes    = 300
)

// particulars matches what differs between two messages of one kind: paths, file names and numbers.
var particulars = regexp.MustCompile(`[^\s'"]*/[^\s'"]*|[\w.+-]*\d[\w.+-]*|[\w-]+(\.[a-z]{1,5})+\b`)

// failureSample is some of a job's failed tasks.
type failureSample struct {
	total int // of all the failed tasks
	tasks []failedTask
}

type failedTask struct {
	name string
	view core.TaskView
}

func (h why) getFailures(r *http.Request) (any, error) {
	sample, err := onJob(h.loop, r, func(s *reactor.Reactor, job task.JobID) (failureSample, error) {
		return sampleFailures(s.Core, job), nil
	})
	return sample.group(h.files), err
}

// sampleFailures runs in the loop.
func sampleFailures(state *core.State, job task.JobID) failureSample {
	total, ordinals := state.View.SampleFailed(job, sampledFailures)
	tasks := make([]failedTask, len(ordinals))
	for i, ordinal := range ordinals {
		id := task.ID{Job: job, Ordinal: ordinal}
		tasks[i] = failedTask{state.View.TaskName(id), state.Status.Task(id)}
	}
	return failureSample{total, tasks}
}

// group puts the tasks that failed alike together, with the largest group first. It reads the history.
func (sample failureSample) group(files *storage.Files) *api.Failures {
	singles, read := make([]*api.FailureGroup, len(sample.tasks)), 0
	for pass := 0; pass < samplePasses && read < sampledBytes; pass++ {
		for i := pass; i < len(singles); i += samplePasses {
			singles[i] = sample.tasks[i].examine(files, &read)
		}
	}
	singles = slices.DeleteFunc(singles, func(single *api.FailureGroup) bool { return single == nil })
	failures := &api.Failures{Failed: sample.total, Examined: len(singles), Groups: []api.FailureGroup{}}
	positions := map[failureKind]int{}
	for _, single := range singles {
		kind := kindOfFailure(single)
		position, known := positions[kind]
		if !known {
			positions[kind] = len(failures.Groups)
			failures.Groups = append(failures.Groups, *single)
			continue
		}
		group := &failures.Groups[position]
		group.Count++
		if group.Count <= examplesInGroup {
			group.Tasks = append(group.Tasks, single.Tasks...)
		}
	}
	slices.SortStableFunc(failures.Groups, func(a, b api.FailureGroup) int { return b.Count - a.Count })
	return failures
}

// failureKind is equal for tasks that failed alike.
type failureKind struct {
	cause    task.Cause
	exitCode int
	words    string
}

func kindOfFailure(f *api.FailureGroup) failureKind {
	words := f.Message
	if f.Cause == task.Unplaced || f.Cause == task.NotStarted { // such a task has printed nothing
		words = f.Reason
	}
	return failureKind{f.Cause, *cmp.Or(f.ExitCode, new(0)), particulars.ReplaceAllLiteralString(words, "#")}
}

// examine makes a group of one task. It adds to read how many bytes it read from the history.
func (f *failedTask) examine(files *storage.Files, read *int) *api.FailureGroup {
	examples := []api.TaskRef{{Ordinal: f.view.Ordinal, Name: f.name}}
	group := &api.FailureGroup{Count: 1, Cause: task.Unplaced, Reason: f.view.Reason, Tasks: examples}
	if f.view.Item.Values != nil {
		group.Item = shorten([]byte(template.ItemText(f.view.Step, f.view.Item)))
		group.Location = f.view.Location
	}
	if f.view.Reason != "" { // the core failed the task, and no attempt did
		return group
	}
	past, err := files.ReadPast(f.view.Last)
	if err != nil {
		group.Cause, group.Reason = task.Lost, err.Error()
		return group
	}
	attempt := describeAttempt(past)
	group.Cause, group.ExitCode, group.Reason = attempt.Cause, attempt.ExitCode, attempt.Reason
	for _, product := range past.Products {
		*read += len(product.Stdout.Rest) + len(product.Stderr.Rest) + inlineBytes(product.Values)
	}
	if attempt.Cause == task.Raised {
		_, exception, _ := strings.Cut(attempt.Reason, " raised ")
		group.Message = shorten([]byte(exception))
		return group
	}
	stderr := past.Products[past.Decider].Stderr
	tail := stderr.Rest
	if n := len(stderr.Chunks); n > 0 && !bytes.ContainsAny(bytes.TrimSpace(tail), "\r\n") {
		chunk, _ := files.History.Read(stderr.Chunks[n-1].Ref) // if this fails, the message is only shorter
		*read += len(chunk)
		tail = append(chunk, tail...)
	}
	tail = bytes.TrimSpace([]byte(task.WithoutEscapes(string(tail))))
	group.Message = shorten(tail[bytes.LastIndexAny(tail, "\r\n")+1:])
	return group
}

func shorten(line []byte) string {
	line = bytes.TrimSpace(line)
	if len(line) > messageBytes {
		return strings.ToValidUTF8(string(line[:messageBytes]), "") + "…"
	}
	return strings.ToValidUTF8(string(line), "\uFFFD")
}

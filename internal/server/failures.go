package server

import (
	"bytes"
	"cmp"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/template"
)

const (
	// These bound the work of grouping failures, however many there are and however much they printed.
	sampledFailures = 1000
	sampledBytes    = 32 << 20
	// The sample is read in so many passes, each over all of the job, so that it is still even when cut short.
	samplePasses = 31

	examplesInGroup = 5
	messageBytes    = 300
)

// particulars are what differs between two messages of one kind: paths, file names and numbers.
var particulars = regexp.MustCompile(`[^\s'"]*/[^\s'"]*|[\w.+-]*\d[\w.+-]*|[\w-]+(\.[a-z]{1,5})+\b`)

// failure is one failed task of a sample.
type failure struct {
	name string
	view core.TaskView
}

func (s *Server) getFailures(r *http.Request) (any, error) {
	var count int
	var sample []failure
	err := s.onJob(r, func(job task.JobID) error {
		count, sample = s.sampleFailures(job)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return s.groupFailures(count, sample), nil
}

// sampleFailures runs in the loop.
func (s *Server) sampleFailures(job task.JobID) (count int, sample []failure) {
	count, ordinals := s.core.SampleFailed(job, sampledFailures)
	sample = make([]failure, len(ordinals))
	for i, ordinal := range ordinals {
		id := task.ID{Job: job, Ordinal: ordinal}
		sample[i] = failure{s.core.TaskName(id), s.core.TaskView(id)}
	}
	return count, sample
}

// groupFailures reads the history, and so runs beside the loop.
func (s *Server) groupFailures(count int, sample []failure) *api.Failures {
	alone, read := make([]*api.FailureGroup, len(sample)), 0
	for pass := 0; pass < samplePasses && read < sampledBytes; pass++ {
		for i := pass; i < len(sample); i += samplePasses {
			var size int
			alone[i], size = s.examine(&sample[i])
			read += size
		}
	}
	type kind struct {
		cause    task.Cause
		exitCode int
		words    string
	}
	failures, positions := &api.Failures{Failed: count, Groups: []api.FailureGroup{}}, map[kind]int{}
	for _, one := range alone {
		if one == nil {
			continue
		}
		failures.Examined++
		words := one.Message
		if one.Cause == task.Unplaced || one.Cause == task.NotStarted {
			words = one.Reason
		}
		key := kind{one.Cause, *cmp.Or(one.ExitCode, new(0)), particulars.ReplaceAllLiteralString(words, "#")}
		position, known := positions[key]
		if !known {
			positions[key], failures.Groups = len(failures.Groups), append(failures.Groups, *one)
			continue
		}
		group := &failures.Groups[position]
		if group.Count++; group.Count <= examplesInGroup {
			group.Tasks = append(group.Tasks, one.Tasks...)
		}
	}
	slices.SortStableFunc(failures.Groups, func(a, b api.FailureGroup) int { return b.Count - a.Count })
	return failures
}

// examine makes a group of one task, and says how many bytes it read for that.
func (s *Server) examine(f *failure) (group *api.FailureGroup, read int) {
	group = &api.FailureGroup{Count: 1, Cause: task.Unplaced, Reason: f.view.Reason, Tasks: []api.TaskRef{{Ordinal: f.view.Ordinal, Name: f.name}}}
	if f.view.Item.Values != nil {
		group.Item = cutMessage([]byte(template.ItemText(f.view.Step, f.view.Item)))
		group.Location = f.view.Location
	}
	if f.view.Reason != "" { // no attempt decided it
		return group, 0
	}
	past, err := s.readPast(f.view.Last)
	if err != nil {
		group.Cause, group.Reason = task.Lost, err.Error()
		return group, 0
	}
	attempt := describeAttempt(past)
	group.Cause, group.ExitCode, group.Reason = attempt.Cause, attempt.ExitCode, attempt.Reason
	for _, product := range past.Products {
		read += len(product.Stdout.Rest) + len(product.Stderr.Rest)
		for _, value := range product.Values {
			read += len(value.Data)
		}
	}
	if attempt.Cause == task.Raised {
		_, exception, _ := strings.Cut(attempt.Reason, " raised ")
		group.Message = cutMessage([]byte(exception))
		return group, read
	}
	stderr := past.Products[past.Decider].Stderr
	tail := stderr.Rest
	if n := len(stderr.Chunks); n > 0 && !bytes.ContainsAny(bytes.TrimSpace(tail), "\r\n") {
		chunk, _ := s.store.Read(stderr.Chunks[n-1].Ref) // without it, the message is only shorter
		tail, read = append(chunk, tail...), read+len(chunk)
	}
	tail = bytes.TrimSpace([]byte(task.WithoutEscapes(string(tail))))
	group.Message = cutMessage(tail[bytes.LastIndexAny(tail, "\r\n")+1:])
	return group, read
}

func cutMessage(line []byte) string {
	if line = bytes.TrimSpace(line); len(line) > messageBytes {
		return strings.ToValidUTF8(string(line[:messageBytes]), "") + "…"
	}
	return strings.ToValidUTF8(string(line), "\uFFFD")
}

package bridge

import (
	"bytes"
	"context"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/task"
)

// tests/python drives the bridge through real executors. These cover what it cannot reach.

func TestAnotherVersionIsRefusedByName(t *testing.T) {
	in, python := io.Pipe()
	defer func() { _ = python.Close() }()
	go newFrameWriter(python).write(message{Type: "open", Version: 99})
	var out bytes.Buffer
	if err := Serve(t.Context(), in, &out, io.Discard); err != nil {
		t.Fatal(err)
	}
	if want := "the sortie package speaks protocol 99"; !strings.Contains(out.String(), want) {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}

func TestTypedInputIsRefused(t *testing.T) {
	err := Serve(t.Context(), strings.NewReader("what does this command do?\n"), io.Discard, io.Discard)
	if err == nil || !strings.Contains(err.Error(), "Python package") {
		t.Errorf("got %v, want an error that says who runs the bridge", err)
	}
}

func TestFrameRoundTrip(t *testing.T) {
	var wire bytes.Buffer
	newFrameWriter(&wire).write(message{Type: "tasks", Sizes: []int{2, 0, 3}}, []byte("ab"), nil, []byte("cde"))
	m, err := readFrame(&wire)
	if err != nil {
		t.Fatal(err)
	}
	parts, err := m.parts()
	if got := string(bytes.Join(parts, []byte("|"))); err != nil || got != "ab||cde" {
		t.Errorf("got %q, %v", got, err)
	}
	m.Sizes = []int{2, 4}
	if _, err := m.parts(); err == nil {
		t.Error("parts longer than the body were accepted")
	}
}

func TestAReleaseWaitsForTheTasksThatUseIt(t *testing.T) {
	r := newReleases()
	r.add(release{future: 0, neededBy: 5}, release{future: 1}, release{blob: "arguments", neededBy: 3})
	for _, step := range []struct {
		accepted task.Ordinal
		want     api.Release
	}{
		{0, api.Release{Futures: []task.Ordinal{1}}},
		{2, api.Release{}},
		{4, api.Release{Blobs: []string{"arguments"}}},
		{5, api.Release{Futures: []task.Ordinal{0}}},
		{6, api.Release{}},
	} {
		r.accept(step.accepted)
		if got := r.take(); !reflect.DeepEqual(got, step.want) {
			t.Errorf("with %d tasks accepted: got %+v, want %+v", step.accepted, got, step.want)
		}
	}
}

func TestAFunctionsBlobGoesWithItsLastStepAndItsNameNeverReturns(t *testing.T) {
	s := newBlobStore(destination{}, nil, newReleases(), func(context.Context, func() error) error { return nil })
	large := make([]byte, task.MaxInlineValue+1)
	first, _ := s.function(t.Context(), large)
	second, _ := s.function(t.Context(), large)
	s.retire(first.Blob, 0)
	if got := s.releases.take().Blobs; first.Blob != second.Blob || got != nil {
		t.Errorf("two steps have %q and %q, and one's end released %q", first.Blob, second.Blob, got)
	}
	s.retire(second.Blob, 0)
	if got := s.releases.take().Blobs; !slices.Equal(got, []string{first.Blob}) {
		t.Errorf("the last step's end released %q", got)
	}
	if again, _ := s.function(t.Context(), large); again.Blob == first.Blob {
		t.Error("a released name was used again")
	}
}

func TestRetriedFailureIsNotForwarded(t *testing.T) {
	h := newHeldFailures()
	page := func(counts task.Counts, cursor int, results ...api.Result) api.Results {
		job := api.Job{State: task.Running, Counts: counts, Cursor: cursor}
		return api.Results{Results: results, Cursor: cursor, Job: job}
	}
	failed := func(o task.Ordinal) api.Result { return api.Result{Ordinal: o, State: task.Failed} }

	if got := h.sift(page(task.Counts{Running: 2}, 2, failed(0), failed(1))); len(got) > 0 {
		t.Errorf("got %v while both were running again", got)
	}
	got := h.sift(page(task.Counts{Done: 1, Failed: 1}, 4, api.Result{Ordinal: 0, State: task.Done}, failed(1)))
	if len(got) != 2 || got[0].State != task.Done || got[1].Ordinal != 1 {
		t.Errorf("got %v, want task 0 done and task 1 failed", got)
	}
}

func TestARefusedBlobFailsOnlyItsCallsAndIsTriedAgain(t *testing.T) {
	uploads := 0
	answer := error(&api.Error{Message: "too large"})
	s := newBlobStore(destination{}, nil, newReleases(), func(context.Context, func() error) error {
		uploads++
		return answer
	})
	large := make([]byte, task.MaxInlineValue+1)
	for call, data := range [][]byte{large, []byte("small"), large, large} {
		function, err := s.function(t.Context(), data)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := s.arguments(t.Context(), task.Ordinal(call), nil, function.Blob, nil); err != nil {
			t.Fatal(err)
		}
		if refused := s.refusalOf(task.ID{Ordinal: task.Ordinal(call)}) != ""; refused != (call == 0) {
			t.Errorf("call %d: refused is %t", call, refused)
		}
		answer = nil
	}
	if uploads != 2 {
		t.Errorf("the blob was sent %d times", uploads)
	}
}

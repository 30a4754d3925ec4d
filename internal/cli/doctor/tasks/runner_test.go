package tasks

import (
	"strings"
	"testing"
	"time"
)

func TestNoTaskIsSubmittedInTheLastMomentsOfABlock(t *testing.T) {
	var r Runner // it has no client, so a submission would panic
	r.SetEnd(time.Now().Add(LastMoments))
	got := r.Run(t.Context(), Task{Argv: []string{"true"}})
	if !got.Inconclusive || got.Reason != "the walltime is used up" {
		t.Errorf("got %+v", got)
	}
}

func TestOnlyTheEndOfEndlessOutputIsKept(t *testing.T) {
	var s stream
	for range 3 {
		_, _ = s.Write(make([]byte, keptOutput))
	}
	_, _ = s.Write([]byte("end"))
	if text := s.String(); len(text) != keptOutput+3 || !strings.HasSuffix(text, "end") {
		t.Errorf("%d bytes were kept", len(text))
	}
}

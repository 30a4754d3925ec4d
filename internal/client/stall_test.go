package client

import (
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/task"
)

func TestAStallIsToldOnceForEachKindOfReason(t *testing.T) {
	var stall Stall
	for _, step := range []struct {
		second, running int
		reason          string
		told            bool
	}{
		{0, 0, "job 2 (a) holds 8 cores", false},
		{3, 0, "job 2 (a) holds 8 cores", true},
		{4, 0, "job 13 (b) holds 1,024 cores", false},
		{5, 0, "block 1 is queued", true},
		{6, 0, "block 1 is queued: Priority", true},
		{400, 0, "block 1 is queued: Priority", false},
		{401, 0, "job 14 holds 8 cores", true},
		{402, 1, "no worker has 4 GPUs", false},
		{403, 0, "no worker has 4 GPUs", false},
		{405, 0, "no worker has 4 GPUs", true},
	} {
		job := &api.Job{ID: 1, Reason: step.reason, Advice: "wait", Counts: task.Counts{Running: step.running}}
		want := ""
		if step.told {
			want = "sortie: job 1 waits: " + step.reason + "\nsortie: next: wait\n"
		}
		if got := stall.News(job, time.Unix(int64(step.second), 0)); got != want {
			t.Errorf("at %d s: got %q, want %q", step.second, got, want)
		}
	}
}

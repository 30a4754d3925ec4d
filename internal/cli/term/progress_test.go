package term

import (
	"testing"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/task"
)

func TestProgressLine(t *testing.T) {
	for _, c := range []struct {
		counts task.Counts
		rate   float64
		left   *float64
		want   string
	}{
		{task.Counts{Waiting: 7, Running: 2}, 0, nil, "[------------------------] 0/9 done, 2 running"},
		{task.Counts{Done: 4990, Failed: 10, Running: 8, Waiting: 4992}, 50, new(100.0),
			"[############------------] 4,990/10,000 done, 8 running, 10 failed, 50.0/s, 1m40s left"},
		{task.Counts{Done: 9, Running: 3}, 2.0 / 3600, new(5400.0),
			"[##################------] 9/12 done, 3 running, 2.0/h, 1h30m left"},
	} {
		job := api.Job{Counts: c.counts, Rate: c.rate, SecondsLeft: c.left}
		if got := progressLine(&job); got != c.want {
			t.Errorf("got  %s\nwant %s", got, c.want)
		}
	}
}

func TestANarrowTerminalKeepsTheCounts(t *testing.T) {
	const line = "[##--] 1/2 done, 1 running"
	for width, want := range map[int]string{26: line, 25: "1/2 done, 1 running", 8: "1/2 done"} {
		if got := fitLine(line, width); got != want {
			t.Errorf("width %d: got %q, want %q", width, got, want)
		}
	}
}

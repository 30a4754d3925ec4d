package oom

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sortie-hpc/sortie/internal/task"
)

func TestOnlyARecentOOMKillIsBlamedAndOnlyOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var count atomic.Int64
		count.Store(7)
		kills := follow(t.Context(), count.Load)
		for _, c := range []struct {
			kills int64
			ago   time.Duration
			want  task.Cause
		}{
			{0, time.Second, task.Exited},
			{1, blameWindow, task.OutOfMemory},
			{0, 0, task.Exited},
			{1, 2 * blameWindow, task.Exited},
		} {
			count.Add(c.kills)
			time.Sleep(c.ago)
			if got := kills.Explain(task.Ending{Cause: task.Exited, ExitCode: 137}).Cause; got != c.want {
				t.Errorf("%+v: got %q", c, got)
			}
		}
	})
}

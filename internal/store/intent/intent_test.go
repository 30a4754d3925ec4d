package intent

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sortie-hpc/sortie/internal/task"
)

func TestAnIntentLastsUntilItsCommit(t *testing.T) {
	path := filepath.Join(t.TempDir(), "intents")
	reopen := func(step error, want ...task.JobID) *Log {
		t.Helper()
		log, left, err := Open(path)
		var jobs []task.JobID
		for _, intent := range left {
			jobs = append(jobs, intent.Job)
		}
		if err := errors.Join(step, err); err != nil || !slices.Equal(jobs, want) {
			t.Fatalf("the file has %v, not %v: %v", jobs, want, err)
		}
		return log
	}
	log := reopen(nil)
	reopen(errors.Join(log.Allocate(), log.Add(Intent{Job: 1}, 10), log.Add(Intent{Job: 2, Forget: true}, 20)), 1, 2)
	reopen(log.Clear(15), 2)
	next := reopen(log.Add(Intent{Job: 3}, 12), 2) // its commit came first

	reopen(errors.Join(next.Add(Intent{Job: 4}, 1), next.Clear(5)), 2)
	next.Adopt(6)
	reopen(next.Clear(6))
	if info, err := os.Stat(path); err != nil || info.Size() != fileSize {
		t.Errorf("the file has changed its size: %v, %v", info, err)
	}
}

package teardown

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/site"
)

// scheduler lists its queue as Slurm's provider does. A stubborn one cancels nothing.
type scheduler struct {
	provider.Provider
	queue    []provider.Status
	stubborn bool
	silence  error
}

func (s *scheduler) Query(_ context.Context, prefix string, blocks []*provider.Block) ([]provider.Status, error) {
	answer, _ := provider.Match(s.queue, prefix, blocks, func(a, b string) bool { return a == b })
	return answer, s.silence
}

func (s *scheduler) Cancel(_ context.Context, blocks []*provider.Block) error {
	s.queue = slices.DeleteFunc(s.queue, func(job provider.Status) bool {
		isJob := func(b *provider.Block) bool { return b.SchedulerID == job.SchedulerID }
		return !s.stubborn && slices.ContainsFunc(blocks, isJob)
	})
	return nil
}

func releaseOn(s *scheduler, tag, id string) *release {
	s.queue = []provider.Status{
		{Tag: "ours-1", SchedulerID: "11", Phase: provider.Running},
		{Tag: "ours-2", SchedulerID: "12", Phase: provider.Queued},
		{Tag: "theirs-1", SchedulerID: "13", Phase: provider.Running},
	}
	block := &provider.Block{Tag: tag, SchedulerID: id, Pool: &site.Pool{CommandTimeout: time.Minute}}
	return &release{canceler: s, observer: s, prefix: "ours-", blocks: []*provider.Block{block}, guessed: id == ""}
}

func TestBlocksAreFoundByTheirTags(t *testing.T) {
	for tag, id := range map[string]string{"ours-1": "11", "ours-0": ""} {
		s := &scheduler{}
		ended, err := releaseOn(s, tag, id).run(t.Context())
		want := []string{"released block ours-1 (11)", "released block ours-2 (12)"}
		if err != nil || !slices.Equal(ended, want) {
			t.Errorf("from %s: got %q, %v", tag, ended, err)
		}
		if len(s.queue) != 1 || s.queue[0].Tag != "theirs-1" {
			t.Errorf("from %s: the queue is %v", tag, s.queue)
		}
	}
}

func TestAnUnconfirmedEndIsAFailure(t *testing.T) {
	for _, s := range []*scheduler{{stubborn: true}, {silence: errors.New("no answer")}} {
		ended, err := releaseOn(s, "ours-1", "11").run(t.Context())
		if ended != nil || err == nil ||
			!strings.Contains(err.Error(), "has not confirmed the end of block ours-1 (11)") {
			t.Errorf("got %q, %v", ended, err)
		}
	}
}

package teardown

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/provider/registry"
)

const (
	// releaseTimeout is how long a scheduler has to confirm the end of the blocks.
	releaseTimeout = 45 * time.Second
	// cancelInterval is how long a block may stay after a cancel before it is canceled again.
	cancelInterval = 15 * time.Second
	// The pause between queries starts at firstPause, and doubles up to longestPause.
	firstPause, longestPause = 200 * time.Millisecond, 3 * time.Second
)

// release ends the blocks of one provider.
type release struct {
	// These are two instances, because a provider that has given up on a host reports its block as ended.
	canceler, observer provider.Provider
	prefix             string
	blocks             []*provider.Block
	guessed            bool
	timeout            time.Duration
}

func releasesOf(left remains, prefix string) map[string]*release {
	releases := map[string]*release{}
	for _, block := range left.blocks {
		name := block.Pool.Provider
		if releases[name] == nil {
			releases[name] = &release{
				canceler: registry.NewProvider(name), observer: registry.NewProvider(name),
				prefix: prefix, guessed: left.guessed, timeout: releaseTimeout,
			}
		}
		releases[name].blocks = append(releases[name].blocks, block)
	}
	return releases
}

// run cancels until the scheduler lists no block as live, and describes those that have gone.
func (r *release) run(ctx context.Context) (ended []string, err error) {
	seen := map[string]string{} // what to call each block, by its tag
	var live []*provider.Block
	var queryErr, cancelErr error
	var canceled time.Time
	for began, pause := time.Now(), firstPause; ; pause = min(2*pause, longestPause) {
		live, queryErr = r.query(ctx)
		for _, block := range live {
			seen[block.Tag] = nameOf(block)
		}
		if time.Since(canceled) > cancelInterval {
			cancelErr = r.cancel(ctx)
			canceled = time.Now()
		}
		if queryErr == nil && live == nil {
			break
		}
		if ctx.Err() != nil || (pause > firstPause && time.Since(began) > r.timeout) { // query at least twice
			err = r.unconfirmed(live, cmp.Or(queryErr, cancelErr))
			break
		}
		time.Sleep(pause)
	}
	for _, block := range live {
		delete(seen, block.Tag)
	}
	for _, tag := range slices.Sorted(maps.Keys(seen)) {
		ended = append(ended, "released "+seen[tag])
	}
	return ended, err
}

// query returns the blocks that have not ended, including any that the journal lacks.
// After an error it returns all known blocks.
func (r *release) query(ctx context.Context) (live []*provider.Block, err error) {
	ctx, cancel := provider.WithTimeout(ctx, r.blocks...)
	defer cancel()
	statuses, err := r.observer.Query(ctx, r.prefix, r.blocks)
	if err != nil {
		return r.known(), err
	}
	for _, status := range statuses {
		if status.Phase == provider.Ended {
			continue
		}
		i := slices.IndexFunc(r.blocks, func(b *provider.Block) bool { return b.Tag == status.Tag })
		if i < 0 {
			i = len(r.blocks)
			r.blocks = append(r.blocks, &provider.Block{Tag: status.Tag, Pool: r.blocks[0].Pool, Dir: r.blocks[0].Dir})
		}
		r.blocks[i].SchedulerID = cmp.Or(r.blocks[i].SchedulerID, status.SchedulerID)
		live = append(live, r.blocks[i])
	}
	return live, nil
}

// known returns the blocks, without any guessed block that no scheduler has listed.
func (r *release) known() []*provider.Block {
	unlisted := func(b *provider.Block) bool { return r.guessed && b.SchedulerID == "" }
	return slices.DeleteFunc(slices.Clone(r.blocks), unlisted)
}

// cancel also cancels the recorded blocks that have ended, because that removes what was made for them.
func (r *release) cancel(ctx context.Context) error {
	known := r.known()
	if len(known) == 0 {
		return nil
	}
	ctx, cancel := provider.WithTimeout(ctx, r.blocks...)
	defer cancel()
	return r.canceler.Cancel(ctx, known)
}

func (r *release) unconfirmed(live []*provider.Block, cause error) error {
	var names []string
	for _, block := range live {
		names = append(names, nameOf(block))
	}
	which := cmp.Or(strings.Join(names, ", "), "the blocks whose names start with "+r.prefix)
	text := "the scheduler has not confirmed the end of " + which
	if cause != nil {
		text += fmt.Sprintf(" (%v)", cause)
	}
	return errors.New(text + "; run `sortie down` again later")
}

func nameOf(block *provider.Block) string {
	if block.SchedulerID == "" {
		return "block " + block.Tag
	}
	return fmt.Sprintf("block %s (%s)", block.Tag, block.SchedulerID)
}

package provider

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"
)

// Match picks the answer to a [Provider.Query] from all the jobs that a scheduler has listed. It also returns
// the blocks that are not listed. The function same reports whether a listed id and a block's id name one job.
func Match(
	listed []Status, prefix string, blocks []*Block, same func(listed, known string) bool,
) (answer []Status, missing []*Block) {
	tags := map[string]bool{}
	for _, block := range blocks {
		tags[block.Tag] = true
		found := Status{}
		for _, status := range listed {
			byTag := block.SchedulerID == "" && status.Tag == block.Tag
			if block.SchedulerID != "" && same(status.SchedulerID, block.SchedulerID) {
				found = status
				found.Tag, found.SchedulerID = block.Tag, block.SchedulerID
			} else if byTag && (found.Phase == "" || found.Phase == Ended) { // a live job wins over an ended one
				found = status
			}
		}
		if found.Phase == "" {
			missing = append(missing, block)
		} else {
			answer = append(answer, found)
		}
	}
	for _, status := range listed {
		if prefix != "" && strings.HasPrefix(status.Tag, prefix) && !tags[status.Tag] && status.Phase != Ended {
			answer = append(answer, status)
		}
	}
	return answer, missing
}

// IDs lists the scheduler's ids of the blocks that have one.
func IDs(blocks []*Block) (ids []string) {
	for _, block := range blocks {
		if block.SchedulerID != "" {
			ids = append(ids, block.SchedulerID)
		}
	}
	return ids
}

// CancelJobs implements [Provider.Cancel] for a batch scheduler. It looks up the blocks that have no id, and calls
// cancel with all the ids that it knows, if there are any. If all goes well, it removes the blocks' files.
func CancelJobs(ctx context.Context, from Provider, blocks []*Block, cancel func(ids []string) error) (err error) {
	ids := IDs(blocks)
	if len(ids) < len(blocks) {
		var found []Status
		hasID := func(b *Block) bool { return b.SchedulerID != "" }
		found, err = from.Query(ctx, "", slices.DeleteFunc(slices.Clone(blocks), hasID))
		for _, status := range found {
			ids = append(ids, status.SchedulerID)
		}
	}
	if len(ids) > 0 {
		err = errors.Join(err, cancel(ids))
	}
	if err == nil {
		RemoveFiles(blocks)
	}
	return err
}

// WithTimeout limits one call about some blocks to the longest command_timeout of their pools.
func WithTimeout(ctx context.Context, blocks ...*Block) (context.Context, context.CancelFunc) {
	var timeout time.Duration
	for _, block := range blocks {
		timeout = max(timeout, block.Pool.CommandTimeout)
	}
	return context.WithTimeout(ctx, timeout)
}

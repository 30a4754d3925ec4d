package doctor

import (
	"context"
	"slices"
	"sync"

	"github.com/sortie-hpc/sortie/internal/task"
)

// mostAtOnce bounds the trials that run side by side, as each is a launch and hung ranks spin.
const mostAtOnce = 6

// atOnce is how many tasks of these needs the nodes have real cores for.
func (e *Exam) atOnce(needs task.Needs) int {
	cores := e.workers[0].CPUs
	for _, w := range e.workers {
		cores = min(cores, w.CPUs)
	}
	for _, node := range e.nodes {
		cores = min(cores, node.CPUs)
	}
	perNode := (needs.Ranks + needs.Nodes - 1) / needs.Nodes
	return min(max(cores/perNode, 1), mostAtOnce)
}

// search finds the first setting that passes, and then passes again alone, where it is measured undisturbed.
// It returns -1 if there is none, and the outcome of each setting that was tried to its end.
func (e *Exam) search(ctx context.Context, s *subject, needs task.Needs, settings []setting) (int, []outcome) {
	outcomes := make([]outcome, len(settings))
	for from := 0; ctx.Err() == nil; {
		e.race(ctx, s, needs, settings[from:], outcomes[from:])
		first := slices.IndexFunc(outcomes, func(o outcome) bool { return o.kind == passed })
		if first < 0 {
			break
		}
		if outcomes[first] = e.try(ctx, s, needs, settings[first]); outcomes[first].kind == passed {
			return first, outcomes
		}
		outcomes[first].words = "passed once, but then " + outcomes[first].words
		from = first + 1
	}
	return -1, outcomes
}

// race tries settings in order, several at once. When one passes, those after it are given up.
func (e *Exam) race(ctx context.Context, s *subject, needs task.Needs, settings []setting, outcomes []outcome) {
	// Each trial's context lies within that of the one before, so a cancel reaches all later ones.
	room := make(chan struct{}, e.atOnce(needs))
	var trials sync.WaitGroup
	defer trials.Wait()
	for i, each := range settings {
		select {
		case room <- struct{}{}:
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			return
		}
		own := ctx
		later, giveUpLater := context.WithCancel(own)
		ctx = later
		if each.env == nil {
			e.note("trying it again as it is")
		} else {
			e.note("trying %s", each)
		}
		trials.Go(func() {
			defer func() { <-room }()
			o := e.try(own, s, needs, each)
			if own.Err() == nil {
				outcomes[i] = o
			}
			if o.kind == passed || o.kind == void {
				giveUpLater()
			}
		})
	}
}

package worker

import (
	"context"
	"fmt"
	"time"

	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/task"
)

// silenceNote asks a part how long it has been silent, answers that, or says that all were too long.
type silenceNote struct {
	For     time.Duration
	TooLong bool
}

func (a *attempt) noteSound() {
	if a.step.Silence > 0 {
		a.sounded.Store(new(time.Now()))
	}
}

// watchSilence ends an attempt that has printed nothing on any node for too long. It lasts until the
// attempt is acknowledged, as a part that has ended is still asked, or must still ask.
func (w *worker) watchSilence(ctx context.Context, a *attempt) {
	limit := a.step.Silence
	if a.onFirstNode() {
		for silent := time.Duration(0); silent < limit; {
			select {
			case <-time.After(limit - silent):
			case <-ctx.Done():
				return
			}
			if silent = time.Since(*a.sounded.Load()); silent >= limit {
				silent = min(w.othersSilence(ctx, a), time.Since(*a.sounded.Load()))
			}
		}
		w.tellOthers(ctx, a, a.parts(), topicSilence, silenceNote{TooLong: true})
	} else {
		for {
			note, _, ok := hear[silenceNote](ctx, w, a, topicSilence)
			if !ok || note.TooLong {
				break
			}
			w.tell(ctx, a, lead, topicSilence, silenceNote{For: time.Since(*a.sounded.Load())})
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if ctx.Err() == nil {
		reason := fmt.Sprintf("it printed nothing for %s, its limit of silence", limit)
		if a.parts() > 1 {
			reason += "; if it runs on one node, `sortie doctor` tests the network"
		}
		w.stop(a, task.Ending{Cause: task.Silent, ExitCode: program.CodeTimedOut, Reason: reason}).wake()
	}
}

// othersSilence returns the shortest silence of the other parts.
func (w *worker) othersSilence(ctx context.Context, a *attempt) time.Duration {
	shortest := a.step.Silence
	w.tellOthers(ctx, a, a.parts(), topicSilence, silenceNote{})
	for range a.parts() - 1 {
		answer, _, _ := hear[silenceNote](ctx, w, a, topicSilence)
		shortest = min(shortest, answer.For)
	}
	return shortest
}

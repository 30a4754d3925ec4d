package fleet

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sortie-hpc/sortie/internal/provider"
)

// These tests sleep on the clock of synctest, which takes no real time.

var errNoAnswer = errors.New("no answer")

func hang(ctx context.Context) error {
	<-ctx.Done()
	return errNoAnswer
}

func TestNoBlockIsGivenUpWhileQueriesHangOrFail(t *testing.T) {
	for _, fault := range []func(context.Context) error{hang, func(context.Context) error { return errNoAnswer }} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, 3)
			time.Sleep(time.Minute)
			r.with(func() { r.queryFault = fault })
			time.Sleep(10 * time.Minute)
			r.expectBlocks(3, 3)
			r.with(func() {
				if reason := r.state.Status.Blocks()[0].Reason; reason != "the scheduler does not answer: no answer" {
					t.Errorf("the reason is %q", reason)
				}
			})
		})
	}
}

func TestAJobThatVanishesIsReplacedWithinTwoPolls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1)
		time.Sleep(10 * time.Minute)
		r.with(func() { r.jobs = nil })
		time.Sleep(2 * poll)
		r.expectBlocks(2, 1)
	})
}

func TestASubmissionThatTimesOutMakesOneJob(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 0)
		r.with(func() { r.submitFault = hang })
		r.want(1)
		time.Sleep(10 * time.Minute)
		r.expectBlocks(1, 1)
	})
}

func TestACrashDuringASubmissionDuplicatesNoBlock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 0)
		r.with(func() { r.submitFault = hang })
		r.want(2)
		time.Sleep(time.Second) // the scheduler has the first, and has not heard of the second
		r.crash()
		r.submitFault = nil
		r.start(2)
		time.Sleep(10 * time.Minute)
		r.expectBlocks(2, 2)
	})
}

func TestAJobThatTurnsUpLateIsCanceled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1)
		time.Sleep(time.Minute)
		r.with(func() {
			r.jobs = append(r.jobs, provider.Status{Tag: prefix + "9", SchedulerID: "9", Phase: provider.Queued})
		})
		time.Sleep(2 * poll)
		r.expectBlocks(1, 1)
	})
}

func TestManyBlocksCostOneQueryAPollAndOneCancel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 50)
		time.Sleep(5 * time.Minute)
		r.expectBlocks(50, 50)
		r.with(func() { r.queries = 0 })
		time.Sleep(5 * poll)
		r.with(func() {
			if r.queries > 5 {
				t.Errorf("%d queries in five polls", r.queries)
			}
		})

		r.want(0)
		time.Sleep(10 * time.Second)
		r.expectBlocks(50, 0)
		r.with(func() {
			if !slices.Equal(r.cancels, []int{50}) {
				t.Errorf("the cancels were of %v jobs", r.cancels)
			}
			r.queries = 0
		})
		time.Sleep(5 * poll)
		r.with(func() {
			if r.queries > 0 {
				t.Errorf("%d queries with no block", r.queries)
			}
		})
	})
}

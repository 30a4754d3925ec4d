package sim

import (
	"errors"
	"maps"
	"os"
	"runtime/debug"
	"slices"
	"strconv"
	"testing"

	"github.com/sortie-hpc/sortie/internal/creates"
	"github.com/sortie-hpc/sortie/internal/protocol"
)

// seeds returns SORTIE_SIM_SEED alone, or else SORTIE_SIM_SEEDS of them.
func seeds(t *testing.T) (first, count uint64) {
	number := func(name string) (uint64, bool) {
		text := os.Getenv(name)
		n, err := strconv.ParseUint(text, 10, 64)
		if text != "" && err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		return n, text != ""
	}
	if seed, given := number("SORTIE_SIM_SEED"); given {
		return seed, 1
	}
	if count, given := number("SORTIE_SIM_SEEDS"); given {
		return 1, count
	}
	info, _ := debug.ReadBuildInfo()
	race := debug.BuildSetting{Key: "-race", Value: "true"}
	if testing.Short() || (info != nil && slices.Contains(info.Settings, race)) {
		return 1, 100
	}
	return 1, 1000
}

// The first attempt's worker is frozen, and the second's dies. The third makes the result, and then the first begins.
func TestAnAttemptThatBeginsLateLeavesAResultAlone(t *testing.T) {
	w, r := newWorld(1), &result{}
	claimOf := func(id protocol.AttemptID, afterLoss bool) *creates.Claim {
		owner := creates.Owner{Job: 1, Attempt: uint64(id), Worker: creates.Process{PID: 2}}
		seen := files{w, r, id}
		return &creates.Claim{Files: seen, Recipe: seen, Owner: owner, Paths: []string{"result"}, AfterLoss: afterLoss}
	}
	run := func(id protocol.AttemptID, claim *creates.Claim) error {
		next, err := claim.Begin()
		for err == nil && next.Wait > 0 {
			next, err = claim.Begin()
		}
		if err == nil {
			r.open(id)
		}
		return err
	}
	must(t, run(2, claimOf(2, false))) // its worker dies, and leaves its note
	third := claimOf(3, true)
	must(t, run(3, third))
	r.complete(3)
	must(t, third.Succeed())

	if err := run(1, claimOf(1, false)); !errors.Is(err, creates.ErrSuperseded) || !r.madeOnlyBy(3) {
		t.Errorf("the late attempt got %v, and the result was written by %v", err, r.writers)
	}
}

func TestPromisesHoldThroughFaults(t *testing.T) {
	first, count := seeds(t)
	total, failures := Tally{}, 0
	for seed := first; seed < first+count; seed++ {
		tally, err := Run(seed)
		if err != nil {
			t.Errorf("SORTIE_SIM_SEED=%d: %v", seed, err)
			failures++
			if failures == 10 {
				t.FailNow()
			}
		}
		for name, n := range tally {
			total[name] += n
		}
	}
	t.Log(total)
	for _, name := range []string{
		"tasks done", "tasks failed", "tasks canceled", "attempts sent ahead", "returned attempts", "stale attempts",
		"reruns", "withdrawn tasks", "retried tasks", "forgotten jobs", "snapshots", "drains",
		"crashes with records in flight", "cut links", "dead workers", "frozen workers", "leaving workers",
		"ready services", "users of services", "results that count", "results moved aside", "doubtful results",
		"reruns with more memory", "starts after any end",
		"superseded attempts", "purged journals", "changes of the disk's health", "connections that had output dropped",
		"exhausted resources",
		"held values", "values that were found in place", "values that were handed over", "values that scripts read",
		"transfers between workers", "transfers from the server", "failed transfers", "relayed transfers",
		"stored values", "moved values", "evicted copies", "deleted blobs", "evacuated workers",
		"values that were made again", "attempts with a lost input", "values that changed after they were read",
		"lost values that were found in the directory",
	} {
		if count >= 100 && total[name] == 0 {
			t.Errorf("no run had any %s", name)
		}
	}
}

func TestASeedRepeats(t *testing.T) {
	for seed := range uint64(10) {
		first, _ := Run(seed)
		if second, _ := Run(seed); !maps.Equal(first, second) {
			t.Errorf("seed %d gave %v, and then %v", seed, first, second)
		}
	}
}

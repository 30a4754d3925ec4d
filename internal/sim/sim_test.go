package sim

import (
	"maps"
	"os"
	"runtime/debug"
	"slices"
	"strconv"
	"testing"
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
	if testing.Short() || (info != nil && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})) {
		return 1, 100
	}
	return 1, 1000
}

// In this history a frozen worker begins a task only after two other attempts, of which the last has made its result.
func TestAnAttemptThatBeginsLateLeavesAResultAlone(t *testing.T) {
	if _, err := Run(3149); err != nil {
		t.Error(err)
	}
}

func TestPromisesHoldThroughFaults(t *testing.T) {
	first, count := seeds(t)
	total, failures := Tally{}, 0
	for seed := first; seed < first+count; seed++ {
		tally, err := Run(seed)
		if err != nil {
			t.Errorf("SORTIE_SIM_SEED=%d: %v", seed, err)
			if failures++; failures == 10 {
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
		"ready services", "users of services", "results that count", "results moved aside", "doubtful results", "superseded attempts",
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

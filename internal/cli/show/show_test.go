package show

import (
	"slices"
	"strings"
	"testing"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/task"
)

func TestAReasonStandsBelowTheTableAsASentence(t *testing.T) {
	var out strings.Builder
	Jobs(&out, true,
		api.Job{ID: 1, State: task.Running},
		api.Job{ID: 2, Name: "late", State: task.Waiting, Reason: "job 1 holds 1 core"})
	Advice(&out, "wait")
	table, below, _ := strings.Cut(out.String(), "\n\n")
	if strings.Count(table, "\n") != 2 || below != "Job 2 (late) waits: job 1 holds 1 core.\nNext: wait.\n" {
		t.Errorf("got:\n%s", &out)
	}
}

func TestAFailureNamesItsTaskAsTheCommandsAcceptIt(t *testing.T) {
	for want, failed := range map[string]api.Task{
		"the task failed on n1: no":                {Hosts: []string{"n1"}},
		"task 3 failed, in each of 2 attempts: no": {Index: 3, Item: "3", Attempts: 2},
		"runs.csv:4: task solve:2 (a b,1) failed: no": {Name: "solve", Index: 2, Item: "a\nb,1",
			Location: "runs.csv:4"},
	} {
		failed.Reason = "no"
		if got := Failure(&api.Job{Counts: task.Counts{Failed: 1}}, &failed); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestFailuresBeyondTheLargestGroupsAreCounted(t *testing.T) {
	group := api.FailureGroup{Count: 2, Reason: "no", Tasks: []api.TaskRef{{Name: "7"}}}
	var out strings.Builder
	Failures(&out, &api.Failures{Failed: 20, Examined: 14, Groups: slices.Repeat([]api.FailureGroup{group}, 7)})
	want := "A sample of 14 of the 20 failures, by cause:\n" + strings.Repeat("  2 tasks (7, …): no\n", 5) +
		"  4 tasks in 2 other ways\n"
	if out.String() != want {
		t.Errorf("got:\n%s", &out)
	}
}

func TestCSVHoldsNoFormula(t *testing.T) {
	var out strings.Builder
	list := TasksAsCSV(&out, false)
	list.Add(&api.Task{Name: "-1.5", Item: "=1+1"})
	list.Finish()
	if !strings.HasSuffix(out.String(), "\n0,-1.5,,,0,,,,,'=1+1,,,\n") {
		t.Errorf("got:\n%s", &out)
	}
}

func TestAReasonDoesNotRepeatItsVerb(t *testing.T) {
	var out strings.Builder
	Reason(&out, &api.Job{ID: 3}, "", &api.Why{State: task.Waiting, Reason: "it waits for job 1"}, true)
	if out.String() != "Job 3 waits for job 1.\n" {
		t.Errorf("got %q", &out)
	}
}

func TestAWorkersNoteSaysWhatItHoldsAndFetches(t *testing.T) {
	worker := api.Worker{Reason: "it is not connected", Values: api.Copies{
		Count: 3, Bytes: 6 << 20, OnlyCopyBytes: 2 << 20, SpilledBytes: 1 << 20,
		Transfers: []api.Transfer{
			{Bytes: 1 << 20, Source: api.FromWorker, From: "n2"},
			{Bytes: 1 << 20, Source: api.FromWorker, From: "n1"},
			{Bytes: 1 << 20, Source: api.FromWorker, From: "n2"},
			{Source: api.FromServer},
			{Bytes: 1 << 30, Source: api.NoSource},
		},
	}}
	want := "it is not connected; holds 3 values (6M), 2M nowhere else, 1M spilled to its disk; " +
		"is fetching 4 values (3M) from n1, n2, the server; waits for a source of 1 value"
	if got := workerNote(&worker); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestHoldersBeyondTheFullestAreSummedUp(t *testing.T) {
	holder := api.Holder{Worker: 7, Host: "n\x1b[31m", Copies: api.Copies{Count: 1, Bytes: 1 << 20}}
	values := &api.Values{Holders: slices.Repeat([]api.Holder{holder}, 11), StoredBytes: 2 << 20, LostBytes: 4 << 20}
	var out strings.Builder
	Values(&out, "", &api.Why{Values: values})
	want := "Its large values:\n" + strings.Repeat("  worker 7 on n holds 1 value (1M)\n", 8) +
		"  3M more on 3 other workers\n  the cluster's directory holds 2M\n" +
		"  4M was lost, and is made again if it is needed\n"
	if out.String() != want {
		t.Errorf("got:\n%s", &out)
	}
}

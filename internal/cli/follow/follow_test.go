package follow

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Tasks 1 to 3 were canceled and are resumed. Tasks 2 and 1 have ended before the first page is read, so their old
// places are listed too.
func TestAResumedRunKeepsItsOrderWhenTasksEndBeforeItLooks(t *testing.T) {
	var printed strings.Builder
	f := New(nil, 1, Options{Cursor: 4, KeepOrder: true})
	f.stdout = bufio.NewWriter(&printed)
	entries := []struct{ cursor, ordinal, jobCursor int }{
		{0, 0, 6}, {1, 1, 6}, {2, 2, 6}, {4, 2, 6}, {5, 1, 6}, {6, 3, 7},
	}
	for _, entry := range entries {
		output := []byte{'0' + byte(entry.ordinal)}
		result := api.Result{Ordinal: task.Ordinal(entry.ordinal), Cursor: entry.cursor, Stdout: output}
		job := api.Job{Cursor: entry.jobCursor}
		page := api.Results{Results: []api.Result{result}, Cursor: entry.cursor + 1, Job: job}
		if err := f.printPage(t.Context(), &page); err != nil {
			t.Fatal(err)
		}
	}
	if printed.String() != "123" {
		t.Fatalf("it printed %q", &printed)
	}
}

func TestAReplayPrintsEachOutcomeOnce(t *testing.T) {
	var printed strings.Builder
	f := New(nil, 1, Options{Cursor: 2, Replay: true})
	f.stdout = bufio.NewWriter(&printed)
	result := func(cursor int, ordinal task.Ordinal, output string) api.Result {
		return api.Result{Cursor: cursor, Ordinal: ordinal, Stdout: []byte(output), Ending: task.Ending{Ended: 5}}
	}
	page := api.Results{Results: []api.Result{result(0, 0, "a"), result(1, 1, "b"), result(2, 1, "b"),
		result(3, 2, "c")}}
	if err := f.printPage(t.Context(), &page); err != nil || printed.String() != "abc" {
		t.Errorf("it printed %q, with the error %v", &printed, err)
	}
}

func TestAPipeGetsOneAttemptsOutputOrAnError(t *testing.T) {
	for second, mixed := range map[string]bool{"abcd": false, "aXcd": true, "a": true} {
		var printed strings.Builder
		pipe := &pipeStdout{to: &printed, sum: sha256.New()}
		fmt.Fprint(pipe, "ab")
		_ = pipe.restart()
		fmt.Fprint(pipe, second)
		if err := pipe.finish(); (err != nil) != mixed || (!mixed && printed.String() != second) {
			t.Errorf("after %q it printed %q, with the error %v", second, &printed, err)
		}
	}
}

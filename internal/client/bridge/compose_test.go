package bridge

import (
	"encoding/json"
	"errors"
	"slices"
	"testing"

	"github.com/sortie-hpc/sortie/internal/task"
)

func TestStepsWithOneLimitNameTheFirst(t *testing.T) {
	c := newComposer(&task.Job{})
	c.options = map[int]optionSet{1: {limit: 7}, 2: {limit: 7}, 3: {limit: 8}}
	var got []int
	for i, options := range []int{0, 1, 0, 3, 2, 1, 3} {
		if err := c.addStep(task.Calls, options, task.Value{}); err != nil {
			t.Fatal(err)
		}
		got = append(got, c.next.Steps[i].SharesLimit)
	}
	if want := []int{0, 0, 0, 0, 2, 2, 4}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestTheScriptsChangesStayOnItsSideOfSSH(t *testing.T) {
	var m message
	if err := json.Unmarshal([]byte(`{"cwd": "L/8=", "env": ["Sz3/", "Sg=="]}`), &m); err != nil {
		t.Fatal(err)
	}
	if set := newOptionSet(&m, false); set.cwd != "/\xff" || !slices.Equal(set.env, []string{"K=\xff", "J"}) {
		t.Errorf("here: %q, %q", set.cwd, set.env)
	}
	if set := newOptionSet(&m, true); set.cwd != "" || set.env != nil {
		t.Errorf("behind ssh: %q, %q", set.cwd, set.env)
	}
}

func TestConsecutiveTasksOfAStepShareABatchUntilTheSubmissionIsTaken(t *testing.T) {
	c := newComposer(&task.Job{})
	err := errors.Join(c.addStep(task.Calls, 0, task.Value{}), c.addStep(task.Commands, 0, task.Value{}))
	if err != nil {
		t.Fatal(err)
	}
	for _, step := range []int{0, 0, 1} {
		if c.addTask(step, []byte("true"), task.Call{}) {
			t.Error("a small submission is full")
		}
	}
	first := c.take(true)
	if len(first.Batches) != 2 || len(first.Batches[0].Calls) != 2 || first.Batches[1].Values[0] != "true" {
		t.Errorf("the batches are %+v", first.Batches)
	}
	if !c.addTask(1, make([]byte, submissionBytes), task.Call{}) {
		t.Error("a large submission is not full")
	}
	if second := c.take(false); second.Seq != 1 || second.Job != nil || len(second.Batches) != 1 {
		t.Errorf("the second submission has the number %d and %d batches", second.Seq, len(second.Batches))
	}
}

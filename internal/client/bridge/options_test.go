package bridge

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/request"
)

func TestStepsWithOneLimitNameTheFirst(t *testing.T) {
	c := &composer{
		origin: request.Context{Spell: request.Underscored}, limits: map[int]int{},
		options: map[int]optionSet{1: {limit: 7}, 2: {limit: 7}, 3: {limit: 8}},
	}
	var got []int
	for _, options := range []int{0, 1, 0, 3, 2, 1, 3} {
		step, _, err := c.buildStep(task.Calls, options)
		if err != nil {
			t.Fatal(err)
		}
		c.steps, got = append(c.steps, stepInfo{}), append(got, step.SharesLimit)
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

package request

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/task"
)

// optionsOf reads "cpus=2 mem=4G".
func optionsOf(flags string) Options {
	options := Options{}
	for flag := range strings.FieldsSeq(flags) {
		name, value, _ := strings.Cut(flag, "=")
		options[name] = append(options[name], value)
	}
	return options
}

// build also holds whatever is built to the server's own check.
func build(t *testing.T, flags, stdin string, command ...string) (task.Step, task.Batch, error) {
	t.Helper()
	step, batch, err := Build(optionsOf(flags), command, Context{Stdin: strings.NewReader(stdin)})
	if err == nil {
		submission := task.Submission{Client: "c",
			Job: &task.Job{}, Steps: []task.Step{step}, Batches: []task.Batch{batch}}
		wantError(t, submission.Validate(nil, 0), "")
	}
	return step, batch, err
}

func TestSettings(t *testing.T) {
	step, batch, err := build(t,
		"each-line=- shell=true name=n retries=2 lost-retries=0 priority=-3 max-running=4 max-output=1K "+
			"env=A={} env=B= clean-env=true cwd=d stdout={}.o stderr={}.e creates={.}", "a\n\nb\n", "wc", "<", "{}")
	want := task.Step{
		Name: "n", Source: task.Lines, Shell: "wc < {}", Env: []string{"A={}", "B="}, CleanEnv: true, Cwd: "d",
		Stdout: "{}.o", Stderr: "{}.e", Creates: []string{"{.}"}, MaxOutput: 1024, Retries: 2, OwnLostRetries: true,
		Priority: -3, MaxRunning: 4,
	}
	if err != nil || !reflect.DeepEqual(step, want) || !slices.Equal(batch.Values, []string{"a", "b"}) {
		t.Errorf("got %+v, %+v, %v", step, batch, err)
	}
}

func TestSources(t *testing.T) {
	for _, test := range []struct {
		flags, stdin, command string
		source                task.Source
		tasks                 int
	}{
		{"", "", "awk {print}", task.Single, 1},
		{"array=1-100000000", "", "echo {index}", task.Array, 100_000_000},
		{"commands=-", "a\nb\n", "", task.Commands, 2},
		{"each-row=- cpus={n}", "Sizes\nn\n1\n2\n", "true", task.Rows, 2},
		{"each-line=-", "", "echo {}", task.Lines, 0},
		{"each-row=- cpus={n}", "", "echo {a}", task.Rows, 0},
	} {
		step, batch, err := build(t, test.flags, test.stdin, strings.Fields(test.command)...)
		defaultRetries := step.LostRetries == task.DefaultLostRetries
		if err != nil || step.Source != test.source || batch.Len(&step) != test.tasks || !defaultRetries {
			t.Errorf("%s gave %+v, %+v, %v", test.flags, step, batch, err)
		}
	}
}

func TestNeeds(t *testing.T) {
	for flags, want := range map[string]task.Needs{
		"":                                   {CPUs: 1},
		"cpus=4 mem=2G gpus=0.5 time=1m":     {CPUs: 4, Mem: 2 << 30, GPUs: 500, Time: time.Minute},
		"exclusive=true needs=b=2,a=1":       {CPUs: 1, Exclusive: true, Labels: "a=1,b=2"},
		"ranks=8 mpi=pmi cpus-per-rank=2":    {CPUs: 2, Ranks: 8},
		"nodes=3 mem-per-rank=1G":            {CPUs: 1, Mem: 1 << 30, Ranks: 3, Nodes: 3},
		"nodes=2 ranks=5 gpus-per-rank=1":    {CPUs: 1, GPUs: 1000, Ranks: 5, Nodes: 2},
		"nodes=2 ranks-per-node=4":           {CPUs: 1, Ranks: 8, Nodes: 2, RanksPerNode: 4},
		"ranks=7 ranks-per-node=4":           {CPUs: 1, Ranks: 7, RanksPerNode: 4},
		"ranks=8 nodes=2 ranks-per-node=4":   {CPUs: 1, Ranks: 8, Nodes: 2, RanksPerNode: 4},
		"array=3 nodes=2 ranks={index}":      {CPUs: 1, Ranks: 3, Nodes: 2},
		"array=3 needs=a=1 needs=b=x{index}": {CPUs: 1, Labels: "a=1,b=x3"},
	} {
		_, batch, err := build(t, flags, "", "true")
		varies := strings.Contains(flags, "{")
		if err != nil || !slices.Equal(batch.Needs, []task.Needs{want}) || (batch.NeedsOf != nil) != varies {
			t.Errorf("%s gave %#v, %v", flags, batch, err)
		}
	}
}

func TestRowsWithEqualNeedsShareThem(t *testing.T) {
	_, batch, err := build(t, "each-row=- ranks={n} mem-per-rank={gb}G", "n,gb\n2,1\n4,1\n02,1.0\n", "true")
	want := []task.Needs{{CPUs: 1, Mem: 1 << 30, Ranks: 2}, {CPUs: 1, Mem: 1 << 30, Ranks: 4}}
	if err != nil || !slices.Equal(batch.Needs, want) || !slices.Equal(batch.NeedsOf, []uint32{0, 1, 0}) {
		t.Errorf("got %#v, %v", batch, err)
	}
}

func TestRefusals(t *testing.T) {
	for flags, want := range map[string]string{
		"cpu=2":                            "--cpu is not a task option; did you mean --cpus?",
		"cpus=1 cpus=2":                    "--cpus is given 2 times",
		"stdout=":                          "--stdout is empty",
		"array=1-2 each-line=-":            "--array and --each-line both make tasks",
		"commands=-":                       "drop the command",
		"each-line=missing":                "--each-line: cannot read missing",
		"env=HOME":                         `--env: "HOME" is not NAME=VALUE`,
		"needs=a=1 needs=a=2":              "both 1 and 2",
		"needs=gpu":                        "write KEY=VALUE",
		"retries=-1 mem=4":                 "to 1048576\n--mem: 4 has no unit",
		"ranks=2 cpus=4":                   "use --cpus-per-rank",
		"nodes=1 mem=4G":                   "use --mem-per-rank",
		"gpus-per-rank=1":                  "add --ranks, or use --gpus",
		"ranks-per-node=2":                 "add --nodes or --ranks",
		"ranks=2 nodes=3":                  "2 ranks cannot cover 3 nodes",
		"ranks=5 nodes=2 ranks-per-node=2": "--ranks is 5, but --nodes times --ranks-per-node is 4",
		"ranks=1000000 cpus-per-rank=2":    "at most 1,048,576 cores",
		"ranks=2 mpi=lam":                  "not a way to start ranks",
		"mpi=pmi":                          "add --ranks",
		"each-row=- cpus={n}":              `stdin:4: --cpus: "x" is not a whole number`,
		"each-row=- cpus={m}":              "--cpus: {m} is not a column",
		"each-row=- stdout={m}":            "--stdout: {m} is not a column",
		"array=0-3 cpus={index}":           "index 0: --cpus: 0 is out of range",
		"array=1-99999999 mem={index}K":    "index 10001: the tasks ask for more than 10,000 different sizes",
	} {
		t.Run(flags, func(t *testing.T) {
			_, _, err := build(t, flags, "n\n1\n\nx\n", "true")
			wantError(t, err, want)
		})
	}
	_, _, err := build(t, "array=1-2", "")
	wantError(t, err, "there is no command")
}

func TestBuildFor(t *testing.T) {
	ctx := Context{Spell: Underscored}
	step, batch, err := BuildFor(task.Calls, optionsOf("ranks=4 cwd=missing stdout={index}.out"), ctx)
	want := task.Step{Source: task.Calls, Cwd: "missing", Stdout: "{index}.out", LostRetries: task.DefaultLostRetries}
	wantBatch := task.Batch{Needs: []task.Needs{{CPUs: 1, Ranks: 4}}}
	if err != nil || !reflect.DeepEqual(step, want) || !reflect.DeepEqual(batch, wantBatch) {
		t.Errorf("got %+v, %+v, %v", step, batch, err)
	}
	for flags, want := range map[string]string{
		"each-row=a.csv": "each_row makes tasks", "ranks=2 cpus=2": "use cpus_per_rank",
		"cpus={index}": "not a whole number",
	} {
		_, _, err := BuildFor(task.Commands, optionsOf(flags), ctx)
		wantError(t, err, want)
	}
}

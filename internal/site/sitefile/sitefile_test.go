package sitefile

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/task/items"
)

// sound parses a file, and checks that its native form gives the same site.
func sound(t *testing.T, name, text string, set map[string]string) *File {
	t.Helper()
	file, err := Parse(items.File{Name: name, Text: text}, set)
	if err != nil {
		t.Fatalf("%v\nin:\n%s", err, text)
	}
	again, err := Parse(items.File{Name: "native.yaml", Text: file.Native()}, nil)
	if err != nil || !reflect.DeepEqual(again.Site, file.Site) {
		t.Fatalf("the native form differs (%v):\n%s", err, file.Native())
	}
	return file
}

// expectPool compares the first pool with the fields of want, as JSON. A null stands for unset.
func expectPool(t *testing.T, file *File, want string) {
	t.Helper()
	var got, wanted map[string]any
	encoded, _ := json.Marshal(file.Site.Pools[0])
	if err := json.Unmarshal(encoded, &got); err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal([]byte("{"+want+"}"), &wanted); err != nil {
		t.Fatal(err)
	}
	for key, value := range wanted {
		if key == "walltime" || key == "idle" || key == "command_timeout" {
			nanoseconds, _ := got[key].(float64)
			got[key] = time.Duration(nanoseconds).String()
		}
		if !reflect.DeepEqual(got[key], value) {
			t.Errorf("%s is %#v, want %#v", key, got[key], value)
		}
	}
}

// expectFaults wants one fault for each text, in order.
func expectFaults(t *testing.T, name, text string, set map[string]string, want ...string) {
	t.Helper()
	_, err := Parse(items.File{Name: name, Text: text}, set)
	faults := strings.Split(fmt.Sprint(err), "\n")
	if len(faults) != len(want) {
		t.Fatalf("got %q, want %q\nin:\n%s", faults, want, text)
	}
	for i, fault := range faults {
		if !strings.HasPrefix(fault, name+":"+want[i]) {
			t.Errorf("got %q, want %q", fault, want[i])
		}
	}
}

func expectNote(t *testing.T, file *File, want string) {
	t.Helper()
	if notes := fmt.Sprint(file.Notes); !strings.Contains(notes, want) {
		t.Errorf("got the notes %s, want %q", notes, want)
	}
}

// pool writes a site whose one pool starts on line 2, and has its provider on line 3.
func pool(provider string, lines ...string) string {
	return "pools:\n  p:\n    provider: " + strings.Join(append([]string{provider}, lines...), "\n    ") + "\n"
}

func TestDefaults(t *testing.T) {
	got := sound(t, "s.yaml", pool("slurm", "walltime: 1:00:00"), nil).Site
	want := &site.Site{Pools: []site.Pool{{
		Name: "p", Provider: "slurm", Nodes: 1, Exclusive: true, Walltime: time.Hour, MaxBlocks: 1,
		Idle: 2 * time.Minute, Poll: time.Minute, CommandTimeout: 2 * time.Minute, StartTimeout: 30 * time.Minute,
	}}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestNativeKeys(t *testing.T) {
	const hour = "walltime: 1h"
	for _, c := range []struct{ text, want string }{
		{pool("slurm", "walltime: 00:60:00", "account: 0123", "qos: no"),
			`"walltime": "1h0m0s", "account": "0123", "qos": "no"`},
		{pool("slurm", hour, "cpus: 4", "mem: 1G", "idle: 0"),
			`"cpus": 4, "mem": 1073741824, "exclusive": null, "idle": "0s"`},
		{pool("slurm", hour, "cpus: 4", "exclusive: yes"), `"exclusive": true, "cpus_are_least": null`},
		{pool("slurm", hour, "exclusive: false", "lost_retries: 0"),
			`"exclusive": null, "lost_retries": 0, "fail_interrupted": true`},
		{pool("pbs", hour, "queue: debug", "min_cpus: 32"),
			`"partition": "debug", "cpus": 32, "cpus_are_least": true, "exclusive": true`},
		{pool("slurm", hour, "directives: |", "  #SBATCH -C knl", "", "  --mail-type=NONE"),
			`"directives": ["-C knl", "--mail-type=NONE"]`},
		{pool("slurm", hour, "directives: [-N 3 -t 90]"), `"nodes": 3, "walltime": "1h30m0s"`},
		{pool("pbs", `directives: ["-l select=1:ncpus=8+3:ncpus=64,walltime=600"]`), `"nodes": 4, "walltime": "10m0s"`},
		{pool("local", "setup: [a, b]", "env: {B: 1.10, A: ''}"), `"setup": "a\nb", "env": ["B=1.10", "A="]`},
		{pool("local", `setup: " a: b \n\n\t'c' \\ # é\n"`, "env: [A=b=c]"),
			`"setup": "a: b \n\n\t'c' \\ # é", "env": ["A=b=c"]`},
		{pool("local", "setup: docker ps --format '{{.ID}}'"), `"setup": "docker ps --format '{{.ID}}'"`},
		{pool("ssh", "hosts: [a, me@b]"), `"hosts": ["a", "me@b"], "max_blocks": 2`},
		{pool("ssh", "hosts: [a, b]", "max_blocks: 1"), `"max_blocks": 1`},
		{pool("ssh", "hosts: a", "max_blocks: 5"), `"max_blocks": 1`},
		{pool("kubernetes", "image: python:3", "user: 0", "volumes: [{claim: c, path: /d}]"),
			`"walltime": "0s", "pod": {"image": "python:3", "user": 0, "volumes": [{"claim": "c", "path": "/d"}]}`},
		{"budget_node_hours: 5\n" + pool("kubernetes", "image: i"), `"walltime": "1h0m0s"`},
		{"base: &b {provider: pbs, walltime: 2h}\npools: {a: {<<: *b, nodes: 2}}", `"provider": "pbs", "nodes": 2`},
	} {
		t.Run(c.want, func(t *testing.T) { expectPool(t, sound(t, "s.yaml", c.text, nil), c.want) })
	}
}

func TestHasGPUs(t *testing.T) {
	for line, want := range map[string]bool{
		"gpus: 1": true, "gpus: 0": false, "accelerators: 2": true, "constraint: gpu&hbm80g": true,
		"constraint: nogpu": false,
		"gres: gpu":         true, "gres: gpu:a100:2": true, "gres: gpu:0": false, "gres: gpu:a100:0": false,
		"gres: scratch:10": false,
		"directives: -G 4": true, "directives: --gpus-per-node=a100:4": true, "directives: --gres=tmp:1,gpu:2": true,
		"directives: -C gpu": true, "directives: --gpus=0": false, "directives: --gpu-bind=none": false,
		"select: system=x:ngpus=4": true, "select: ngpus=0": false,
		"limits: {nvidia.com/gpu: 1}": true, "limits: {nvidia.com/gpu: 0}": false,
	} {
		text := pool("slurm", "walltime: 1h", line)
		if strings.HasPrefix(line, "select") {
			text = pool("pbs", "walltime: 1h", line)
		} else if strings.HasPrefix(line, "limits") {
			text = pool("kubernetes", "image: i", line)
		}
		if got := sound(t, "s.yaml", text, nil).Site.Pools[0].HasGPUs; got != want {
			t.Errorf("%s: got %v", line, got)
		}
	}
}

func TestNativeFaults(t *testing.T) {
	const hour = "walltime: 1h"
	for _, c := range [][]string{
		{"", "1: there are no pools"},
		{"provider: slurm\n", "1: provider is a key of a pool", "1: there are no pools"},
		{"intrface: ib0\n" + pool("local"), "1: intrface is not a key of a site file; did you mean interface?"},
		{"interface: ib0\naddress: a\n" + pool("local"), "2: address and interface both"},
		{"address: a:80\nbudget_node_hours: nan\n" + pool("local"), "1: address is a host name",
			`2: budget_node_hours: "nan" is not`},
		{"pools:\n  a b: {provider: local}\n  c: {}\n", `2: "a b" cannot name a pool`, "3: pool c has no provider"},
		{pool("slrum"), `3: provider cannot be "slrum"; did you mean slurm?`},
		{pool("torque"), "2: pool p has no walltime"},
		{pool("slurm", "walltime: 30", "mem: 4"), "4: walltime: 30 has no unit", "5: mem: 4 has no unit"},
		{pool("slurm", hour, "partiton: a"), "5: partiton is not a key of a pool; did you mean partition?"},
		{pool("slurm", hour, "cores: 2", "time: 1h", "worker_init: a"),
			"5: cores is not a key of a pool; did you mean cpus?",
			"6: time is not a key of a pool; did you mean walltime?",
			"7: worker_init is not a key of a pool; did you mean setup?"},
		{pool("local", `setup: echo "unclosed`), "4: setup is not complete shell text"},
		{pool("slurm", hour, `directives: ["--array=1-3"]`), "5: directives asks for a job array"},
		{pool("slurm", hour, hour), "5: walltime is given on line 4 already"},
		{pool("slurm", hour, "partition: a", "queue: b"), "6: partition and queue mean the same"},
		{pool("pbs", hour, "qos: a"), "5: qos is for slurm pools, and this pool's provider is pbs"},
		{pool("slurm", hour, `account: "a\nrm x"`), "5: account holds a line break"},
		{pool("slurm", hour, `directives: ["-C a\0"]`), "5: directives holds a NUL"},
		{pool("slurm", hour, "directives:", "  - #SBATCH -C gpu"),
			"6: directives has no value, and YAML reads a bare #SBATCH"},
		{pool("slurm", hour, "directives: [module load x]"), `5: "module load x" is not a #SBATCH option`},
		{pool("slurm", hour, "directives: --nodes=2-4"), `5: directives sets the nodes to "2-4"`},
		{pool("slurm", hour, "omit: [exclusiv]"), `5: omit cannot be "exclusiv"; did you mean exclusive?`},
		{pool("local", "env: {1A: b}"), `4: "1A" cannot name a variable`},
		{pool("local", "setup: module\u00a0load x"), "4: setup holds a no-break space"},
		{pool("local", "min_blocks: 2"), "4: min_blocks is 2, but max_blocks is 1"},
		{pool("local", "interface: ib0"), "4: interface is a key of the whole site"},
		{pool("ssh", "nodes: 2"), "2: pool p has no hosts", "4: with ssh a block is one node"},
		{pool("ssh", "hosts: [a, a, -oX=y]"), "4: a is listed twice", `4: "-oX=y" is not a host`},
		{pool("kubernetes", "limits: {memory: 4GB}"), "2: pool p has no image",
			`4: memory: "4GB" is not a Kubernetes quantity`},
	} {
		t.Run(c[1], func(t *testing.T) { expectFaults(t, "s.yaml", c[0], nil, c[1:]...) })
	}
}

func TestNotes(t *testing.T) {
	file := sound(t, "s.yaml",
		pool("slurm", "walltime: 1h", "mpi: srun", "directives: [--time=5]", "env: {PATH: $HOME/bin}"), nil)
	expectNote(t, file, "s.yaml:4: walltime has no effect: directives sets it to 5m0s")
	expectNote(t, file, "s.yaml:7: $HOME in PATH is not expanded")
}

func TestFilesSavedOnWindowsReadTheSame(t *testing.T) {
	for _, text := range []string{
		pool("local", "setup: |", "  a \\", "  b"),
		config("LocalProvider", "{% if true %}", "worker_init: |", "  a \\", "  b", "{% endif %}"),
	} {
		windows := "\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n")
		var wide []byte
		for _, unit := range utf16.Encode([]rune(windows)) {
			wide = append(wide, byte(unit), byte(unit>>8))
		}
		for _, data := range [][]byte{[]byte(windows), wide} {
			path := filepath.Join(t.TempDir(), "s.yaml")
			if err := os.WriteFile(path, data, 0o600); err != nil {
				t.Fatal(err)
			}
			if file, err := Load(path, nil); err != nil || file.Site.Pools[0].Setup != "a \\\nb" {
				t.Errorf("got %+v, %v", file, err)
			}
		}
	}
}

func TestPublishedConfigsConvertToTheSameSite(t *testing.T) {
	paths, _ := filepath.Glob("../../../../shared/endpoint-configs/*.yaml*")
	if len(paths) == 0 {
		t.Skip("../shared/endpoint-configs is absent")
	}
	for _, path := range paths {
		source, err := items.Open(path, "", nil)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := Parse(source, nil); err == nil { // tests/sites has those that are refused
			sound(t, path, source.Text, nil)
		}
	}
}

package sitefile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// config writes a Globus Compute config. Its provider's keys start on line 5.
func config(provider string, lines ...string) string {
	return "engine:\n  type: GlobusComputeEngine\n  provider:\n    type: " +
		strings.Join(append([]string{provider}, lines...), "\n    ") + "\n"
}

// engine writes a config with no provider. Its keys start on line 3.
func engine(kind string, lines ...string) string {
	return "engine:\n  type: " + strings.Join(append([]string{kind}, lines...), "\n  ") + "\n"
}

const (
	slurmType, pbsType, podType = "SlurmProvider", "PBSProProvider", "KubernetesProvider"
	computeType                 = "GlobusComputeEngine"
)

func TestConfigs(t *testing.T) {
	for _, c := range []struct{ text, want, note string }{
		{config(slurmType), `"name": "default", "walltime": "10m0s", "exclusive": true, "nodes": 1, ` +
			`"max_blocks": 1, "idle": "2m0s", "lost_retries": 0, "fail_interrupted": null`, ""},
		{"engine: {max_retries_on_system_failure: 0, provider: {type: SlurmProvider}}",
			`"lost_retries": 0, "fail_interrupted": true`, ""},
		{config(pbsType),
			`"walltime": "20m0s", "cpus": 1, "cpus_are_least": true, "exclusive": null, "omit": ["place"]`, ""},
		{config("TorqueProvider"), `"provider": "torque", "launcher": "aprun -n \"$SORTIE_NODES\" -N 1"`, ""},
		{config(podType, "image: i"), `"max_blocks": 10, "cpus": 2, "mem": 524288000,
			"pod": {"image": "i", "namespace": "default",
			"requests": {"cpu": "1", "memory": "250Mi"}, "limits": {"cpu": "2", "memory": "500Mi"}}`, ""},
		{config(podType, "image: i", "max_cpu: 0.5", "max_mem: 1G", "extra_limits: {amd.com/gpu: 1}",
			"pod_name: My_Pod", "user_id: '7'", "persistent_volumes: [[c, /d]]"),
			`"cpus": 1, "mem": 999292928, "has_gpus": true,
			"pod": {"image": "i", "namespace": "default", "prefix": "my-pod", "user": 7,
			"volumes": [{"claim": "c", "path": "/d"}],
			"requests": {"cpu": "1", "memory": "250Mi"},
			"limits": {"cpu": "0.5", "memory": "1G", "amd.com/gpu": "1"}}`, ""},
		{config(slurmType, "cores_per_node: 4", "mem_per_node: 8", "exclusive: False", "gpus_per_node: 2",
			"cmd_timeout: 60", "qos:", "init_blocks: 1"),
			`"cpus": 4, "mem": 8589934592, "exclusive": null, "gpus": 2, "command_timeout": "1m0s", "qos": null`,
			"11: init_blocks has no effect"},
		{config(slurmType, "cores_per_node: 1"), `"cpus": 1, "exclusive": true`,
			"5: whole nodes are paid for, but cores_per_node keeps the tasks to 1 core of each"},
		{config(slurmType, "mem_per_node: 0", "gpus_per_node: a100:4"),
			`"directives": ["--mem=0", "--gpus-per-node=a100:4"], "has_gpus": true`, ""},
		{config(slurmType, "launcher: {type: SrunLauncher, overrides: -c 128}"),
			`"launcher": null, "launcher_args": "-c 128"`, ""},
		{config(pbsType, "launcher: {type: MpiExecLauncher, bind_cmd: --cpu-bind, overrides: --ppn 1}"),
			`"launcher": "mpiexec --cpu-bind none --ppn 1 -n \"$SORTIE_NODES\" --hostfile \"$SORTIE_HOSTFILE\""`, ""},
		{config(pbsType, "launcher: {type: WrappedLauncher, prepend: nice}"), `"launcher": "nice"`, ""},
		{engine(computeType, "max_workers: 3", "max_retries_on_system_failure: 2",
			"job_status_kwargs: {max_idletime: 0.5}"),
			`"provider": "local", "max_tasks_per_node": 3, "lost_retries": 2, "idle": "500ms"`, ""},
		{engine("HighThroughputEngine"), `"idle": "1m0s"`, ""},
		{engine("ThreadPoolEngine", "max_workers: 4"), `"provider": "local", "max_tasks_per_node": 4`, ""},
		{engine(computeType, "container_type: apptainer", "container_uri: a.sif", "container_cmd_options: -H $HOME",
			"cpu_affinity: list:0-1,4:2"),
			`"container_runtime": "apptainer", "container": "a.sif", "container_args": "-H $HOME", ` +
				`"affinity": "list:0-1,4:2"`, "6: the groups of cpu_affinity overlap or differ in size"},

		// What trips Globus Compute or a YAML parser.
		{config(slurmType, "walltime: 1:00:00"), `"walltime": "1h0m0s"`, ""},
		{config(pbsType, "walltime: 24:00:00"), `"walltime": "24h0m0s"`, ""},
		{config(pbsType, "walltime: 30:00"), `"walltime": "30m0s"`, ""},
		{config(pbsType, "walltime: 3600"), `"walltime": "1h0m0s"`, ""},
		{config(slurmType, "walltime: 00:60:00"), `"walltime": "1h0m0s"`, ""},
		{config(slurmType, "walltime: 1-00:00:00"), `"walltime": "24h0m0s"`, ""},
		{config(slurmType, `walltime: "30:00"`), `"walltime": "30m0s"`, ""},
		{config(slurmType, "walltime: 00:00:30"), `"walltime": "30s"`, ""},
		{config(slurmType, "account: 12345"), `"account": "12345"`, ""},
		{config(pbsType, "account: 0123"), `"account": "0123"`, ""},
		{config(podType, "image: i") + "  container_image: a\n", `"container": null`,
			"6: container_image has no effect"},
		{config(slurmType, "worker_init: a", "worker_init: b"), `"setup": "b"`,
			"5: worker_init has no effect: line 6 gives it again"},
		{config(slurmType, `worker_init: ". {{ VENV }}/activate"`), `"setup": ". {{ VENV }}/activate"`,
			"5: worker_init holds {{ VENV }}"},
		{config(slurmType, "scheduler_options: #SBATCH -C gpu"), `"directives": null`,
			"5: scheduler_options has no effect: YAML reads it as a comment"},
		{config(slurmType, `scheduler_options: "#SBATCH -C a\nulimit -s 9\n# why\n#SBATCH -q b"`, "worker_init: c",
			"partition: d"),
			`"directives": ["-C a", "-q b"], "setup": "ulimit -s 9\nc", "partition": "d"`,
			"5: scheduler_options holds commands"},
		{config(slurmType, `scheduler_options: "#SBATCH -N 2 -n 2 -c 128"`),
			`"nodes": 2, "directives": ["-N 2 -n 2 -c 128"]`, ""},
		{config(slurmType, `scheduler_options: "#SBATCH -p a"`, "partition: b"),
			`"directives": ["-p a", "--partition=b"]`, ""},
		{config(slurmType, "launcher:", "  type: SrunLauncher", "  overrides: >", "    hostname; srun --ntasks=4",
			`    --gpus-per-task=2 \`),
			`"launcher_args": "hostname; srun --ntasks=4 --gpus-per-task=2"`, "7: overrides holds a second command"},
		{engine(computeType, "strategy: {type: SimpleStrategy, max_idletime: 30}"), `"idle": "30s"`, ""},
		{engine(computeType, "available_accelerators: 2"), `"accelerators": ["0", "1"], "has_gpus": true`, ""},
		{engine(computeType, "available_accelerators: [0.0, 0.1]"), `"accelerators": ["0.0", "0.1"]`, ""},
		{engine(computeType, `available_accelerators: "2,3"`), `"accelerators": ["2", "3"]`, ""},
		{engine("GlobusMPIEngine", "max_workers_per_node: 2", "mpi_launcher: srun",
			"provider: {type: SlurmProvider, max_workers_per_block: 2, cores_per_node: 1}"),
			`"max_tasks_per_node": 2, "mpi": "srun", "cpus_are_least": true`, "5: max_workers_per_block has no effect"},
		{config(slurmType, "nodes_per_block: 4"), `"nodes": 4, "exclusive": true, "launcher": null`,
			"5: SingleNodeLauncher has no effect: sortie starts one worker on each of the 4 nodes"},
	} {
		t.Run(c.text, func(t *testing.T) {
			file := sound(t, "c.yaml", c.text, nil)
			expectPool(t, file, c.want)
			expectNote(t, file, c.note)
		})
	}
}

func TestConfigAddresses(t *testing.T) {
	for address, want := range map[string][2]string{
		"10.0.0.1": {"", "10.0.0.1"},
		"{type: address_by_interface, ifname: ib0}":               {"ib0", ""},
		"{type: address_by_interface, ifname: enp129s0f0np0.123}": {"enp129s0f0np0.1", ""},
		"{type: address_by_query, timeout: 3}":                    {},
		"{type: address_by_route}":                                {},
		"{type: address_by_hostname}":                             {},
	} {
		loaded := sound(t, "c.yaml", engine(computeType, "address: "+address), nil).Site
		if got := [2]string{loaded.Interface, loaded.Address}; got != want {
			t.Errorf("%s: got %q", address, got)
		}
	}
}

func TestConfigFaults(t *testing.T) {
	for _, c := range [][]string{
		{"multi_user: true\n", "1: there is no engine"},
		{"engin: {type: a, provider: b}\n", "1: engin is not a key of the config; did you mean engine?"},
		{engine("GlobusComputEngine"),
			"2: GlobusComputEngine is not a type of engine; did you mean GlobusComputeEngine?"},
		{config("LSFProvider", "queue: a"), "4: sortie has no provider like LSFProvider"},
		{config(slurmType, "partiton: a"), "5: partiton is not a key of SlurmProvider; did you mean partition?"},
		{config(slurmType, "max_workers_per_node: 1"),
			"5: max_workers_per_node is not a key of SlurmProvider; move it under engine"},
		{config("LocalProvider", "walltime: 1:00:00"), "5: walltime is not a key of LocalProvider"},
		{config(slurmType, "nodes_per_block: two"), `5: nodes_per_block: "two" is not a whole number`},
		{config(slurmType, "walltime: 30"), "5: walltime: 30 has no unit"},
		{config(slurmType, "launcher: SrunLauncher"), "5: launcher takes keys here"},
		{config(slurmType, "scheduler_options: --mem=1g"),
			`5: scheduler_options holds "--mem=1g", which would run as a command`},
		{config(slurmType, `scheduler_options: '#SBATCH -C a\n#SBATCH -q b'`), `5: scheduler_options holds \n`},
		{config(slurmType, "# e.g. {{ OTHER }}", "account: {{ ACCOUNT }}", "qos: {{ QOS }}"),
			"6: {{ ACCOUNT }} has no value", "7: {{ QOS }} has no value"},
		{config(slurmType, "account: {{ ACCOUNT NAME }}"), "5: the placeholder {{ ACCOUNT NAME }} is not filled in"},
		{config(slurmType, `account: "{{ ACCOUNT }}"`), "5: account still holds the placeholder {{ ACCOUNT }}"},
		{config(pbsType, "account: <PROJECT>", "queue: $QUEUE"), "5: account still holds the placeholder <PROJECT>",
			"6: queue is $QUEUE, but no shell reads it"},
		{engine(computeType, "container_type: custom", "container_cmd_options: shifter"),
			"4: a custom container runtime needs a command that has"},
		{engine(computeType, "container_type: docker", "container_cmd_options: -u $(id -u)"),
			"4: the container arguments"},
		{config(podType, "image: i") + "  container_uri: a\n", "6: container_uri cannot be used in a pod"},
		{engine(computeType, "address: {type: address_by_interface}"), "3: address_by_interface has no ifname"},
	} {
		t.Run(c[1], func(t *testing.T) { expectFaults(t, "c.yaml", c[0], nil, c[1:]...) })
	}
}

func TestTemplates(t *testing.T) {
	type set = map[string]string
	for _, c := range []struct {
		lines string
		set   set
		want  string
	}{
		{"account: {{ a }}\nqos: {{ b }}", set{"a": "0123", "b": "3.10"}, `"account": "0123", "qos": "3.10"`},
		{"worker_init: {{ a }}", set{"a": "x\nqos: \"y\" && z"}, `"setup": "x\nqos: \"y\" && z", "qos": null`},
		{"nodes_per_block: {{ n * 2 }}\nexclusive: {{ e }}\nqos: {{ q }}", set{"n": "2", "e": "false", "q": "null"},
			`"nodes": 4, "exclusive": null, "qos": null`},
		{"qos: {{ a | default() }}\naccount: {{ a|default }}\nwalltime: {{ a | default(\"1:00:00\") }}", nil,
			`"qos": null, "account": null, "walltime": "1h0m0s"`},
		{`worker_init: {{ a | default("\"export P=\\\"$P\\\":/x\"") }}`, nil, `"setup": "export P=\"$P\":/x"`},
		{"{% if a == '\"x\"' %}\nqos: one\n{% elif not a %}\nqos: two\n{% else %}\nqos: three\n{% endif %}",
			set{"a": "x"}, `"qos": "one"`},
		{"{# why #}\n{% if a is defined and b is not defined %}\nqos: {{ a[1:-1] ~ 'z' if 'x' in a else 'no' " +
			"}}\n{% endif %}", set{"a": "x"}, `"qos": "xz"`},
		{"{% set a, b = r.version %}\nqos: v{{ a }}.{{ b }}-{{ _GC.r.version[0] }}", set{"r.version": "[3, 12]"},
			`"qos": "v3.12-3"`},
		{"worker_init: {{ a | shell_escape }}\nqos: {{ 'q' | tojson }}", set{"a": "x; y"},
			`"setup": "'x; y'", "qos": "q"`},
		{"worker_init: |\n  {%- for m in a %}\n  load {{ m }}\n  {%- endfor %}", set{"a": `["x", "y"]`},
			`"setup": "load \"x\"\nload \"y\""`},
	} {
		t.Run(c.lines, func(t *testing.T) {
			expectPool(t, sound(t, "t.j2", config(slurmType, strings.Split(c.lines, "\n")...), c.set), c.want)
		})
	}
}

func TestTemplateFaultsPointIntoTheTemplate(t *testing.T) {
	for _, c := range [][]string{
		{"{% if false %}\nqos: a\nqos: b\n{% endif -%}\n{# a\nb #}\nacount: {{ 'a' }}", "11: acount is not a key"},
		{"qos: a\n{% if x %}\n{% endif %}", "6: {{ x }} has no value"},
		{"qos: a\naccount: {{ 'a' | nope }}", "6: the template cannot be rendered: filter 'nope' not found"},
		{"qos: a\n{% iff x %}", "6: the template cannot be rendered"},
		{"qos: a\naccount: {{ 1 + }}", "6: the template cannot be rendered"},
	} {
		t.Run(c[0], func(t *testing.T) {
			expectFaults(t, "t.j2", config(slurmType, strings.Split(c[0], "\n")...), nil, c[1])
		})
	}
	expectFaults(t, "t.j2", config(slurmType, "qos: {{ quality | default() }}"), map[string]string{"qualty": "a"},
		"1: --set gives qualty, which the file never uses; did you mean quality?")
}

func TestTemplateIncludesAFileBesideIt(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "qos.j2"), []byte("qos: {{ quality }}"), 0o600); err != nil {
		t.Fatal(err)
	}
	text := config(slurmType, `{% include "qos.j2" %}`)
	expectPool(t, sound(t, filepath.Join(dir, "t.j2"), text, map[string]string{"quality": "high"}), `"qos": "high"`)
}

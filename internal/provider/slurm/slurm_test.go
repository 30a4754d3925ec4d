package slurm

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/provider"
)

// Environments as Slurm 22.05 set them up, cut down to what describes the job.
const (
	sallocEnv = `SLURM_CONF=/etc/slurm/slurm.conf SLURM_CPUS_PER_TASK=4 SLURM_JOBID=12 SLURM_JOB_CPUS_PER_NODE=8,4
		SLURM_JOB_ID=12 SLURM_JOB_NODELIST=node[1-2] SLURM_JOB_NUM_NODES=2 SLURM_MEM_PER_NODE=1536
		SLURM_NNODES=2 SLURM_NODELIST=node[1-2] SLURM_NTASKS=3`
	batchEnv = `SLURMD_NODENAME=node1 SLURM_CONF=/etc/slurm/slurm.conf SLURM_CPUS_ON_NODE=8 SLURM_CPUS_PER_TASK=4
		SLURM_EXPORT_ENV=NONE SLURM_JOBID=25 SLURM_JOB_CPUS_PER_NODE=8,4 SLURM_JOB_ID=25
		SLURM_JOB_NODELIST=node[1-2] SLURM_JOB_NUM_NODES=2 SLURM_MEM_PER_NODE=2048 SLURM_NNODES=2
		SLURM_NODELIST=node[1-2] SLURM_NTASKS=3`
	stepEnv = `SLURMD_NODENAME=node1 SLURM_CONF=/etc/slurm/slurm.conf SLURM_CPUS_ON_NODE=6 SLURM_CPUS_PER_TASK=2
		SLURM_GPUS_ON_NODE=1 SLURM_JOBID=23 SLURM_JOB_CPUS_PER_NODE=6,2 SLURM_JOB_ID=23
		SLURM_JOB_NODELIST=node[1-2] SLURM_JOB_NUM_NODES=2 SLURM_MEM_PER_NODE=1024 SLURM_NNODES=1
		SLURM_NODELIST=node[1-2] SLURM_NTASKS=1 SLURM_STEP_ID=0 SRUN_DEBUG=3`
	workerEnv = `SLURMD_NODENAME=node1 SLURMD_TRES_BIND=gpu:per_task:2 SLURM_CONF=/etc/slurm/slurm.conf
		SLURM_CPUS_ON_NODE=1 SLURM_GPUS_ON_NODE=2 SLURM_JOBID=17 SLURM_JOB_ID=17
		SLURM_JOB_NODELIST=node[1-2] SLURM_NNODES=2 SLURM_NODELIST=node[1-2] SLURM_NTASKS=3 SLURM_STEP_ID=0
		SORTIE_SLURM_MEM_PER_GPU=300 SRUN_DEBUG=2`
)

func getenv(environ string) func(string) string {
	return func(name string) string {
		for entry := range strings.FieldsSeq(environ) {
			if value, ok := strings.CutPrefix(entry, name+"="); ok {
				return value
			}
		}
		return ""
	}
}

// fakeClient puts a shell script on PATH.
func fakeClient(t *testing.T, name, script string) {
	t.Helper()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+script), 0o700); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", dir)
}

func TestCurrent(t *testing.T) {
	task := strings.Join(HostVariables(strings.Fields(batchEnv)), " ")
	for environ, id := range map[string]string{sallocEnv: "12", batchEnv: "25", stepEnv: "23"} {
		got, err := Current(getenv(environ))
		if err != nil || got != (Allocation{job: provider.Job{ID: id, Nodes: 2, PassesInput: true}}) {
			t.Errorf("%s: got %+v, %v", environ, got, err)
		}
	}
	for _, environ := range []string{"", task, "SLURM_JOB_NUM_NODES=2"} {
		if got, err := Current(getenv(environ)); got != nil || err != nil {
			t.Errorf("%s: got %+v, %v", environ, got, err)
		}
	}
	for _, environ := range []string{"SLURM_JOB_ID=7 SLURM_JOB_NUM_NODES=-2", "SLURM_JOB_ID=x SLURM_JOB_NUM_NODES=2"} {
		got, err := Current(getenv(environ))
		if got != nil || err == nil || !strings.Contains(err.Error(), "unset them") {
			t.Errorf("%s: got %+v, %v", environ, got, err)
		}
	}
}

func TestGranted(t *testing.T) {
	const job = "SLURM_JOB_ID=7 SLURM_CPUS_ON_NODE=4 "
	for environ, want := range map[string]provider.Grant{
		sallocEnv: {}, "SLURM_JOB_ID=7": {},
		batchEnv:                     {JobID: "25", CPUs: 8, Mem: 2 << 30},
		workerEnv:                    {JobID: "17", CPUs: 1, Mem: 600 << 20},
		job + "SLURM_MEM_PER_NODE=0": {JobID: "7", CPUs: 4, Mem: 0},
		job + "SLURM_MEM_PER_NODE=0 SORTIE_SLURM_MEM_PER_CPU=100": {JobID: "7", CPUs: 4, Mem: 400 << 20},
		job + "SLURM_MEM_PER_NODE=300 SLURM_MEM_PER_CPU=100":      {JobID: "7", CPUs: 4, Mem: 300 << 20},
	} {
		if got, ok := Granted(getenv(environ)); got != want || ok != (want.CPUs > 0) {
			t.Errorf("%s: got %+v, %t; want %+v", environ, got, ok, want)
		}
	}
}

func TestHostVariables(t *testing.T) {
	want := []string{"SLURM_CONF=/etc/slurm/slurm.conf", "SLURM_JOB_ID=17", "SLURM_OVERLAP=1"}
	if got := HostVariables(strings.Fields(workerEnv)); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := HostVariables([]string{"HOME=/home/ada"}); got != nil {
		t.Errorf("outside Slurm: %q", got)
	}
}

func TestCommand(t *testing.T) {
	const firstOnly = ` --overcommit --gpus-per-task=1 --gpu-bind=per_task:2 /bin/sh -c [ "$SLURM_LOCALID" != 0 ] ` +
		`|| exec "$@" sh`
	const twoNodes = "--nodes=2 --ntasks=2 --ntasks-per-node=1"
	for _, c := range []struct {
		record string // in testdata
		job    provider.Job
		spread string
		memory string
	}{
		{"mem", provider.Job{ID: "12", Nodes: 2}, twoNodes, "SORTIE_SLURM_MEM_PER_NODE=1536"},
		{"exclusive", provider.Job{ID: "14", Nodes: 2}, twoNodes + " --gres=gpu:2", ""},
		{"array", provider.Job{ID: "27", Nodes: 1}, "--nodes=1 --ntasks=1 --ntasks-per-node=1",
			"SORTIE_SLURM_MEM_PER_CPU=500"},
		{"uneven-gpus", provider.Job{ID: "17", Nodes: 2},
			"--distribution=arbitrary --nodelist=node1,node1,node2" + firstOnly, "SORTIE_SLURM_MEM_PER_GPU=300"},
		{"uneven-gpus-3", provider.Job{ID: "18", Nodes: 3},
			"--distribution=arbitrary --nodelist=node[1-2],node[1-2],node3" + firstOnly,
			"SORTIE_SLURM_MEM_PER_CPU=500"},
		{"no answer", provider.Job{ID: "1", Nodes: 2}, twoNodes, ""},
	} {
		fakeClient(t, "scontrol",
			`[ "$*" = "--details show job `+c.job.ID+`" ] && /bin/cat "testdata/`+c.record+`.txt"`)
		environ := strings.Fields(stepEnv + " HOME=/home/ada SLURM_EXPORT_ENV=NONE SORTIE_SLURM_MEM_PER_CPU=1 " +
			"SLURM_JWT=a SLURM_OOM_KILL_STEP=1")
		cmd, _ := Allocation{job: c.job}.Launcher(environ, nil, nil, []string{"sortie", "worker"})
		want := "srun --job-name=sortie --whole --mem=0 --overlap --no-kill --kill-on-bad-exit=0 --wait=0 " +
			"--cpu-bind=none --mpi=none --export=ALL --input=all --quiet " + c.spread + " sortie worker"
		if got := strings.Join(cmd.Args, " "); got != want {
			t.Errorf("%s:\n got %s\nwant %s", c.record, got, want)
		}
		wantEnv := strings.Fields("SLURM_CONF=/etc/slurm/slurm.conf HOME=/home/ada " + c.memory + " SLURM_JOB_ID=" +
			c.job.ID)
		wantEnv = append(wantEnv, "SLURM_OOM_KILL_STEP=0")
		if !slices.Equal(cmd.Env, wantEnv) {
			t.Errorf("%s:\n got %q\nwant %q", c.record, cmd.Env, wantEnv)
		}
	}
}

func TestDetailWithTypedGPUs(t *testing.T) {
	d := parseDetail(`JobId=7 JobName=train
     Nodes=g[01-02,7] CPU_IDs=0-7 Mem=3072 GRES=gpu:a100:2(IDX:0,3),gpu:1g.5gb:1(IDX:4),nvme(CNT:9)
   MemPerTres=gres/gpu=1024
`, "7")
	if !slices.Equal(d.groups, []nodeGroup{{"g[01-02,7]", 3}}) ||
		!slices.Equal(d.memory, []string{"SORTIE_SLURM_MEM_PER_GPU=1024"}) {
		t.Errorf("got %+v", d)
	}
}

func TestEnd(t *testing.T) {
	t.Setenv("SQUEUE_PARTITION", "elsewhere")
	const job = "SLURM_JOB_ID=7 SLURM_JOB_NUM_NODES=1"
	const listing = `[ "$SLURM_TIME_FORMAT$SQUEUE_PARTITION" = %s ] && echo 8 100 && echo 7 200`
	for _, c := range []struct {
		environ, squeue string
		want            int64
	}{
		{job + " SLURM_JOB_END_TIME=300", listing, 300},
		{job, listing, 200},
		{job, "echo 7 NONE", 0},
		{job, "echo 7 200; exit 1", 0},
	} {
		fakeClient(t, "squeue", c.squeue)
		a, _ := Current(getenv(c.environ))
		if end := a.End(t.Context()); end.IsZero() != (c.want == 0) || c.want > 0 && end.Unix() != c.want {
			t.Errorf("%s: got %v; want %d", c.squeue, end, c.want)
		}
	}
}

func TestEndGivesUpOnASilentController(t *testing.T) {
	fakeClient(t, "squeue", "exec /usr/bin/tail -f /dev/null")
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if end := (Allocation{job: provider.Job{ID: "7", Nodes: 1}}).End(ctx); !end.IsZero() {
		t.Errorf("got %v", end)
	}
}

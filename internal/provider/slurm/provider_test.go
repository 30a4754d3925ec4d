package slurm

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/system/environ"
)

func directives(t *testing.T, change func(*site.Pool)) []string {
	t.Helper()
	pool := site.Pool{Nodes: 2, CPUs: 8, GPUs: 1, Mem: 1536 << 20, Exclusive: true, Walltime: 61 * time.Second,
		Batch: site.Batch{Partition: "cpu", Account: "a #b", QOS: "debug", Constraint: "x|y", Clusters: "east",
			Gres: "nvme:1"}}
	change(&pool)
	block := &provider.Block{Tag: "b-1", Dir: "/50% full", Pool: &pool, After: "7;east"}
	block.Exclude = []string{"n1.example", "n2"}
	script, err := New().Script(block)
	if err != nil {
		t.Fatal(err)
	}
	head, _, _ := strings.Cut(script, "\n\n")
	return strings.Split(head, "\n#SBATCH ")[1:]
}

var allDirectives = []string{
	"--job-name=b-1", `--output="/50%% full/blocks/b-1.log"`, "--nodes=2", "--time=2", "--ntasks-per-node=1",
	"--exclusive",
	"--partition=cpu", `--account="a #b"`, "--qos=debug", `--constraint="x|y"`, "--clusters=east", "--gpus-per-node=1",
	"--gres=nvme:1", "--mem=1536m", "--cpus-per-task=8", "--no-kill", "--no-requeue", "--dependency=afterany:7",
	"--exclude=n1,n2",
}

func TestEachDirectiveCanBeOmittedAlone(t *testing.T) {
	if got := directives(t, func(*site.Pool) {}); !slices.Equal(got, allDirectives) {
		t.Fatalf("got %q", got)
	}
	for i, directive := range allDirectives {
		name, _, _ := strings.Cut(directive[2:], "=")
		got := directives(t, func(p *site.Pool) { p.Omit = []string{name} })
		if !slices.Equal(got, slices.Concat(allDirectives[:i], allDirectives[i+1:])) {
			t.Errorf("without %s: %q", name, got)
		}
	}
}

func TestTheUsersDirectivesWin(t *testing.T) {
	own := []string{"-p gpu -c4 -n 8 # --qos", "--mem-per-cpu=1g --requeue --gres gpu:2",
		"-x n9 --dependency=singleton"}
	want := slices.Concat([]string{
		"--job-name=b-1", `--output="/50%% full/blocks/b-1.log"`, "--nodes=2", "--time=2", "--exclusive",
		`--account="a #b"`, "--qos=debug", `--constraint="x|y"`, "--clusters=east", "--no-kill",
	}, own, []string{"--dependency=singleton,afterany:7", "--exclude=n9,n1,n2"})
	if got := directives(t, func(p *site.Pool) { p.Directives = own }); !slices.Equal(got, want) {
		t.Errorf("\n got %q\nwant %q", got, want)
	}
}

func TestValuesCannotLeaveTheirDirective(t *testing.T) {
	for _, batch := range []site.Batch{
		{Account: "a\ntouch x"}, {Account: `a" --qos="high`}, {QOS: `a\`}, {Directives: []string{"-q a\ntouch x"}},
	} {
		if script, err := New().Script(&provider.Block{Pool: &site.Pool{Nodes: 1, Batch: batch}}); err == nil {
			t.Errorf("%+v gave\n%s", batch, script)
		}
	}
}

func TestSubmit(t *testing.T) {
	pool := &site.Pool{Nodes: 1}
	block := &provider.Block{Tag: "b-1", Dir: t.TempDir(), Pool: pool, After: "7", Exclude: []string{"n1"}}
	if err := os.Mkdir(filepath.Dir(block.LogPath()), 0o700); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"SLURM_MEM_PER_CPU", "SBATCH_ARRAY_INX", "CUDA_VISIBLE_DEVICES", "SLURM_CONF"} {
		t.Setenv(name, "1")
	}
	fails := func(words string) string { return "{ printf 'sbatch: error: %s\\n' " + words + " >&2; exit 1; }" }
	const policy = ` "Batch job submission failed: Job violates accounting/QOS policy (job submit limit, ` +
		`user's size and/or time limits)"`
	for script, want := range map[string]string{
		"echo '--- Welcome, 3 notices ---'; echo 2026; echo 12": "12",
		"echo '12;east'": "12;east",
		"echo Submitted batch job 12 on cluster east":                                          "12;east",
		"echo 5$SLURM_MEM_PER_CPU$SBATCH_ARRAY_INX$CUDA_VISIBLE_DEVICES$SLURM_CONF":            "51",
		`/bin/grep -q afterany "$3" && ` + fails("'Job dependency problem'") + "; echo 12":     "12",
		`/bin/grep -q exclude "$3" && ` + fails("'Invalid node name specified'") + "; echo 12": "12",
		fails("'invalid partition specified: x'"):                                              "refused",
		fails("QOSMaxWallDurationPerJobLimit" + policy):                                        "refused",
		fails("QOSMaxSubmitJobPerUserLimit" + policy):                                          "passing",
		fails("'Unable to contact slurm controller (connect failure)'"):                        "passing",
		fails("'Socket timed out on send/recv operation'"):                                     "doubtful",
		fails("'Required partition not available (inactive or drain)'"):                        "passing",
		"echo Welcome": "doubtful", "exit 124": "doubtful", "kill -9 $$": "doubtful",
	} {
		fakeClient(t, "sbatch", script)
		got, err := New().Submit(t.Context(), block, nil)
		if refusal, refused := errors.AsType[*provider.Refusal](err); refused {
			got = map[bool]string{true: "passing", false: "refused"}[refusal.Passing]
		} else if err != nil {
			got = "doubtful"
		}
		if got != want {
			t.Errorf("%s: got %s (%v), want %s", script, got, err, want)
		}
	}
}

func TestTheUsersDefaultsHoldWhereThePoolNamesNone(t *testing.T) {
	for _, name := range []string{"SBATCH_ACCOUNT", "SBATCH_PARTITION", "SBATCH_QOS", "SBATCH_RESERVATION"} {
		t.Setenv(name, "mine")
	}
	for want, batch := range map[string]site.Batch{
		"SBATCH_ACCOUNT SBATCH_PARTITION SBATCH_QOS SBATCH_RESERVATION": {},
		"SBATCH_QOS SBATCH_RESERVATION":                                 {Account: "a", Partition: "p"},
		"SBATCH_ACCOUNT SBATCH_PARTITION": {Directives: []string{"-q high",
			"--reservation=r"}},
	} {
		names := environ.Names(userDefaults(&site.Pool{Batch: batch}))
		if got := strings.Join(names, " "); got != want {
			t.Errorf("%+v: got %s, want %s", batch, got, want)
		}
	}
}

func TestWhichReasonsStallABlock(t *testing.T) {
	for reason, want := range map[string]bool{
		"PartitionNodeLimit": true, "JobHeldAdmin": true, "MaxMemPerLimit": true, "Reservation mine was deleted": true,
		"Job's QOS not permitted to use this partition (main allows high not normal)": true,
		"Priority": false, "Reservation": false, "ReqNodeNotAvail, Reserved for maintenance": false,
	} {
		status := parseQueue("1|PENDING|0:00|N/A|"+reason+"|b-1", "")[0]
		if status.Stalled != want || status.Hopeless {
			t.Errorf("%s: got %+v", reason, status)
		}
	}
}

func TestAJobThatFailedToLaunchIsHopeless(t *testing.T) {
	if status := parseQueue("1|PENDING|0:00|N/A|launch failed requeued held|b-1", "")[0]; !status.Hopeless {
		t.Errorf("got %+v", status)
	}
}

func TestABlockWithAnIDIsLookedForOnlyOnItsOwnCluster(t *testing.T) {
	t.Setenv("SBATCH_CLUSTERS", "east")
	for id, want := range map[string][]string{"7": {""}, "7;west": {"west"}, "": {"", "east"}} {
		if got := clustersOf([]*provider.Block{{SchedulerID: id, Pool: &site.Pool{}}}); !slices.Equal(got, want) {
			t.Errorf("%q: got %q, want %q", id, got, want)
		}
	}
}

func TestQuery(t *testing.T) {
	start := time.Date(2030, 3, 4, 5, 6, 0, 0, time.Local)
	t.Setenv("SQUEUE_PARTITION", "elsewhere")
	t.Setenv("START", count(int(start.Unix())))
	calls := filepath.Join(t.TempDir(), "calls")
	t.Setenv("CALLS", calls)
	fakeClient(t, "squeue", `echo call >>"$CALLS"; [ -z "$SQUEUE_PARTITION" ] && echo "Maintenance | on Monday
1|RUNNING|1-02:03:04|100|None|b-1
2|PENDING|0:00|$START|Priority|b-2
3|PENDING|0:00|N/A|PartitionTimeLimit|b-3
4|PENDING|0:00|N/A|QOSMaxJobsPerUserLimit|b-4
5|TIMEOUT|1:05|100|TimeLimit|b-5
8|RUNNING|0:01|100|None|b-8
9|COMPLETED|0:01|100|None|b-9
10|RUNNING|0:01|100|None|another|name"`)
	blocks := []*provider.Block{{Tag: "b-2", Pool: &site.Pool{}}}
	for _, id := range []string{"1", "3", "4", "5", "6", "7"} {
		blocks = append(blocks, &provider.Block{Tag: "b-" + id, SchedulerID: id})
	}
	want := []provider.Status{
		{Tag: "b-2", SchedulerID: "2", Phase: provider.Queued, Reason: "Priority, expected to start Mar 4 05:06"},
		{Tag: "b-1", SchedulerID: "1", Phase: provider.Running, Ran: 26*time.Hour + 184*time.Second},
		{Tag: "b-3", SchedulerID: "3", Phase: provider.Queued,
			Reason: "PartitionTimeLimit (lower the pool's walltime, or change its partition)", Stalled: true},
		{Tag: "b-4", SchedulerID: "4", Phase: provider.Queued, Reason: "QOSMaxJobsPerUserLimit"},
		{Tag: "b-5", SchedulerID: "5", Phase: provider.Ended, Reason: "TIMEOUT (TimeLimit)", Ran: 65 * time.Second},
		{Tag: "b-8", SchedulerID: "8", Phase: provider.Running, Ran: time.Second},
	}
	if got, err := New().Query(t.Context(), "b-", blocks); !slices.Equal(got, want) || err != nil {
		t.Errorf("with no sacct: %v\n got %+v\nwant %+v", err, got, want)
	}

	if made, _ := os.ReadFile(calls); string(made) != "call\n" {
		t.Errorf("%d blocks took these calls of squeue: %q", len(blocks), made)
	}

	path := os.Getenv("PATH")
	fakeClient(t, "sacct", `[ "$2" = --jobs=6,7 ] && echo '6|FAILED|3:0|00:00:09' && echo '7|RUNNING|0:0|00:00:09'`)
	t.Setenv("PATH", path+":"+os.Getenv("PATH"))
	want = append(want, provider.Status{Tag: "b-6", SchedulerID: "6", Phase: provider.Ended,
		Reason: "FAILED (exit code 3)", Ran: 9 * time.Second})
	if got, err := New().Query(t.Context(), "b-", blocks); !slices.Equal(got, want) || err != nil {
		t.Errorf("with sacct: %v\n got %+v\nwant %+v", err, got, want)
	}

	for _, code := range []string{"0", "1"} {
		fakeClient(t, "squeue", "echo 'slurm_load_jobs error: Socket timed out' >&2; exit "+code)
		got, err := New().Query(t.Context(), "b-", blocks)
		if err == nil || !strings.Contains(err.Error(), "Socket timed out") {
			t.Errorf("a failed squeue gave %+v, %v", got, err)
		}
	}
}

func TestCancel(t *testing.T) {
	blocks := []*provider.Block{{SchedulerID: "1;east"}, {SchedulerID: "2;east"}}
	for script, fails := range map[string]bool{
		`[ "$*" = "--clusters=east 1 2" ]`: false,
		"echo 'scancel: error: Kill job error on job id 1: Invalid job id specified' >&2; exit 1":   false,
		"echo 'scancel: error: Kill job error on job id 1: Unable to contact slurm controller' >&2": true,
		"exit 1": true,
	} {
		fakeClient(t, "scancel", script)
		if err := New().Cancel(t.Context(), blocks); (err != nil) != fails {
			t.Errorf("%s: got %v", script, err)
		}
	}
}

package pbs

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/site"
)

func TestDirectives(t *testing.T) {
	const head = "-S /bin/bash|-N b-1|-m n|-r n|-j oe|-o /c/blocks/b-1.pbs.log|"
	full := site.Pool{Nodes: 2, CPUs: 32, GPUs: 4, Mem: 2 << 30, Exclusive: true, Walltime: 25*time.Hour + time.Second,
		Batch: site.Batch{Partition: "prod", Account: "my project"}}
	const common = `-q prod|-A "my project"|-l walltime=25:00:01|`
	for _, c := range []struct {
		torque bool
		change func(*site.Pool)
		want   string
	}{
		{false, func(*site.Pool) {}, head + common +
			"-l select=2:ncpus=32:ngpus=4:mem=2048mb|-l place=scatter:excl|-W depend=afterany:7.head"},
		{true, func(*site.Pool) {}, head + common +
			"-l nodes=2:ppn=32:gpus=4|-l mem=4096mb|-n|-W depend=afterany:7.head"},
		{false, func(p *site.Pool) {
			p.Select, p.Omit = "system=polaris:ngpus=0", []string{"mem", "exclusive", "depend"}
		},
			head + common + "-l select=2:ncpus=32:system=polaris:ngpus=0|-l place=scatter"},
		{false, func(p *site.Pool) {
			p.Directives = []string{"-Aother -l place=free,select=1", "-W depend=afterok:1 -m abe"}
		},
			strings.Replace(head, "-m n|", "", 1) +
				"-q prod|-l walltime=25:00:01|-Aother -l place=free,select=1|-W depend=afterok:1 -m abe"},
	} {
		pool := full
		c.change(&pool)
		script, err := Provider{c.torque}.Script(&provider.Block{Tag: "b-1", Dir: "/c", Pool: &pool, After: "7.head"})
		directives, _, _ := strings.Cut(strings.TrimPrefix(script, "#!/bin/bash\n#PBS "), "\n\n")
		if got := strings.ReplaceAll(directives, "\n#PBS ", "|"); got != c.want || err != nil {
			t.Errorf("\n got %s (%v)\nwant %s", got, err, c.want)
		}
	}
	pool := site.Pool{Nodes: 1, Batch: site.Batch{Select: "ngpus=1,walltime=99:00:00"}}
	if _, err := Kind.New().Script(&provider.Block{Pool: &pool}); err == nil {
		t.Error("a select was allowed to set another resource")
	}
}

func TestStatusesThatWereNotRecorded(t *testing.T) {
	const output = `Job Id: 1.head
    job_state = H
    Hold_Types = s
    depend = afterany:0.head@he
	ad

Job Id: 2.head
    job_state = H
    Hold_Types = s
    comment = job held, too many failed attempts to run

Job Id: 3.head
    job_state = Q
    estimated.start_time = Fri Dec 25 18:03:38 2026

Job Id: 4.head
    job_state = C
    exit_status = -11
`
	const want = "1.head queued waits for afterany:0.head@head; " +
		"2.head queued hopeless held (Hold_Types s): job held, too many failed attempts to run; " +
		"3.head queued expected to start Fri Dec 25 18:03:38 2026; 4.head ended walltime exceeded"
	if got := summary(parseText(output)); got != want {
		t.Errorf("\n got %s\nwant %s", got, want)
	}
}

func fakeClient(t *testing.T, name, script string) {
	t.Helper()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+script), 0o700); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", dir+":/usr/bin:/bin")
}

func TestQueryFallsBackOnTextWhenJSONLeavesAJobOut(t *testing.T) {
	fakeClient(t, "qstat", `case $* in
*json*) echo '{"Jobs": {"1.head": {"Job_Name": "b-1", "job_state": "R"}}}' ;;
*) printf 'Job Id: %s.head\n    job_state = R\n\n' 1 2 ;;
esac`)
	blocks := []*provider.Block{{Tag: "b-1", SchedulerID: "1.head.example"}, {Tag: "b-2", SchedulerID: "2.head"}}
	got, err := Kind.New().Query(t.Context(), "b-", blocks)
	want := []provider.Status{
		{Tag: "b-1", SchedulerID: "1.head.example", Phase: provider.Running},
		{Tag: "b-2", SchedulerID: "2.head", Phase: provider.Running},
	}
	if !slices.Equal(got, want) || err != nil {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestSubmitDoesWithoutAPredecessorThatHasEnded(t *testing.T) {
	fakeClient(t, "qsub", `if grep -q depend= "$3"; then echo 'qsub: Job has finished' >&2; exit 35; fi; echo 8.head`)
	block := &provider.Block{Tag: "b-1", Dir: t.TempDir(), Pool: &site.Pool{Nodes: 1}, After: "7.head"}
	if err := os.Mkdir(filepath.Dir(block.LogPath()), 0o700); err != nil {
		t.Fatal(err)
	}
	if id, err := Kind.New().Submit(t.Context(), block, nil); id != "8.head" || err != nil {
		t.Errorf("got %q, %v", id, err)
	}
}

package slurm

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/site"
)

func TestLogFollowsTheUsersDirectives(t *testing.T) {
	for directive, name := range map[string]string{
		"--output=my.log": "my.log", "-e %x-%4j.err": "b-1-0017.err", "-o %N.%j.%%": "node1.17.%",
		"-D sub -o %j": "sub/17",
	} {
		pool := &site.Pool{Batch: site.Batch{Directives: []string{directive}}}
		block := &provider.Block{Tag: "b-1", SchedulerID: "17", Dir: t.TempDir(), Pool: pool}
		path := filepath.Join(block.Dir, name)
		_ = os.MkdirAll(filepath.Dir(path), 0o700)
		if err := os.WriteFile(path, []byte("no such module\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, want := New().Log(t.Context(), block), "no such module\n("+path+")"; got != want {
			t.Errorf("%s: got %q, want %q", directive, got, want)
		}
	}
}

func TestAJobWithNoTimeEitherNeverRanOrWasBrief(t *testing.T) {
	listed := parseQueue(`1|CANCELLED|0:00|100|None|a
2|FAILED|0:00|100|NonZeroExitCode|b
3|CANCELLED|INVALID|100|None|c
`, "")
	if !listed[0].NeverRan || listed[1].NeverRan || listed[1].Ran != time.Second || listed[2].NeverRan {
		t.Errorf("got %+v", listed)
	}
}

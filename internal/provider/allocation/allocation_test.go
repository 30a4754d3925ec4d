package allocation

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestOnLoginNode(t *testing.T) {
	for program, want := range map[string]bool{"sbatch": true, "qsub": true, "make": false} {
		dir := t.TempDir()
		if err := os.Symlink("/bin/true", filepath.Join(dir, program)); err != nil {
			t.Fatal(err)
		}
		t.Setenv("PATH", dir)
		if OnLoginNode() != want {
			t.Errorf("with %s: got %t", program, !want)
		}
	}
}

func TestSharedEnvLeavesEachNodeItsOwn(t *testing.T) {
	environ := strings.Fields("PATH=/opt PBS_NODENUM=0 SLURM_CPUS_ON_NODE=8 CUDA_VISIBLE_DEVICES=1 TMPDIR=/tmp " +
		"HOSTNAME=n1 HOSTS=a")
	if got := sharedEnv(environ, "PATH TMPDIR"); !slices.Equal(got, []string{"PATH=/opt", "TMPDIR=/tmp", "HOSTS=a"}) {
		t.Errorf("got %q", got)
	}
}

package testbed

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/client/cluster"
)

func TestASecondNodeIsRequestedWhereThePoolAllowsIt(t *testing.T) {
	for text, want := range map[string]int{
		"pools: {p: {provider: slurm, walltime: 1h}}":                         2,
		"pools: {p: {provider: slurm, walltime: 1h, nodes: 4}}":               4,
		"pools: {p: {provider: slurm, walltime: 1h, directives: -N 1}}":       1,
		"pools: {p: {provider: slurm, walltime: 1h}}\nbudget_node_hours: 1.5": 1,
		"pools: {p: {provider: ssh, hosts: [a, b]}}":                          1,
	} {
		var where cluster.Options
		where.Site = filepath.Join(t.TempDir(), "site.yaml")
		if err := os.WriteFile(where.Site, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		bed, err := New(where, "", time.Minute, nil)
		if err != nil {
			t.Fatal(err)
		}
		if pool := bed.requested(); pool.Nodes != want || pool.MinBlocks != max(len(pool.Hosts), 1) {
			t.Errorf("%s: got %d blocks of %d nodes", text, pool.MinBlocks, pool.Nodes)
		}
	}
}

func TestTheLogOfAbsentWorkersNamesTheCheckThatFailed(t *testing.T) {
	for log, want := range map[string]string{
		"sortie: cannot reach the server at 10.0.0.1": "addresses",
		"n1 cannot read the cluster's directory":      "directories",
		"srun: error: Invalid option":                 "",
	} {
		if got := judgeLog(log); got.Check != want || !got.Failed() || got.Next == "" {
			t.Errorf("%s: got %+v", log, got)
		}
	}
}

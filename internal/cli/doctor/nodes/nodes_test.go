package nodes

import (
	"testing"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/cli/doctor/report"
	"github.com/sortie-hpc/sortie/internal/cli/doctor/survey"
	"github.com/sortie-hpc/sortie/internal/cli/doctor/tasks"
	"github.com/sortie-hpc/sortie/internal/site"
)

func TestOnlyAMissingCurrentDirectoryIsAFault(t *testing.T) {
	markers := []marker{{role: currentRole, path: "cwd"}, {role: clusterRole, path: "dir"}}
	for missing, want := range map[string]report.Verdict{"": report.OK, "dir": report.Warning, "cwd": report.Fault} {
		c := Checker{Runner: &tasks.Runner{}, Pool: &site.Pool{}, Dir: "/shared", markers: markers}
		c.Facts.Nodes = []survey.Node{
			{Host: "n1", Paths: map[string]bool{"cwd": true, "dir": true}},
			{Host: "n2", Paths: map[string]bool{"cwd": missing != "cwd", "dir": missing != "dir"}},
		}
		got := c.CheckDirectories(t.Context())
		if got.Verdict != want || (c.Facts.SharedDir == "") != (missing == "dir") {
			t.Errorf("without %q: got %+v, and the shared directory %q", missing, got, c.Facts.SharedDir)
		}
	}
}

func TestAWorkerMustOfferWhatItsPoolAsksForAndItsNodeHas(t *testing.T) {
	for want, worker := range map[report.Verdict]api.Worker{
		report.OK: {CPUs: 4, GPUs: 1}, report.Warning: {CPUs: 8, GPUs: 1}, report.Fault: {CPUs: 4},
	} {
		c := Checker{Runner: &tasks.Runner{Workers: []api.Worker{worker}}, Pool: &site.Pool{HasGPUs: true}}
		c.Facts.Nodes = []survey.Node{{CPUs: 4, GPUs: 1}}
		if got := c.CheckHardware(t.Context()); got.Verdict != want {
			t.Errorf("%+v: got %+v", worker, got)
		}
	}
}

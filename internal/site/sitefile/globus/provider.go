package globus

import (
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/site/yamlfile"
)

var lackingProviders = []string{
	"LSFProvider", "CondorProvider", "GridEngineProvider", "AWSProvider", "AzureProvider",
	"GoogleCloudProvider", "CobaltProvider", "AdHocProvider",
}

// provider translates the provider's section, and reports whether sortie has a provider of that type.
func (t *translator) provider(s *section, engine string) bool {
	if entry, kind := s.text("type", ""); slices.Contains(lackingProviders, kind) {
		t.Refuse(entry.Line, "sortie has no provider like %s; it has Slurm, PBS, Torque, Kubernetes, ssh and local. "+
			"Elsewhere, run `sortie up`, and submit jobs of your own that run `sortie worker`", kind)
		return false
	}
	otherwise := ""
	if s.Value.Kind == yamlfile.Null {
		otherwise = "LocalProvider"
	}
	translated := []string{"SlurmProvider", "PBSProProvider", "TorqueProvider", "KubernetesProvider", "LocalProvider"}
	if !s.readKind(otherwise, translated...) {
		return false
	}
	switch s.kind {
	case "SlurmProvider":
		t.slurm(s, engine)
	case "PBSProProvider":
		t.pbs(s, "pbs")
	case "TorqueProvider":
		t.pbs(s, "torque")
	case "KubernetesProvider":
		t.kubernetes(s)
	default:
		t.set("provider", s.Entry, "local")
		s.ignore("a local block is one worker, which takes this machine", "nodes_per_block", "launcher")
	}
	s.copy("min_blocks", "min_blocks")
	s.copy("max_blocks", "max_blocks")
	s.convert("cmd_timeout", "command_timeout", "", seconds)
	if entry, commands := s.text("worker_init", ""); commands != "" {
		if earlier, found := t.pool.Find("setup"); found {
			commands = earlier.Value.Text + "\n" + commands
		}
		t.set("setup", entry, strings.TrimSpace(commands))
	}
	s.ignore(ourScaling, "init_blocks", "parallelism")
	s.ignore("sortie submits from the host that its server is on", "channel", "move_files")
	s.ignore(asManyAsFit, "max_workers_per_block") // where Globus Compute's own examples put it
	return true
}

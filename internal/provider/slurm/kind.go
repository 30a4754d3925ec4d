// Package slurm gets blocks from Slurm 22.05 and later, and runs sortie inside its allocations. Start with [Kind].
//
// In a heterogeneous job, only the component that SLURM_JOB_ID names is used.
package slurm

import (
	"context"
	"slices"

	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/site/keys"
	"github.com/sortie-hpc/sortie/internal/system/lazy"
)

// Kind describes Slurm to the rest of sortie.
var Kind = &provider.Kind{
	Name:   "slurm",
	Traits: site.Traits{JobNoun: "Slurm job", Queued: true, ExcludesHosts: true},
	Keys: provider.BatchKeys(marker, generated, keys.Set{
		"qos":        func(p *site.Pool, v keys.Value) { p.QOS = v.Word() },
		"constraint": func(p *site.Pool, v keys.Value) { p.Constraint = v.Text() },
		"clusters":   func(p *site.Pool, v keys.Value) { p.Clusters = v.Word() },
		"gres":       func(p *site.Pool, v keys.Value) { p.Gres = v.Word() },
	}),
	Check:    check,
	New:      New,
	Programs: []string{"sbatch", "squeue", "scancel"},
	Environment: &provider.Environment{
		Current:       Current,
		Granted:       Granted,
		HostVariables: HostVariables,
		JobPrefixes:   []string{"SLURM_", "SLURMD_", "SRUN_", ownPrefix + "SLURM_"},
		WorkPrefixes:  []string{"SLURM_ARRAY_", "SLURM_SUBMIT_DIR="},
		ArrayIndex:    []string{"SLURM_ARRAY_TASK_ID"},
		NodeName:      "SLURMD_NODENAME",
		SubmitHost:    "SLURM_SUBMIT_HOST",
	},
	Doctor: provider.Doctor{Queried: "squeue", Launchers: []string{"srun", "slurmstepd"}, Describe: describe},
}

const marker = "#SBATCH"

// generated names the directives that [Provider.Script] writes.
var generated = []string{
	"output", "nodes", "time", "ntasks-per-node", "exclusive", "partition", "account", "qos", "constraint", "clusters",
	"gpus-per-node", "gres", "mem", "cpus-per-task", "no-kill", "no-requeue", "dependency", "exclude",
}

// These match a gres with at least one GPU, and a constraint for the nodes that have GPUs.
var (
	gpuGres       = lazy.Regexp(`(^|[\s,='"]|gres[/:])gpu(:[\w.-]*[A-Za-z][\w.-]*)?(:[1-9]\d*)?($|[\s,'"])`)
	gpuConstraint = lazy.Regexp(`(^|[&'"])gpu($|[&'"])`)
)

func check(d *keys.Draft) {
	own := ownOptions(d.Pool)
	provider.CheckBatch(d, provider.Overrides{
		Array: own["array"] != "", Nodes: own["nodes"], Walltime: own["time"], TimeUnit: "m",
	})
	d.HasGPUs = d.HasGPUs ||
		gpuGres().MatchString(d.Gres+","+own["gres"]) ||
		gpuConstraint().MatchString(d.Constraint+"&"+own["constraint"])
}

// reportedSetting matches the lines of `scontrol show config` that affect Slurm job steps.
var reportedSetting = lazy.Regexp(`^(LaunchParameters|MaxStepCount|MpiDefault|ProctrackType|` +
	`SelectTypeParameters|SwitchType|TaskPlugin|TaskPluginParam) `)

func describe(ctx context.Context) []string {
	irrelevant := func(line string) bool { return !reportedSetting().MatchString(line) }
	settings := slices.DeleteFunc(provider.Lines(ctx, "scontrol", "show", "config"), irrelevant)
	return append(provider.Lines(ctx, "scontrol", "--version"), settings...)
}

package sitefile

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/provider/registry"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/site/keys"
	"github.com/sortie-hpc/sortie/internal/site/yamlfile"
	"github.com/sortie-hpc/sortie/internal/system/container"
	"github.com/sortie-hpc/sortie/internal/system/lazy"
	"github.com/sortie-hpc/sortie/internal/task"
)

var poolName = lazy.Regexp(`^[A-Za-z0-9][\w.-]*$`)

// readPool reads one entry under pools. The keys at the top of the file must be in loaded already.
func readPool(source keys.Value, loaded *site.Site) site.Pool {
	d := &keys.Draft{Source: source, Site: loaded, Given: map[string]keys.Value{}, Pool: &site.Pool{
		Name: source.Key, Nodes: 1, Idle: 2 * time.Minute, Poll: time.Minute, CommandTimeout: 2 * time.Minute,
		StartTimeout: 30 * time.Minute,
	}}
	if !poolName().MatchString(d.Name) {
		source.Refuse("%q cannot name a pool; use letters, digits, dots, dashes and underscores", d.Name)
	}
	if source.Value.Kind == yamlfile.Scalar || source.Value.Kind == yamlfile.List {
		source.Refuse("pool %s holds no keys; write pools: {NAME: {provider: slurm, ...}}", d.Name)
		return *d.Pool
	}
	providers := providersWith("provider")
	if entry, found := source.Value.Find("provider"); found {
		d.Provider = source.Child(entry).OneOf(providers...)
	} else {
		source.Refuse("pool %s has no provider; add one of %s", d.Name, strings.Join(providers, ", "))
	}
	kind := registry.Find(d.Provider)
	for _, entry := range source.Value.Entries {
		if entry.Key != "provider" {
			readKey(d, kind, source.Child(entry))
		}
	}
	if kind != nil && kind.Check != nil {
		kind.Check(d)
	}
	checkAffinity(d)
	checkBlocks(d)
	checkContainer(d)
	d.HasGPUs = d.HasGPUs || d.GPUs > 0 || len(d.Accelerators) > 0
	if !d.Has("rerun_interrupted") {
		d.FailInterrupted = d.LostRetries != nil && *d.LostRetries == 0
	}
	return *d.Pool
}

// readKey reads one key of a pool. Kind is nil if the pool's provider is missing or misspelled.
func readKey(d *keys.Draft, kind *provider.Kind, v keys.Value) {
	name := cmp.Or(aliases[v.Key], v.Key)
	providers := providersWith(name)
	switch {
	case slices.Contains(siteKeys, v.Key) && providers == nil:
		v.Refuse("%s is a key of the whole site; move it to the top, beside pools", v.Key)
	case providers == nil:
		v.Refuse("%s is not a key of a pool%s", v.Key, suggestKey(v.Key, kind))
	case kind != nil && !slices.Contains(providers, kind.Name):
		v.Refuse("%s is for %s pools, and this pool's provider is %s; remove it",
			v.Name(), strings.Join(providers, ", "), kind.Name)
	case d.Has(name):
		v.Refuse("%s and %s mean the same; keep one", d.At(name).Name(), v.Name())
	case commonKeys[name] != nil:
		d.Given[name] = v
		commonKeys[name](d.Pool, v)
	case kind != nil:
		d.Given[name] = v
		kind.Keys[name](d.Pool, v)
	}
}

func checkAffinity(d *keys.Draft) {
	groups, _ := site.AffinityGroups(d.Affinity) // a bad affinity has been refused already
	if groups == nil {
		return
	}
	v := d.At("affinity")
	ids := slices.Sorted(slices.Values(slices.Concat(groups...)))
	uneven := slices.ContainsFunc(groups, func(group []int) bool { return len(group) != len(groups[0]) })
	if tasks := d.TasksPerNode(); len(groups) != tasks {
		v.Refuse("%s has %s, but a node runs %s at once; give one group for each",
			v.Name(), task.Plural(len(groups), "group"), task.Plural(tasks, "task"))
	} else if uneven || len(slices.Compact(ids)) < len(ids) {
		v.Note("the groups of %s overlap or differ in size; each task gets an equal part of their cores", v.Name())
	}
}

func checkBlocks(d *keys.Draft) {
	if nodes := d.At("nodes"); d.Nodes > 1 && d.Traits().Isolated {
		nodes.Refuse("with %s a block is one node; remove %s, and use more blocks", d.Provider, nodes.Name())
	}
	hosts := len(d.Hosts)
	d.MaxBlocks = cmp.Or(d.MaxBlocks, hosts, 1)
	if hosts > 0 && d.MaxBlocks > hosts {
		d.At("max_blocks").Note("max_blocks has no effect: each host is one block, and the pool has %s",
			task.Plural(hosts, "host"))
		d.MaxBlocks = hosts
	}
	if v := d.At("min_blocks"); d.MinBlocks > hosts && d.MaxBlocks == hosts {
		v.Refuse("min_blocks is %d, but the count of hosts is %d; lower it, or add hosts", d.MinBlocks, hosts)
	} else if d.MinBlocks > d.MaxBlocks {
		v.Refuse("min_blocks is %d, but max_blocks is %d; lower it, or raise max_blocks", d.MinBlocks, d.MaxBlocks)
	}
}

func checkContainer(d *keys.Draft) {
	choice := container.Choice{Kind: d.ContainerRuntime, Args: d.ContainerArgs}
	if err := choice.Check(); err != nil && choice.Args != "" {
		d.At("container_args").Refuse("%v", err)
	}
	if d.Container == "" && choice.HoldsImage() { // otherwise the pool's tasks would run outside the container
		d.Container = container.Custom
	}
}

package sitefile

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/site/yamlfile"
	"github.com/sortie-hpc/sortie/internal/system/container"
	"github.com/sortie-hpc/sortie/internal/system/lazy"
	"github.com/sortie-hpc/sortie/internal/task"
)

var poolName = lazy.Regexp(`^[A-Za-z0-9][\w.-]*$`)

// smallestNode is the fewest cores that a count must have to pass for a whole node of a cluster.
const smallestNode = 16

// draft is a pool that is being read.
type draft struct {
	*site.Pool
	file  *yamlfile.File
	line  int
	given map[string]value // by the key's main name
}

func readPool(file *yamlfile.File, source yamlfile.Entry) site.Pool {
	d := draft{file: file, line: source.Line, given: map[string]value{}, Pool: &site.Pool{
		Name: source.Key, Nodes: 1, Idle: 2 * time.Minute, Poll: time.Minute, CommandTimeout: 2 * time.Minute,
		StartTimeout: 30 * time.Minute,
	}}
	if !poolName().MatchString(d.Name) {
		file.Refuse(d.line, "%q cannot name a pool; use letters, digits, dots, dashes and underscores", d.Name)
	}
	if source.Value.Kind == yamlfile.Scalar || source.Value.Kind == yamlfile.List {
		file.Refuse(d.line, "pool %s holds no keys; write pools: {NAME: {provider: slurm, ...}}", d.Name)
		return *d.Pool
	}
	if provider, found := source.Value.Find("provider"); found {
		d.Provider = value{file, provider}.oneOf(providers...)
	} else {
		file.Refuse(d.line, "pool %s has no provider; add one of %s", d.Name, strings.Join(providers, ", "))
	}
	for _, entry := range source.Value.Entries {
		if entry.Key != "provider" {
			d.read(value{file, entry})
		}
	}
	d.settleSize()
	d.settleAffinity()
	d.settleBlocks()
	d.settleContainer()
	d.heedDirectives()
	d.requireKeys()
	d.HasGPUs = hasGPUs(d.Pool)
	if !d.has("rerun_interrupted") {
		d.FailInterrupted = d.LostRetries != nil && *d.LostRetries == 0
	}
	return *d.Pool
}

func (d draft) has(name string) bool {
	_, found := d.given[name]
	return found
}

func (d draft) read(v value) {
	k, known := findKey(v.Key)
	switch {
	case slices.Contains(siteKeys, v.Key):
		v.refuse("%s is a key of the whole site; move it to the top, beside pools", v.Key)
	case !known:
		v.refuse("%s is not a key of a pool%s", v.Key, suggestKey(v.Key, d.Provider))
	case d.Provider != "" && !slices.Contains(k.providers, d.Provider):
		v.refuse("%s is for %s pools, and this one's provider is %s; remove it", v.Name(), strings.Join(k.providers, ", "), d.Provider)
	case d.has(k.name):
		v.refuse("%s and %s mean the same; keep one", d.given[k.name].Name(), v.Name())
	default:
		d.given[k.name] = v
		k.read(d.Pool, v)
	}
}

func (d draft) settleSize() {
	if d.has("cpus") && d.has("min_cpus") {
		d.given["min_cpus"].refuse("min_cpus and cpus both say how many cores to ask for; keep one")
	}
	if d.Queued() && !d.has("exclusive") {
		d.Exclusive = !d.has("cpus")
	}
	if cpus, given := d.given["cpus"]; given && d.Exclusive && d.CPUs < smallestNode {
		d.file.Note(cpus.Line, "whole nodes are paid for, but %s keeps the tasks to %s of each; remove it, or add exclusive: false",
			cpus.Name(), task.Plural(d.CPUs, "core"))
	}
	if nodes := d.given["nodes"]; d.Nodes > 1 && !d.Shared() {
		nodes.refuse("with %s a block is one node; remove %s, and use more blocks", d.Provider, nodes.Name())
	}
	if d.Launcher != "" && d.LauncherArgs != "" {
		d.given["launcher_args"].refuse("launcher_args is for sortie's own launcher; put the arguments in launcher")
	}
}

func (d draft) settleAffinity() {
	groups, _ := site.AffinityGroups(d.Affinity) // a bad one has been refused
	if groups == nil {
		return
	}
	given, ids := d.given["affinity"], slices.Sorted(slices.Values(slices.Concat(groups...)))
	switch seats := d.Seats(); {
	case len(groups) != seats:
		given.refuse("%s has %s, but a node runs %s at once; give one group for each", given.Name(), task.Plural(len(groups), "group"), task.Plural(seats, "task"))
	case len(slices.Compact(ids)) < len(ids) || slices.ContainsFunc(groups, func(g []int) bool { return len(g) != len(groups[0]) }):
		d.file.Note(given.Line, "the groups of %s overlap or differ in size; each task gets an equal part of their cores", given.Name())
	}
}

func (d draft) settleBlocks() {
	if d.MaxBlocks == 0 {
		d.MaxBlocks = max(1, len(d.Hosts))
	}
	limit, cure := "max_blocks", "raise max_blocks"
	if hosts := len(d.Hosts); hosts > 0 && d.MaxBlocks >= hosts {
		if d.MaxBlocks > hosts {
			d.file.Note(d.given["max_blocks"].Line, "max_blocks has no effect: each host is one block, and the pool has %s", task.Plural(hosts, "host"))
		}
		d.MaxBlocks, limit, cure = hosts, "the count of hosts", "add hosts"
	}
	if d.MinBlocks > d.MaxBlocks {
		d.given["min_blocks"].refuse("min_blocks is %d, but %s is %d; lower it, or %s", d.MinBlocks, limit, d.MaxBlocks, cure)
	}
}

func (d draft) settleContainer() {
	choice := container.Choice{Kind: d.ContainerRuntime, Args: d.ContainerArgs}
	if err := choice.Check(); err != nil && choice.Args != "" {
		d.given["container_args"].refuse("%v", err)
	}
	if d.Container == "" && choice.HoldsImage() { // or its tasks would run on the bare node
		d.Container = container.Custom
	}
}

func (d draft) requireKeys() {
	switch {
	case d.Queued() && !d.has("walltime") && d.Walltime == 0:
		d.file.Refuse(d.line, "pool %s has no walltime; say how long a block lasts, as in walltime: 1h", d.Name)
	case d.Provider == site.Kubernetes && d.Pod.Image == "":
		d.file.Refuse(cmp.Or(d.given["image"].Line, d.line), "pool %s has no image; name one, as in image: python:3.13-slim", d.Name)
	case d.Provider == site.SSH && len(d.Hosts) == 0:
		d.file.Refuse(cmp.Or(d.given["hosts"].Line, d.line), "pool %s has no hosts; list them, as in hosts: [node1, me@node2]", d.Name)
	}
}

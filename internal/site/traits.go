package site

import "slices"

// Traits are the facts about a provider that decisions outside its folder depend on.
type Traits struct {
	// JobNoun is what users call a block, as in "Slurm job". It is empty unless Queued is set.
	JobNoun string
	// Queued says that blocks wait in a batch queue, where a block can be told to start after another.
	Queued bool
	// ExcludesHosts says that a new block can be kept off given hosts.
	ExcludesHosts bool
	// Isolated says that the nodes by default do not see the submitter's files. Each block is a single node.
	Isolated bool
	// OnServerHost says that blocks are processes on the server's own host.
	OnServerHost bool
}

// traits is keyed by the provider's name, because a pool in the journal holds only that name.
var traits = map[string]Traits{}

// DefineTraits records a provider's traits. The registry of providers calls it as the program starts, so
// that pure packages such as the core can ask about a pool without importing any scheduler.
func DefineTraits(provider string, of Traits) { traits[provider] = of }

// Traits returns the traits of the pool's provider.
func (p *Pool) Traits() Traits { return traits[p.Provider] }

// Shared reports whether the pool's nodes see the submitter's files. If they do not, tasks
// start with the worker's own environment, directory and Python, and their files travel.
func (p *Pool) Shared() bool {
	if p.SharedFiles != nil {
		return *p.SharedFiles
	}
	return !p.Traits().Isolated
}

// Queued reports whether the pool's blocks wait in a batch queue.
func (p *Pool) Queued() bool { return p.Traits().Queued }

// HasOtherFiles reports whether any pool's nodes lack the submitter's files.
func (s *Site) HasOtherFiles() bool {
	return slices.ContainsFunc(s.Pools, func(p Pool) bool { return !p.Shared() })
}

// HasRemoteNodes reports whether any pool's workers run on other hosts than the server's.
func (s *Site) HasRemoteNodes() bool {
	return slices.ContainsFunc(s.Pools, func(p Pool) bool { return !p.Traits().OnServerHost })
}

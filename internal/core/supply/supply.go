// Package supply decides when to request blocks of nodes from a scheduler, and when to give them back. It does no
// I/O: package fleet carries its decisions out, and reports what the schedulers answer.
//
// Start with [Supply], which takes those reports. [Pools] holds the site's pools and what their blocks have shown,
// [Blocks] holds the blocks and the budget, and [View] only reads. Tasks and workers are seen through [Cluster] alone.
//
// Blocks, pools and the budget change only by a [Change], which the core journals and hands to [Supply.Apply]. A block
// is in the journal before a scheduler is asked for it, so that any later server can find it and cancel it.
package supply

import (
	"cmp"
	"maps"

	"github.com/sortie-hpc/sortie/internal/core/conditions"
	"github.com/sortie-hpc/sortie/internal/core/supply/scaling"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Cluster is all that the supply knows of tasks and workers.
type Cluster interface {
	// Record journals a change, and applies it before returning.
	Record(Change)

	// Demand lists the waiting tasks for which the workers have no room. The demand is not known while workers
	// are about to take tasks.
	Demand() (demand []scaling.Demand, known bool)
	// FreeResources has what no task holds of each counted resource of the whole cluster.
	FreeResources() map[string]int
	// Unfinished lists the needs of the tasks on a block that leave work to do when the block ends.
	Unfinished(BlockID) []task.Needs
	// Obstacle says why no worker can hold tasks that already waited when a block was requested, and that the
	// block's pool seemed to suit. It is empty if there are no such tasks.
	Obstacle(*Block) string

	// Workers counts the workers of a block, and Connected those of them that have a connection.
	Workers(BlockID) int
	Connected(BlockID) int
	// Busy reports whether a worker of a block runs a task, or is about to be given one.
	Busy(BlockID) bool
	// Evacuate moves the values that only a block's workers have, and reports whether the block may now go.
	Evacuate(BlockID) bool
	// Dismiss tells the workers of a block to leave.
	Dismiss(BlockID)
	// Remove gives up the workers of a block that has ended.
	Remove(id BlockID, reason string)
	// NotePaid reports a block that has just ended, for the accounts of where the time went.
	NotePaid(*Block)
}

// Change is the supply's part of a journal record. At most one field is set. The keys are part of the format.
type Change struct {
	// Block and Pool replace what is kept of one block or pool.
	Block  *Block   `cbor:"15,keyasint,omitempty"`
	Pool   *pool    `cbor:"16,keyasint,omitempty"`
	Budget *float64 `cbor:"17,keyasint,omitempty"`
}

// Kept is the supply's part of a snapshot.
type Kept struct {
	LastBlock BlockID            `cbor:"LastBlock,omitempty"`
	Blocks    map[BlockID]*block `cbor:"Blocks,omitempty"`
	Pools     map[string]*pool   `cbor:"Pools,omitempty"`
	// Budget is the site's limit in node-hours. It is kept so that it can be shown when no server runs.
	Budget float64 `cbor:"Budget,omitempty"`
	// Used and Paid hold each pool's node-seconds: those spent in tasks, and those of blocks that have ended.
	Used map[string]float64 `cbor:"Used,omitempty"`
	Paid map[string]float64 `cbor:"Paid,omitempty"`
}

// Supply requests and releases blocks, and follows each block from its request to its end.
type Supply struct {
	Pools  *Pools
	Blocks *Blocks
	View   *View

	server    *conditions.Server
	cluster   Cluster
	tagPrefix string
}

// New returns a supply with no site and no blocks.
func New(server *conditions.Server, cluster Cluster) *Supply {
	pools := &Pools{
		server: server, cluster: cluster,
		known: map[string]*pool{}, backOffs: map[source]backOff{}, excluded: map[string]bool{},
	}
	blocks := &Blocks{
		server: server, cluster: cluster,
		byID: map[BlockID]*block{}, used: map[string]float64{}, paid: map[string]float64{},
	}
	view := &View{server: server, cluster: cluster, pools: pools, blocks: blocks}
	return &Supply{Pools: pools, Blocks: blocks, View: view, server: server, cluster: cluster}
}

// Apply makes the change that a record describes.
func (s *Supply) Apply(change Change) {
	switch {
	case change.Block != nil:
		s.Blocks.apply(change.Block)
	case change.Pool != nil:
		s.Pools.known[change.Pool.Name] = change.Pool
	case change.Budget != nil:
		s.Blocks.budget = *change.Budget
	}
}

// Kept returns what a snapshot holds. Its maps are the supply's own, and not copies.
func (s *Supply) Kept() Kept {
	b := s.Blocks
	return Kept{LastBlock: b.last, Blocks: b.byID, Pools: s.Pools.known, Budget: b.budget, Used: b.used, Paid: b.paid}
}

// Restore fills a new supply from a snapshot.
func (s *Supply) Restore(kept Kept) {
	s.Blocks.last, s.Blocks.budget = kept.LastBlock, kept.Budget
	maps.Copy(s.Blocks.byID, kept.Blocks)
	maps.Copy(s.Blocks.used, kept.Used)
	maps.Copy(s.Blocks.paid, kept.Paid)
	maps.Copy(s.Pools.known, kept.Pools)
}

// Migrate drops what only format 1 kept.
func (s *Supply) Migrate() {
	for _, p := range s.Pools.known {
		p.SetupFailure = ""
	}
}

// SetSite says where blocks come from, and how their tags begin. A paused pool is tried again, and a pool whose recipe
// has changed starts afresh. Blocks that no worker has joined are released if the new site would not request them.
// The site is nil if the cluster has none.
func (s *Supply) SetSite(described *site.Site, tagPrefix string) {
	s.tagPrefix = tagPrefix
	s.Pools.hasSite = described != nil
	described = cmp.Or(described, &site.Site{})
	if described.BudgetNodeHours != s.Blocks.budget {
		s.cluster.Record(Change{Budget: new(described.BudgetNodeHours)})
	}
	s.Pools.replace(described.Pools)

	live := s.Blocks.live()
	count := map[string]int{}
	for _, b := range live {
		if b.Joined != 0 && b.State != Releasing {
			count[b.Pool.Name]++
		}
	}
	for _, b := range live {
		if b.Joined != 0 || b.State == Releasing {
			continue
		}
		if !s.Blocks.follows(b) {
			count[b.Pool.Name]++
		}
		if !s.Pools.current(b) || count[b.Pool.Name] > s.Pools.named(b.Pool.Name).MaxBlocks {
			s.Blocks.release(b, poolChanged)
		}
	}
}

// Resume lets a pool request blocks again, and forgets what its last blocks showed. An empty name means every pool.
func (s *Supply) Resume(name string) error {
	if err := s.Pools.Check(name); err != nil {
		return err
	}
	for _, b := range s.Blocks.live() {
		if b.stalled() && (name == "" || name == b.Pool.Name) {
			s.Blocks.release(b, "it was stalled, and `sortie resume` replaced it")
		}
	}
	s.Pools.reset(name)
	return nil
}

package supply

import (
	"time"

	"github.com/sortie-hpc/sortie/internal/core/conditions"
	"github.com/sortie-hpc/sortie/internal/core/sorted"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/task"
)

// BlockID numbers a cluster's blocks from 1.
type BlockID uint32

// BlockState is how far a block has come. The values are part of the journal's format and of the JSON.
type BlockState string

// The states of a block.
const (
	Requested BlockState = "requested" // the scheduler may or may not have the block
	Queued    BlockState = "queued"
	Running   BlockState = "running"
	Releasing BlockState = "releasing"
	Ended     BlockState = "ended"
	Failed    BlockState = "failed" // the block ended before any worker joined
)

// Over reports whether the scheduler is done with the block.
func (b BlockState) Over() bool { return b == Ended || b == Failed }

// These reasons for a release are given in several places. The text of workersGone must never change, because it is
// read back from the journal to tell a block that its workers have left from one that sortie released.
const (
	workersGone = "its workers have gone"
	poolChanged = "its pool was changed"
	budgetSpent = "budget_node_hours is spent"
)

const (
	// keptBlocks is how many blocks stay listed after they have been cleared.
	keptBlocks = 200
	// joinPeriod is how long after a block's first worker its other workers are still expected.
	joinPeriod = 2 * time.Minute
	// successorLead is the longest time before a block's end at which its successor is queued.
	successorLead = 10 * time.Minute
)

// Block is what the journal keeps of a block.
type Block struct {
	ID    BlockID    `cbor:"ID"`
	Tag   string     `cbor:"Tag"`
	Pool  *site.Pool `cbor:"Pool"`  // the recipe that the block was made from, whatever the site file says now
	Host  string     `cbor:"Host"`  // set in an ssh pool
	After BlockID    `cbor:"After"` // the block that must end before this one starts
	Epoch uint32     `cbor:"Epoch"` // the epoch in which the block was requested

	State       BlockState `cbor:"State"`
	SchedulerID string     `cbor:"SchedulerID"`
	Reason      string     `cbor:"Reason"`
	// Faulty says that the block is being released because it can never start.
	Faulty bool `cbor:"Faulty"`
	// Stuck says that the block is being released because no worker joined in time.
	Stuck bool `cbor:"Stuck,omitempty"`
	// Cleared says that the provider has removed all that was made for the block.
	Cleared bool `cbor:"Cleared"`

	Requested task.Instant `cbor:"Requested"`
	Started   task.Instant `cbor:"Started"`
	Joined    task.Instant `cbor:"Joined"`
	Ended     task.Instant `cbor:"Ended"`
	Paid      float64      `cbor:"Paid"` // node-seconds, set once the block is over
}

// block adds to a Block what follows from the records of its tasks, and what a restart may forget.
type block struct {
	Block
	Worked bool `cbor:"Worked"` // the block has had a task
	// OutOfSteps says that Slurm has refused a job step in the block, and Stepped that Slurm has allowed one.
	OutOfSteps bool `cbor:"OutOfSteps,omitempty"`
	Stepped    bool `cbor:"Stepped,omitempty"`

	mark          uint64    // the count of records up to the one that requested the block
	recipe        recipeSum // the sum of Pool, worked out on first use
	schedulerSays string    // the scheduler's latest reason, which changes too often to be journaled
	obstacle      string    // why the block could not hold the waiting tasks, if it was released unused

	lastQueued     task.Instant // when the block was last seen not to have started
	lastBusy       task.Instant
	lastHadWorkers task.Instant
	unneededSince  task.Instant // since when no plan has had a use for the block
	stall          stall
}

// stall is the time between the first and the last of consecutive reports that found a block stalled.
//
// A queued block is stalled when its scheduler gives a reason that waiting in line does not cure, such as a
// partition's limit. Many such reasons pass, and a queued block costs nothing, so the block stays queued.
type stall struct{ first, last task.Instant }

func (b *block) stalled() bool { return b.State == Queued && b.stall.first != 0 }

func (b *block) starting() bool { return b.State == Running && b.Joined == 0 }

// staying reports whether the block is neither over nor being released.
func (b *block) staying() bool { return b.State != Releasing && !b.State.Over() }

// needsSuccessor reports whether the block is so near its walltime that the next block should be queued.
func (b *block) needsSuccessor(now task.Instant) bool {
	return b.Pool.Queued() && b.SchedulerID != "" && b.Joined != 0 && b.State == Running &&
		b.Pool.Walltime-now.Since(b.Started) < min(b.Pool.Walltime/3, successorLead)
}

// Blocks holds a cluster's blocks, and the accounts of what they have cost.
type Blocks struct {
	server  *conditions.Server
	cluster Cluster

	byID       map[BlockID]*block
	last       BlockID
	budget     float64            // in node-hours; 0 is no limit
	used, paid map[string]float64 // in node-seconds, by pool
}

func (t *Blocks) apply(r *Block) {
	if t.byID[r.ID] == nil {
		t.byID[r.ID] = &block{mark: t.server.Recorded}
		t.last = r.ID
	}
	b := t.byID[r.ID]
	if r.State.Over() && !b.State.Over() {
		t.paid[r.Pool.Name] += r.Paid
	}
	b.Block = *r
	if r.Cleared {
		cleared := sorted.Where(t.byID, func(b *block) bool { return b.Cleared })
		for _, old := range cleared[:max(len(cleared)-keptBlocks, 0)] {
			delete(t.byID, old.ID)
		}
	}
}

// update records a new version of a block, if the version differs from the one that is kept.
func (t *Blocks) update(changed Block) {
	if changed != t.byID[changed.ID].Block {
		t.cluster.Record(Change{Block: &changed})
	}
}

// Get returns a block for reading, or nil if there is none with that id.
func (t *Blocks) Get(id BlockID) *Block {
	if b := t.byID[id]; b != nil {
		return &b.Block
	}
	return nil
}

// Tagged returns the id of the block with a tag, or 0.
func (t *Blocks) Tagged(tag string) BlockID {
	for _, b := range t.byID {
		if b.Tag == tag {
			return b.ID
		}
	}
	return 0
}

func (t *Blocks) live() []*block {
	return sorted.Where(t.byID, func(b *block) bool { return !b.State.Over() })
}

// ifLive returns nil for a block that is unknown or over.
func (t *Blocks) ifLive(id BlockID) *block {
	if b := t.byID[id]; b != nil && !b.State.Over() {
		return b
	}
	return nil
}

// pending reports whether some of a block's workers are still to come.
func (t *Blocks) pending(b *block) bool {
	workers := t.cluster.Workers(b.ID)
	filling := workers > 0 && workers < b.Pool.Nodes && t.server.Since(b.Joined) < joinPeriod
	return b.staying() && (b.Joined == 0 || filling)
}

// follows reports whether a block waits for the end of another block.
func (t *Blocks) follows(b *block) bool { return t.ifLive(b.After) != nil }

// count says how many blocks of a pool count against max_blocks. A block and its successor never run together, so
// they count as one.
func (t *Blocks) count(pool string) (count int) {
	for _, b := range t.byID {
		if b.Pool.Name == pool && !b.State.Over() && !t.follows(b) {
			count++
		}
	}
	return count
}

// aboveMinimum reports whether a pool could release a block and still have its min_blocks.
func (t *Blocks) aboveMinimum(p *site.Pool) bool {
	staying := func(b *block) bool { return b.Pool.Name == p.Name && b.staying() }
	return p.MinBlocks == 0 || len(sorted.Where(t.byID, staying)) > p.MinBlocks
}

// release gives a block back. Only the server releases blocks, so a release never races with the start of a task.
func (t *Blocks) release(b *block, reason string) {
	if b.staying() {
		changed := b.Block
		changed.State, changed.Reason = Releasing, reason
		t.update(changed)
		t.cluster.Dismiss(b.ID)
	}
}

// ReleaseAll gives every block back.
func (t *Blocks) ReleaseAll(reason string) {
	for _, b := range t.live() {
		t.release(b, reason)
	}
}

// SkipIDs passes over the ids that a damaged journal may have given out: those up to the last, and so many more.
func (t *Blocks) SkipIDs(last BlockID, more int) { t.last = max(t.last, last) + BlockID(more) }

// NoteTask notes that a task has started on a block. It is called while a record is applied, as are the next two.
func (t *Blocks) NoteTask(id BlockID) {
	if b := t.byID[id]; b != nil {
		b.Worked = true
	}
}

// NoteUse counts toward a block's pool the node-seconds that tasks have just finished using.
func (t *Blocks) NoteUse(id BlockID, nodeSeconds float64) {
	if b := t.byID[id]; b != nil {
		b.lastBusy = t.server.Now
		t.used[b.Pool.Name] += nodeSeconds
	}
}

// NoteJobStep notes whether Slurm refused a job step to a task on a block.
func (t *Blocks) NoteJobStep(id BlockID, refused bool) {
	if b := t.byID[id]; b != nil {
		b.OutOfSteps = b.OutOfSteps || refused
		b.Stepped = b.Stepped || !refused
	}
}

// Package provider is how sortie talks to the systems that hand out nodes. Start with [Kind], which holds all
// that sortie knows about one such system. Each Kind has a folder below this one, and a line in the package registry.
// The rest of this package helps to write a Kind: running commands, writing batch scripts, matching job lists.
//
// A [Provider] keeps no state that matters. All that it needs is in the [Block], which the journal keeps,
// so a later server can adopt the blocks that an earlier server submitted.
package provider

import (
	"context"
	"time"

	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

// Provider submits, watches and cancels blocks. A Submit, a Query and a Cancel may run at the same time.
// The caller gives each call a deadline.
type Provider interface {
	// Script returns what Submit would send, for people to read. It holds no secret, and calls no scheduler.
	Script(block *Block) (string, error)
	// Submit asks for a block, and returns the scheduler's id for it. After any error other than a
	// [Refusal], the block may exist anyway, and the caller looks for the block by its tag.
	Submit(ctx context.Context, block *Block, access *wire.Access) (id string, err error)
	// Query returns the status of blocks, in as few calls as the scheduler allows. A block that has no
	// SchedulerID is looked up by its tag. Leaving a block out of the answer means that the scheduler does
	// not know it; if Query cannot be sure of that, it fails instead. The answer may also hold other live
	// blocks whose tags start with prefix, which the caller then cancels.
	Query(ctx context.Context, prefix string, blocks []*Block) ([]Status, error)
	// Cancel ends blocks, and removes what was made for them. A block that has already gone is no error.
	// Cancel is also called once, after Log, for each block that has ended by itself.
	Cancel(ctx context.Context, blocks []*Block) error
	// Log returns the last lines that a block printed, or "".
	Log(ctx context.Context, block *Block) string
}

// Block is one Slurm job, PBS job, pod, ssh host or local process.
type Block struct {
	// Tag is unique among the blocks of all clusters, as in sortie-1a2b3c4d-17. It is a valid DNS label.
	Tag         string
	Pool        *site.Pool
	SchedulerID string // empty until it is known
	Host        string // one of the pool's Hosts, if it has any
	Dir         string // the cluster's directory
	// After is the SchedulerID of a block that must end before this one starts.
	After   string
	Exclude []string // hosts that the block must not get
}

// Phase is where a block stands with its scheduler.
type Phase string

// The phases. A block that is shutting down counts as Ended as soon as it can no longer run a worker.
const (
	Queued  Phase = "queued"
	Running Phase = "running"
	Ended   Phase = "ended"
)

// Status is what a scheduler says about one block.
type Status struct {
	Tag         string
	SchedulerID string
	Phase       Phase
	// Reason says why the block waits or how it ended, in the scheduler's words.
	Reason string
	// Stalled says that the block is held up by something other than its place in the queue, such as a limit,
	// a hold, or an image that cannot be pulled. The cause may pass, so the block is kept.
	Stalled bool
	// Hopeless says that the block will never start. It is canceled, and counts as a failure of its pool.
	Hopeless bool
	// Ran is how long the block has run. It is 0 if the block has not run, or the scheduler does not say.
	Ran time.Duration
	// NeverRan says that the block has ended, and that the scheduler says it never started.
	NeverRan bool
}

// Refusal is the error of a submission that certainly made no block.
type Refusal struct {
	Words string // the reason, as the scheduler gave it
	// Passing says that the same request may succeed later, as with a limit on queued jobs.
	Passing bool
	// Unwritten is set if the scheduler was never asked, because the block's files could not be written.
	Unwritten error
}

func (r *Refusal) Error() string { return r.Words }

// Package provider is the narrow door to the systems that hand out nodes. Each folder below it is
// one [Provider]. A provider keeps no state that matters: all that it needs is in the [Block],
// which the journal keeps, so a later server can adopt what an earlier one submitted.
package provider

import (
	"context"
	"time"

	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

// Provider submits, watches and cancels blocks. Submit and Cancel may run beside a Query.
// The caller gives each call a deadline.
type Provider interface {
	// Script is what Submit would send, for people to read. It holds no secret and calls nothing.
	Script(block *Block) (string, error)
	// Submit asks for a block, and returns the scheduler's id for it. After any error but a
	// [Refusal] the block may exist all the same, and the caller looks for it by its tag.
	Submit(ctx context.Context, block *Block, access *wire.Access) (id string, err error)
	// Query says how blocks stand, in as few calls as the system allows. A block that has no
	// SchedulerID is looked up by its tag. One that is left out of the answer is unknown to the
	// system; when that cannot be told, Query fails instead. The answer may also hold other live
	// blocks whose tags start with prefix, which the caller then cancels.
	Query(ctx context.Context, prefix string, blocks []*Block) ([]Status, error)
	// Cancel ends blocks, and removes what was made for them. One that has gone is no error.
	// It is also called once for each block that has ended by itself, after Log.
	Cancel(ctx context.Context, blocks []*Block) error
	// Log returns the last lines that a block printed, or "".
	Log(ctx context.Context, block *Block) string
}

// Block is one Slurm job, PBS job, pod, ssh host or local process.
type Block struct {
	// Tag is unique among all clusters' blocks, as in sortie-1a2b3c4d-17. It is a DNS label.
	Tag         string
	Pool        *site.Pool
	SchedulerID string // empty until it is known
	Host        string // for an ssh pool
	Dir         string // the cluster's
	// After is the SchedulerID of a block that must end before this one starts.
	After   string
	Exclude []string // hosts
}

// Phase is where a block stands with its scheduler.
type Phase string

// The phases. A block that is winding up has Ended, once it can run no worker any more.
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
	// Reason is why it waits or how it ended, in the scheduler's words.
	Reason string
	// Stalled says that it is queued for a reason that waiting in line does not cure, but that may
	// pass: a limit that it is over, a hold, or an image that cannot be pulled. It is kept.
	Stalled bool
	// Hopeless says that this block will not start. It is canceled, and counts as a failure of its pool.
	Hopeless bool
	// Ran is how long it has run, or 0 if it has not or the scheduler does not say.
	Ran time.Duration
	// NeverRan says that it has ended, and by the scheduler's word had not started.
	NeverRan bool
}

// Refusal is a submission that is sure to have made no block.
type Refusal struct {
	Words string // the scheduler's
	// Passing says that the same request may succeed later, as with a limit on queued jobs.
	Passing bool
	// Unwritten is the failure to write the block's files, if the scheduler was never asked for that reason.
	Unwritten error
}

func (r *Refusal) Error() string { return r.Words }

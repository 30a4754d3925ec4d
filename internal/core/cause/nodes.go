package cause

import (
	"time"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/task"
)

// What is wrong with a worker.
type (
	// Exclusion is why a worker gets no tasks: it failed consecutive tasks of a job, and other workers did not.
	Exclusion struct {
		Job        task.JobID
		Failures   int
		LastReason string
	}
	// WorkerExcluded is the notice of an Exclusion.
	WorkerExcluded struct {
		Worker Worker
		Why    Exclusion
	}
	// ClosedWorker is a worker that would suit a task but takes none. Count says how many workers take none.
	ClosedWorker struct {
		Worker          Worker
		Absent, Leaving bool
		Excluded        *Exclusion
		Count           int
	}
	// Ulimit is a limit of the operating system that lets a worker run fewer Tasks than it has Cores.
	Ulimit struct {
		Host, Limit  string
		Tasks, Cores int
	}
	// Unkillable is the processes of one attempt that did not end at SIGKILL.
	Unkillable struct {
		Host      string
		Processes []protocol.Unkillable
	}
	// MoreUnkillable stands for the tasks with such processes that are too many to name.
	MoreUnkillable struct{ Tasks int }
)

// How a block stands.
type (
	// BlockStatus is what is known of a block that has no connected worker.
	BlockStatus struct {
		SchedulerSays string
		// WithoutWorker is how long the block has run, if no worker has joined it yet.
		WithoutWorker time.Duration
	}
	// PendingBlock is a block whose workers are still to come. After is the block whose end it waits for, or 0.
	PendingBlock struct {
		ID, After                 uint32
		Pool                      *site.Pool
		SchedulerID               string
		Status                    BlockStatus
		Queued, Starting, Stalled bool
		StallTimeout              time.Duration
		Embedded                  bool
	}
	// IdleBlock is a block that is paid for and has no task. Kept says that its pool's min_blocks keeps it.
	// Work is why the block gets no task, and is nil if no task waits.
	IdleBlock struct {
		IdleTime time.Duration
		Kept     bool
		Work     Cause
	}
	// JobWaits is why a job's tasks do not take an idle block.
	JobWaits struct {
		Job Job
		Why Cause
	}
)

// Why a pool gives no block now. Embedded says that the server ends with its run, so nothing can be reloaded.
type (
	// AboutToRequest says that nothing holds the pool back.
	AboutToRequest struct{ Pool string }
	// PoolRetrying says that the pool waits a moment after a failed request.
	PoolRetrying struct {
		Pool, Reason string
		Embedded     bool
	}
	// PoolPaused says that the pool has stopped after several failed blocks.
	PoolPaused struct {
		Pool, Reason string
		Embedded     bool
	}
	// BlockLimit says that the pool has as many blocks as its max_blocks allows.
	BlockLimit struct {
		Pool   string
		Blocks int
	}
	// OverBudget says that a block costs more node-hours than the budget could ever have left.
	OverBudget struct {
		Pool        string
		Price, Left float64
	}
	// BudgetHeld says that live blocks hold the rest of the budget.
	BudgetHeld struct{ Pool string }
	// HostsDown says that an ssh pool cannot hold a task without the hosts that keep failing.
	HostsDown struct{ Pool, Reason string }
	// HostsMissing says that an ssh pool's only unused hosts are those that have failed.
	HostsMissing struct {
		Pool  string
		Hosts []string
	}
)

// Notices about pools.
type (
	// HostsExcluded lists the hosts that new Slurm blocks leave out.
	HostsExcluded struct{ Hosts []string }
	// PausedNotice is a pool that is paused.
	PausedNotice struct{ Pool, Reason string }
	// PoolStalled is a pool that requests no more blocks while its newest block is stalled.
	PoolStalled struct{ Block PendingBlock }
	// HostFailing is a host of an ssh pool on which the last block failed.
	HostFailing struct{ Pool, Host, Reason string }
)

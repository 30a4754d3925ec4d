package explain

import (
	"cmp"
	"fmt"
	"math/bits"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/cause"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// lateStart is how long a block may run with no worker before that is remarked on.
const lateStart = 2 * time.Minute

// describeWorker words what is wrong with a worker.
func describeWorker(c cause.Cause) (reason, advice string) {
	switch c := c.(type) {
	case cause.Exclusion:
		return fmt.Sprintf("it failed %d tasks of job %d in a row, and other workers did not%s",
			c.Failures, c.Job, when(c.LastReason != "", "; the last failure: "+c.LastReason)), ""
	case cause.WorkerExcluded:
		return fmt.Sprintf("%s is excluded, because %s", c.Worker, reasonFor(c.Why)), ""
	case cause.Ulimit:
		return fmt.Sprintf("`%s` on %s has room for only %s at once", c.Limit, c.Host, tasks(c.Tasks)),
			fmt.Sprintf("to use all %d cores, start sortie where that limit is higher", c.Cores)
	case cause.Unkillable:
		first := c.Processes[0]
		return fmt.Sprintf("%s, and keeps %s of job %d until it ends", protocol.DescribeUnkillable(c.Processes, c.Host),
			task.Plural(len(first.Share.Cores), "core"), first.Task.Job), "look for a hung mount there"
	case cause.MoreUnkillable:
		return task.Plural(c.Tasks, "more task") + " left processes that cannot be killed",
			"the logs of their workers name the processes"
	}
	return "", ""
}

func closedWorker(c *cause.ClosedWorker) string {
	if c == nil {
		return ""
	}
	state := cmp.Or(when(c.Absent, "absent"), when(c.Leaving, "leaving"))
	if state == "" && c.Excluded != nil {
		state = "excluded, because " + reasonFor(*c.Excluded)
	}
	others := when(c.Count > 1, fmt.Sprintf(" (%d workers take no tasks)", c.Count))
	return fmt.Sprintf("%s is %s%s", c.Worker, cmp.Or(state, "joining"), others)
}

// describePool words how a block stands, and why a pool gives no block.
func describePool(c cause.Cause) (reason, advice string) {
	switch c := c.(type) {
	case cause.BlockStatus:
		if c.SchedulerSays != "" || c.WithoutWorker < lateStart {
			return c.SchedulerSays, ""
		}
		// The figure only ever doubles, because `sortie run` prints a line each time that the reason changes.
		over := lateStart << (bits.Len64(uint64(c.WithoutWorker/lateStart)) - 1)
		return fmt.Sprintf("it has run for over %dm with no worker; "+
			"if the pool's setup hangs, `sortie doctor --site FILE` shows where", over/time.Minute), ""
	case cause.PendingBlock:
		return pendingBlock(c), pendingBlockAdvice(c)
	case cause.IdleBlock:
		fate := either(c.Kept, "is kept for its pool's min_blocks",
			fmt.Sprintf("is released after %s without a task", c.IdleTime))
		return clauses("it is idle, and "+fate, cmp.Or(reasonFor(c.Work), "no task waits")), ""
	case cause.JobWaits:
		return fmt.Sprintf("%s %s", c.Job, task.WithReason("waits", reasonFor(c.Why))), ""

	case cause.AboutToRequest:
		return "pool " + c.Pool + " is about to ask for a block", "wait; `sortie blocks` lists the blocks"
	case cause.PoolRetrying:
		// An embedded run's directory is not the default one, so a bare command would not find it.
		return fmt.Sprintf("pool %s will try again for a block; its last try failed: %s", c.Pool, c.Reason),
			"if the site file is at fault, " + either(c.Embedded, "stop this run, fix the file, and run it again",
				"fix it and run `sortie reload`; `sortie resume` tries at once, "+
					"and `sortie blocks` lists the earlier tries")
	case cause.PoolPaused:
		until := when(!c.Embedded, " until `sortie reload` or `sortie resume`")
		return fmt.Sprintf("pool %s is paused%s, as a block failed: %s", c.Pool, until, c.Reason),
			"fix the cause, and " + either(c.Embedded, "run it again",
				"then run `sortie reload` if you changed the site file, or else `sortie resume`")
	case cause.BlockLimit:
		return fmt.Sprintf("pool %s is at its limit of %s", c.Pool, task.Plural(c.Blocks, "block")),
			"for more nodes at once, raise max_blocks or add hosts in the site file, and run `sortie reload`"
	case cause.OverBudget:
		return fmt.Sprintf("a block of pool %s takes %.3g node-hours, and budget_node_hours has %.3g left",
				c.Pool, c.Price, c.Left),
			"raise budget_node_hours or shorten the walltime in the site file, and run `sortie reload`"
	case cause.BudgetHeld:
		return "live blocks hold what is left of budget_node_hours, so pool " + c.Pool + " cannot ask for another",
			"wait for a block to end, which gives back its unused hours, or raise the budget and run `sortie reload`"
	case cause.HostsDown:
		return fmt.Sprintf("the hosts of pool %s that could run it are down: %s", c.Pool, c.Reason),
			"the hosts are tried again from time to time, or at once with `sortie resume`"
	case cause.HostsMissing:
		return fmt.Sprintf("pool %s cannot use %s for now, and has no other host", c.Pool, strings.Join(c.Hosts, ", ")),
			"a host is tried again from time to time; `sortie blocks` shows what ssh answers"

	case cause.HostsExcluded:
		return fmt.Sprintf("new Slurm blocks leave out %s, because workers there kept failing tasks",
			strings.Join(c.Hosts, ", ")), "`sortie resume` allows those hosts again"
	case cause.PausedNotice:
		return fmt.Sprintf("pool %s is paused, as a block failed: %s", c.Pool, c.Reason), ""
	case cause.PoolStalled:
		return pendingBlock(c.Block), "the pool asks for no more blocks until that passes, or until `sortie resume`"
	case cause.HostFailing:
		return fmt.Sprintf("pool %s cannot use %s, and tries it again while there is work: %s",
			c.Pool, c.Host, c.Reason), ""
	}
	return "", ""
}

func pendingBlock(b cause.PendingBlock) string {
	state := cmp.Or(when(b.Queued, "queued"), when(b.Starting, "starting"), "requested")
	known := either(b.Pool.Queued(), " as "+b.Pool.Traits().JobNoun+" "+b.SchedulerID,
		fmt.Sprintf(" (the %s provider's id for it is %s)", b.Pool.Provider, b.SchedulerID))
	status := reasonFor(b.Status)
	return fmt.Sprintf("block %d of pool %s is %s", b.ID, b.Pool.Name, state) +
		when(b.SchedulerID != "", known) + when(status != "", ": "+status)
}

func pendingBlockAdvice(b cause.PendingBlock) string {
	switch {
	case b.Stalled:
		return "that may pass, so the block stays queued; " + either(b.Embedded,
			"a run with no other way to get nodes gives up after "+task.FormatDuration(b.StallTimeout),
			"if the site file is at fault, correct it and run `sortie reload`; "+
				"`sortie resume` asks for a new block instead")
	case b.After != 0:
		return fmt.Sprintf("wait; the block takes over when block %d has ended", b.After)
	case b.Queued:
		return "wait for the scheduler; a block with fewer nodes or a shorter walltime often starts sooner"
	case b.Starting:
		return "wait for the pool's setup to finish; " +
			"if no worker joins, read the block's log in the cluster directory's blocks/"
	}
	return "`sortie blocks` shows what the scheduler answers"
}

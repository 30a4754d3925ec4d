package slurm

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/system/lazy"
)

var (
	heldStates    = []string{"REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT"}
	waitingStates = append(heldStates, "PENDING", "CONFIGURING", "REQUEUED", "EXPEDITING", "REQUEUE_FED")
	// A job that has ended in one of the unstartedStates, and shows no time, never ran.
	unstartedStates = []string{"CANCELLED", "BOOT_FAIL", "DEADLINE", "REVOKED"}
	endedStates     = append(unstartedStates,
		"COMPLETING", "STAGE_OUT", "COMPLETED", "FAILED", "TIMEOUT", "NODE_FAIL", "PREEMPTED", "OUT_OF_MEMORY")

	// stalling matches the reasons that do not go away by waiting in the queue. None is final: administrators change
	// limits, nodes come back, and a job in several partitions shows the reason of just one partition.
	// For some reasons, squeue prints a whole sentence.
	stalling = lazy.Regexp(`^(Partition(TimeLimit|NodeLimit|Config)|BadConstraints|` +
		`Invalid(Account|QOS)|(Account|QOS)NotAllowed|JobHeld|QOSMin|(QOS|Assoc)Max\w*Per(Job|Node)|MaxMemPerLimit)|` +
		`use.this.partition|^Reservation.*(was.deleted|is.invalid)`)
	// hopeless matches the reasons that will keep this job from ever starting, but need not stop a new job.
	hopeless = lazy.Regexp(`^DependencyNeverSatisfied|requeued.held`)
)

// Query implements [provider.Provider], with one squeue for each cluster that the blocks are on.
func (Provider) Query(ctx context.Context, prefix string, blocks []*provider.Block) ([]provider.Status, error) {
	var listed []provider.Status
	for _, cluster := range clustersOf(blocks) {
		reply, err := call(ctx, cluster,
			"squeue", "--me", "--all", "--noheader", "--states=all", "--format=%A|%T|%M|%S|%r|%j")
		if err := cmp.Or(err, reply.Err()); err != nil {
			return nil, err
		}
		// Some wrappers lose the exit code, and an empty list would end every block.
		if reply.Stdout == "" && strings.Contains(reply.Stderr, "slurm_load_jobs error") {
			return nil, fmt.Errorf("squeue: %s", reply.Words())
		}
		listed = append(listed, parseQueue(reply.Stdout, cluster)...)
	}
	answer, missing := provider.Match(listed, prefix, blocks, func(a, b string) bool {
		listed, known := parseID(a), parseID(b)
		return listed.number == known.number && (listed.cluster == known.cluster || known.cluster == "")
	})
	return append(answer, history(ctx, missing)...), nil
}

// clustersOf lists the clusters on which the blocks may be. The default cluster is "".
func clustersOf(blocks []*provider.Block) []string {
	var clusters []string
	for _, block := range blocks {
		names := parseID(block.SchedulerID).cluster
		if names == "" && block.Pool != nil {
			own := ownOptions(block.Pool)
			names = cmp.Or(own["clusters"], own["cluster"], block.Pool.Clusters)
		}
		// A block with no id may have gone where the user's variable says, or come from a server without that variable.
		if names == "" && block.SchedulerID == "" {
			names = os.Getenv("SBATCH_CLUSTERS") + ","
		}
		clusters = append(clusters, strings.Split(names, ",")...)
	}
	if len(clusters) == 0 {
		return []string{""}
	}
	slices.Sort(clusters)
	return slices.Compact(clusters)
}

func parseQueue(output, cluster string) (listed []provider.Status) {
	for line := range strings.Lines(output) {
		fields := strings.SplitN(strings.TrimSpace(line), "|", 6)
		if len(fields) < 6 || number(fields[0]) == 0 {
			continue // a banner
		}
		id, state, clock, start, reason := fields[0], fields[1], fields[2], number(fields[3]), fields[4]
		if reason == "None" {
			reason = ""
		}
		// An unknown state counts as running, because the block still exists.
		status := provider.Status{
			Tag: fields[5], SchedulerID: jobID{id, cluster}.String(), Phase: provider.Running, Ran: elapsed(clock),
		}
		switch {
		case slices.Contains(waitingStates, state):
			status.Phase, status.Reason = provider.Queued, cmp.Or(reason, state)
			status.Stalled = slices.Contains(heldStates, state) || stalling().MatchString(reason)
			status.Hopeless = hopeless().MatchString(reason)
			if status.Stalled || status.Hopeless {
				status.Reason += adviceFor(reason)
			} else if reason == "PartitionDown" || reason == "PartitionInactive" {
				status.Reason += " (no job starts there until the site opens it again)"
			} else if state == "PENDING" && start > 0 {
				status.Reason += ", expected to start " + time.Unix(start, 0).Format("Jan 2 15:04")
			}
		case slices.Contains(endedStates, state):
			status.Phase, status.Reason = provider.Ended, state
			if reason != "" && state != "CANCELLED" {
				status.Reason += " (" + reason + ")"
			}
			explainZeroTime(&status, state, clock)
		case state != "RUNNING":
			status.Reason = state
		}
		listed = append(listed, status)
	}
	return listed
}

// history asks Slurm's accounting how the blocks that are no longer listed ended. Many sites have no accounting,
// so this never fails.
func history(ctx context.Context, blocks []*provider.Block) (ended []provider.Status) {
	ctx, cancel := provider.Briefly(ctx)
	defer cancel()
	tags := map[jobID]string{}
	for _, block := range blocks {
		tags[parseID(block.SchedulerID)] = block.Tag
	}
	for cluster, numbers := range numbersByCluster(provider.IDs(blocks)) {
		reply, _ := call(ctx, cluster,
			"sacct", "-nPX", "--jobs="+strings.Join(numbers, ","), "--format=JobID,State,ExitCode,Elapsed")
		for line := range strings.Lines(reply.Stdout) {
			fields := strings.Split(strings.TrimSpace(line), "|")
			id := jobID{fields[0], cluster}
			if len(fields) != 4 || tags[id] == "" {
				continue
			}
			reason, exit, clock := fields[1], fields[2], fields[3]
			// The accounting lags, and may still list the job as running.
			if state, _, _ := strings.Cut(reason, " "); slices.Contains(endedStates, state) {
				status := provider.Status{
					Tag: tags[id], SchedulerID: id.String(), Phase: provider.Ended, Reason: reason, Ran: elapsed(clock),
				}
				if code, _, _ := strings.Cut(exit, ":"); code != "0" {
					status.Reason += " (exit code " + code + ")"
				}
				explainZeroTime(&status, state, clock)
				ended = append(ended, status)
			}
		}
	}
	return ended
}

// explainZeroTime handles an ended job that shows no time. Either it never started, or it lasted under a second.
func explainZeroTime(status *provider.Status, state, clock string) {
	zero := clock == "0:00" || clock == "00:00:00"
	status.NeverRan = zero && slices.Contains(unstartedStates, state)
	if zero && !status.NeverRan {
		status.Ran = time.Second
	}
}

// adviceFor says which keys to change when a job is stalled for a reason.
func adviceFor(reason string) string {
	for _, known := range []struct{ reason, advice string }{
		{"JobHeld", "someone or a directive has held it"},
		{"PartitionConfig", "the partition cannot give the pool's nodes, cpus, mem, gpus or walltime; " +
			"compare them with `scontrol show partition`"},
		{"BadConstraints", "no nodes match the pool's constraint, cpus, mem and gpus"},
		{"TimeLimit", "lower the pool's walltime, or change its partition"},
		{"NodeLimit", "unless nodes are only down, change the pool's nodes, or its partition"},
		{"use this partition", "change the pool's partition, or its qos or account"},
		{"MaxMem", "lower the pool's mem, or change its partition"},
		{"WallDuration", "lower the pool's walltime, or change its qos"},
		{"Account", "change the pool's account"},
		{"InvalidQOS", "change the pool's qos"},
		{"QOS", "change the pool's qos, or its nodes, cpus, mem or gpus"},
		{"Assoc", "change the pool's account, or its nodes, cpus, mem or gpus"},
	} {
		if strings.Contains(reason, known.reason) {
			return " (" + known.advice + ")"
		}
	}
	return ""
}

// elapsed reads [DAYS-][HOURS:]MINUTES:SECONDS.
func elapsed(text string) time.Duration {
	days, clock, found := strings.Cut(text, "-")
	if !found {
		days, clock = "", text
	}
	return time.Duration(number(days))*24*time.Hour + provider.Clock(clock)
}

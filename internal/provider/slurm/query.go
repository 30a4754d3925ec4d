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
	waitingStates   = strings.Fields("PENDING CONFIGURING REQUEUED EXPEDITING REQUEUE_FED REQUEUE_HOLD RESV_DEL_HOLD SPECIAL_EXIT")
	heldStates      = strings.Fields("REQUEUE_HOLD RESV_DEL_HOLD SPECIAL_EXIT")
	endedStates     = strings.Fields("COMPLETING STAGE_OUT COMPLETED FAILED CANCELLED TIMEOUT NODE_FAIL PREEMPTED OUT_OF_MEMORY BOOT_FAIL DEADLINE REVOKED")
	unstartedStates = strings.Fields("CANCELLED BOOT_FAIL DEADLINE REVOKED")

	// stalling matches the reasons that waiting in line does not cure. None is final: administrators change limits, nodes
	// come back, and a job of several partitions shows the reason of just one. For some, squeue prints a sentence.
	stalling = lazy.Regexp(`^(Partition(TimeLimit|NodeLimit|Config)|BadConstraints|` +
		`Invalid(Account|QOS)|(Account|QOS)NotAllowed|JobHeld|QOSMin|(QOS|Assoc)Max\w*Per(Job|Node)|MaxMemPerLimit)|` +
		`use.this.partition|^Reservation.*(was.deleted|is.invalid)`)
	// hopeless matches those that have befallen one job, which a new job need not meet.
	hopeless = lazy.Regexp(`^DependencyNeverSatisfied|requeued.held`)
)

// Query implements [provider.Provider], with one squeue for each cluster that the blocks are on.
func (Provider) Query(ctx context.Context, prefix string, blocks []*provider.Block) ([]provider.Status, error) {
	var listed []provider.Status
	for _, cluster := range clustersOf(blocks) {
		reply, err := call(ctx, cluster, "squeue", "--me", "--all", "--noheader", "--states=all", "--format=%A|%T|%M|%S|%r|%j")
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

// clustersOf lists where blocks can be. The default cluster is "".
func clustersOf(blocks []*provider.Block) []string {
	var clusters []string
	for _, block := range blocks {
		names := parseID(block.SchedulerID).cluster
		if names == "" && block.Pool != nil {
			own := ownOptions(block.Pool)
			names = cmp.Or(own["clusters"], own["cluster"], block.Pool.Clusters)
		}
		// A block with no id may have followed the user's variable, or have come from a server that had none.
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
		row := strings.SplitN(strings.TrimSpace(line), "|", 6)
		if len(row) < 6 || number(row[0]) == 0 {
			continue // a banner
		}
		state, start, reason := row[1], number(row[3]), row[4]
		if reason == "None" {
			reason = ""
		}
		// A state that is new to us counts as running, as the block is still there.
		status := provider.Status{Tag: row[5], SchedulerID: jobID{row[0], cluster}.String(), Phase: provider.Running, Ran: elapsed(row[2])}
		switch {
		case slices.Contains(waitingStates, state):
			status.Phase, status.Reason = provider.Queued, cmp.Or(reason, state)
			status.Stalled = slices.Contains(heldStates, state) || stalling().MatchString(reason)
			status.Hopeless = hopeless().MatchString(reason)
			if status.Stalled || status.Hopeless {
				status.Reason += cureFor(reason)
			} else if reason == "PartitionDown" || reason == "PartitionInactive" {
				status.Reason += " (no job starts there until the site opens it again)"
			} else if state == "PENDING" && start > 0 {
				status.Reason += ", expected to start " + time.Unix(start, 0).Format("Jan 2 15:04")
			}
		case slices.Contains(endedStates, state):
			if status.Phase, status.Reason = provider.Ended, state; reason != "" && state != "CANCELLED" {
				status.Reason += " (" + reason + ")"
			}
			settleInstant(&status, state, row[2])
		case state != "RUNNING":
			status.Reason = state
		}
		listed = append(listed, status)
	}
	return listed
}

// history asks the accounts how vanished blocks ended. Many sites keep none, so it never fails.
func history(ctx context.Context, blocks []*provider.Block) (ended []provider.Status) {
	ctx, cancel := provider.Briefly(ctx)
	defer cancel()
	tags, numbers := map[jobID]string{}, map[string][]string{}
	for _, block := range blocks {
		if id := parseID(block.SchedulerID); id.number != "" {
			tags[id], numbers[id.cluster] = block.Tag, append(numbers[id.cluster], id.number)
		}
	}
	for cluster, each := range numbers {
		reply, _ := call(ctx, cluster, "sacct", "-nPX", "--jobs="+strings.Join(each, ","), "--format=JobID,State,ExitCode,Elapsed")
		for line := range strings.Lines(reply.Stdout) {
			row := strings.Split(strings.TrimSpace(line), "|")
			id := jobID{row[0], cluster}
			if len(row) != 4 || tags[id] == "" {
				continue
			}
			// The accounts lag, and may still call the job running.
			if state, _, _ := strings.Cut(row[1], " "); slices.Contains(endedStates, state) {
				status := provider.Status{Tag: tags[id], SchedulerID: id.String(), Phase: provider.Ended, Reason: row[1], Ran: elapsed(row[3])}
				if code, _, _ := strings.Cut(row[2], ":"); code != "0" {
					status.Reason += " (exit code " + code + ")"
				}
				settleInstant(&status, state, row[3])
				ended = append(ended, status)
			}
		}
	}
	return ended
}

// settleInstant tells why a job that has ended shows no time: it left the queue unstarted, or lasted under a second.
func settleInstant(status *provider.Status, state, clock string) {
	if clock != "0:00" && clock != "00:00:00" {
		return
	}
	if status.NeverRan = slices.Contains(unstartedStates, state); !status.NeverRan {
		status.Ran = time.Second
	}
}

// cureFor names the keys behind a reason for which a job is stalled.
func cureFor(reason string) string {
	for _, cure := range [][2]string{
		{"JobHeld", "someone or a directive has held it"},
		{"PartitionConfig", "the partition cannot give the pool's nodes, cpus, mem, gpus or walltime; compare them with `scontrol show partition`"},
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
		if strings.Contains(reason, cure[0]) {
			return " (" + cure[1] + ")"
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

package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/cli/show"
	"github.com/sortie-hpc/sortie/internal/cli/term"
	"github.com/sortie-hpc/sortie/internal/client"
)

func workersCommand() *cobra.Command {
	return asListing(&cobra.Command{
		Use:   "workers",
		Short: "List the workers, with their reserved and actual use of cores, memory and GPUs",
		Long: `List the workers, with their reserved and actual use of cores, memory and GPUs.

The columns CORES, MEMORY and GPUS show how much the running tasks have reserved, out of what the
worker has. The column after each shows how much the tasks are using right now. If tasks use far less
than they reserve, ask for less, and more tasks will fit on each node.

The column NOTE says how many large values a worker holds, and which it is fetching.`,
		Example: "  sortie workers\n  sortie workers --json",
	}, connect, (*client.Client).SampledWorkers, func(all []api.Worker, _ bool) { show.Workers(term.Stdout, all) })
}

func blocksCommand() *cobra.Command {
	return asListing(&cobra.Command{
		Use:   "blocks",
		Short: "List the scheduler jobs (blocks) that sortie has asked for",
		Long: `List the blocks that sortie has asked for, and say why each one waits or how it ended.

A block is one Slurm job, PBS job, Kubernetes pod or ssh host on which sortie runs its workers. A
pool in the site file says what kind of block to ask for. The SCHEDULER ID is the id that squeue or
qstat shows.`,
		Example: "  sortie blocks\n  sortie blocks --json",
	}, inspect, (*client.Client).Blocks, func(all []api.Block, live bool) { show.Blocks(term.Stdout, all, live) })
}

func usageCommand() *cobra.Command {
	return asListing(&cobra.Command{
		Use:   "usage",
		Short: "Show how many node-hours each pool has been charged for, and has used",
		Long: `Show how many node-hours each pool has been charged for, how many of those the tasks used, and how
much of the budget is left.

To see where the unused node-hours went, run "sortie report".`,
		Example: "  sortie usage\n  sortie usage --dir campaign --json",
	}, inspect, (*client.Client).Usage, func(usage api.Usage, _ bool) { show.Usage(term.Stdout, usage) })
}

const siteChanged = "the site file has changed since the server read it; `sortie reload` reads it again"

// noteChangedSite is for commands that a user may expect to read the site file again, although they do not.
func noteChangedSite(ctx context.Context, c connection) {
	if status, _ := c.Status(ctx); status.SiteChanged {
		term.Notice("%s", siteChanged)
	}
}

func reloadCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "reload",
		Short: "Make the server read its site file again",
		Long: `Make the server read its site file again, after you have edited the file. Nothing is restarted.

New blocks use the new settings. Blocks that are already running keep taking tasks for as long as they
have any. Pools that were paused may ask for blocks again.`,
		Example: "  sortie check site.yaml && sortie reload",
		Args:    cobra.NoArgs,
		RunE: onCluster(connect, func(ctx context.Context, c connection, _ []string) error {
			err := c.Reload(ctx)
			if err == nil {
				term.Line("the site file has been read again, and no pool is paused")
			}
			return err
		}),
	}
}

func resumeCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "resume [POOL]",
		Short: "Let a paused pool, or every pool, ask for blocks again",
		Long: `Let a paused pool ask for blocks again. Without POOL, do so for every pool.

Sortie pauses a pool when its blocks keep failing. Run "sortie blocks" to see why they failed, and fix
that first. If the fix is in the site file, run "sortie reload" instead of this command.

To continue a job that was interrupted, you want "sortie run --resume".`,
		Example: "  sortie resume\n  sortie resume gpu",
		Args:    cobra.MaximumNArgs(1),
		RunE: onCluster(connect, func(ctx context.Context, c connection, args []string) error {
			if err := c.Resume(ctx, strings.Join(args, "")); err != nil {
				return err
			}
			which := "every pool"
			if len(args) > 0 {
				which = "pool " + args[0]
			}
			term.Line("%s may ask for blocks again", which)
			noteChangedSite(ctx, c)
			return nil
		}),
	}
}

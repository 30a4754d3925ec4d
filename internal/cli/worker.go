package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/sortie-hpc/sortie/internal/client/cluster"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/system/environ"
	"github.com/sortie-hpc/sortie/internal/system/inherit"
	"github.com/sortie-hpc/sortie/internal/system/logqueue"
	"github.com/sortie-hpc/sortie/internal/system/self"
	"github.com/sortie-hpc/sortie/internal/task/request"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
	"github.com/sortie-hpc/sortie/internal/worker"
	"github.com/sortie-hpc/sortie/internal/worker/node"
	"github.com/sortie-hpc/sortie/internal/worker/node/scratch"
)

func workerCommand() *cobra.Command {
	config := worker.Config{Patience: 10 * time.Minute, Size: node.Request{Labels: map[string]string{}}}
	var join string
	var until int64
	var walltime time.Duration
	command := &cobra.Command{
		Use:   "worker",
		Short: "Join this machine to a cluster, and run its tasks",
		Long: `Join this machine to a cluster, and run its tasks until the cluster goes down.

The worker takes its size from its Slurm allocation, its cgroup and its affinity mask. Ctrl-C ends its
tasks, which then run elsewhere. Where the cluster's directory is not shared, copy its access.json
to this machine, keep it secret, and name it with --join.`,
		Example: `  sortie worker --cpus 8 --label gpu=a100

  # Add every node of a batch job.
  srun --ntasks-per-node 1 --exclusive sortie worker

  # Add a machine that does not see the cluster's directory.
  sortie worker --join access.json`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) (err error) {
			if config.Scratch = scratch.Folder(self.Scratch()); config.Scratch == "" {
				return exitCode(self.Keep())
			}
			if config.Locate, err = locator(givenDir(command), join); err != nil {
				return err
			}
			access, err := config.Locate()
			if err != nil {
				return fmt.Errorf("there is no cluster to join: %w; start it with `sortie up`, or name its access file with --join", err)
			}
			if until > 0 {
				config.End = time.Unix(until, 0)
			} else if walltime > 0 {
				config.End = time.Now().Add(walltime)
			}
			config.Size.Place = max(config.Local-1, config.Size.Place)
			self.DropStdin()
			signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // it must outlive its log's reader, to end its tasks
			queue := logqueue.New(os.Stderr)
			defer queue.Close()
			log.SetOutput(queue)
			ctx, _ := untilSignal(command.Context())
			if err = worker.Run(ctx, config); errors.Is(err, worker.ErrRunGone) && access.Ephemeral && config.Local > 0 {
				_ = os.RemoveAll(access.Dir) // its owner was killed before it could
			}
			return err
		},
	}
	flags := command.Flags()
	addFlag(flags, &config.Size.CPUs, request.ParseCount, "cpus", "N", "cores to offer; may exceed the hardware")
	addFlag(flags, &config.Size.Mem, request.ParseBytes, "mem", "SIZE", "memory to offer, as in 8G")
	addFlag(flags, &config.Size.GPUs, optionalCount, "gpus", "N", "GPUs to offer; may exceed the hardware")
	flags.Var(parsed{"KEY=VALUE", func(text string) error {
		key, value, ok := strings.Cut(text, "=")
		if !ok || key == "" || strings.Contains(text, ",") {
			return errors.New("give one KEY=VALUE, with no comma")
		}
		config.Size.Labels[key] = value
		return nil
	}}, "label", "a label that tasks can ask for with --needs")
	flags.StringVar(&join, "join", "", "a copy of the cluster's access `FILE` (- is stdin)")
	addFlag(flags, &config.Patience, request.ParseDuration, "server-timeout", "TIME", "exit when idle with no server for this long (default 10m)")
	flags.IntVar(&config.Local, "local", 0, "its number among the server's local workers")
	flags.IntVar(&config.Size.Sharing, "sharing", 1, "how many local workers divide this machine")
	flags.IntVar(&config.Size.Place, "place", 0, "its place among those, from 0")
	flags.Int64Var(&until, "until", 0, "when its allocation ends, in Unix time")
	flags.DurationVar(&walltime, "walltime", 0, "how long its block lasts, where --until is not known")
	flags.StringVar(&config.Tag, "block", "", "the tag of its block")
	flags.BoolVar(&config.OwnEnv, "own-env", false, "start tasks from the worker's own environment, directory and Python")
	flags.Var(parsed{"JSON", func(text string) error { return json.Unmarshal([]byte(text), &config.Placing) }}, "placing", "how its pool starts tasks")
	for _, internal := range []string{"placing", "local", "sharing", "place", "until", "walltime", "block"} {
		_ = flags.MarkHidden(internal)
	}
	return command
}

func locator(dir, join string) (func() (*wire.Access, error), error) {
	switch join {
	case "":
		found, _, err := cluster.Locate(dir)
		return found.Access, err
	case "-":
		var access wire.Access
		if err := json.NewDecoder(os.Stdin).Decode(&access); err != nil {
			return nil, usagef("standard input is not an access file: %w", err)
		}
		return func() (*wire.Access, error) { return &access, nil }, nil
	default:
		return func() (*wire.Access, error) { return clusterdir.ReadAccess(join) }, nil
	}
}

func changedVariablesCommand() *cobra.Command {
	return &cobra.Command{
		Use:                "changed-variables [DIGEST [NAME...]]",
		Short:              "Print a digest of the environment; or the variables that differ from one, and some more",
		Hidden:             true,
		DisableFlagParsing: true,
		Run: func(_ *cobra.Command, args []string) {
			words := environ.Digest(append(os.Environ(), inherit.AsVariables()...))
			if len(args) > 0 {
				words = append(environ.Changed(strings.Fields(args[0]), words), args[1:]...)
			}
			fmt.Println(strings.Join(words, " "))
		},
	}
}

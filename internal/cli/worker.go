package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sortie-hpc/sortie/internal/cli/cmdflags"
	"github.com/sortie-hpc/sortie/internal/cli/exit"
	"github.com/sortie-hpc/sortie/internal/cli/term"
	"github.com/sortie-hpc/sortie/internal/client/cluster"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/system/environ"
	"github.com/sortie-hpc/sortie/internal/system/inherit"
	"github.com/sortie-hpc/sortie/internal/system/logqueue"
	"github.com/sortie-hpc/sortie/internal/system/self"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/request"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
	"github.com/sortie-hpc/sortie/internal/worker"
	"github.com/sortie-hpc/sortie/internal/worker/node"
	"github.com/sortie-hpc/sortie/internal/worker/node/scratch"
)

func workerCommand() *cobra.Command {
	config := worker.Config{ServerTimeout: 10 * time.Minute, Size: node.Request{Labels: map[string]string{}}}
	var join string
	var until int64
	var walltime time.Duration
	command := &cobra.Command{
		Use:   "worker",
		Short: "Add this machine to a cluster as a worker",
		Long: `Add this machine to a cluster as a worker, and run the cluster's tasks until the cluster goes down.

The worker offers the cores, memory and GPUs that its Slurm allocation, its cgroup and its CPU affinity
allow. Ctrl-C stops the worker, and its tasks then run again on another worker.

If this machine cannot see the cluster's directory, copy the file access.json from that directory, and
name the copy with --join. Keep the copy secret, as it gives full access to the cluster.`,
		Example: `  sortie worker --cpus 8 --label gpu=a100

  # Add every node of a batch job.
  srun --ntasks-per-node 1 --exclusive sortie worker

  # Add a machine that does not see the cluster's directory.
  sortie worker --join access.json`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) (err error) {
			config.Scratch = scratch.Folder(self.Scratch())
			if config.Scratch == "" {
				return exit.Code(self.Keep())
			}
			config.Locate, err = locator(givenDir(command), join)
			if err != nil {
				return err
			}
			config.Access, err = config.Locate()
			if err != nil {
				return fmt.Errorf("there is no cluster to join: %w; start it with `sortie up`, "+
					"or name its access file with --join", err)
			}
			if until > 0 {
				config.End = time.Unix(until, 0)
			} else if walltime > 0 {
				config.End = time.Now().Add(walltime)
			}
			config.Size.Place = max(config.Local-1, config.Size.Place)
			self.DropStdin()
			exit.SurviveBrokenPipe() // the worker must be able to end its tasks even if its log's reader has gone
			queue := logqueue.New(os.Stderr)
			defer queue.Close()
			log.SetOutput(queue)
			ctx, _ := exit.UntilSignal(command.Context())
			err = worker.Run(ctx, config)
			if errors.Is(err, worker.ErrRunGone) && config.Access.Ephemeral && config.Local > 0 {
				// The run that owned the directory was killed before it could remove it.
				_ = os.RemoveAll(config.Access.Dir)
			}
			return err
		},
	}
	flags := command.Flags()
	cmdflags.Add(flags, &config.Size.CPUs, request.ParseCount, "cpus", "N",
		"Offer this many cores. You may offer more than the machine has.")
	cmdflags.Add(flags, &config.Size.Mem, request.ParseBytes, "mem", "SIZE", "Offer this much memory, as in 8G.")
	cmdflags.Add(flags, &config.Size.GPUs, cmdflags.Between(0, task.MaxCount), "gpus", "N",
		"Offer this many GPUs. You may offer more than the machine has.")
	flags.Var(cmdflags.Func("KEY=VALUE", func(text string) error {
		key, value, ok := strings.Cut(text, "=")
		if !ok || key == "" || strings.Contains(text, ",") {
			return errors.New("give one KEY=VALUE, with no comma")
		}
		config.Size.Labels[key] = value
		return nil
	}), "label", "Give the worker a label, which tasks can ask for with --needs. Repeat the flag for each label.")
	addResourceFlag(flags, &config.Size.Resources, "Give this worker N of a counted resource, "+
		"which tasks can hold with --uses. Repeat the flag for each resource.")
	flags.StringVar(&join, "join", "",
		"Join the cluster that this copy of its access `FILE` describes. A dash reads the file from stdin.")
	cmdflags.Add(flags, &config.ServerTimeout, request.ParseDuration, "server-timeout", "TIME",
		"Exit after being idle with no server for this long (default 10m).")
	flags.IntVar(&config.Local, "local", 0, "its number among the server's local workers")
	flags.IntVar(&config.Size.Sharing, "sharing", 1, "how many local workers divide this machine")
	flags.IntVar(&config.Size.Place, "place", 0, "its place among those, from 0")
	flags.Int64Var(&until, "until", 0, "when its allocation ends, in Unix time")
	flags.DurationVar(&walltime, "walltime", 0, "how long its block lasts, where --until is not known")
	flags.StringVar(&config.Tag, "block", "", "the tag of its block")
	flags.BoolVar(&config.OwnEnv, "own-env", false,
		"Say that this machine shares no files with the submitter. Tasks then start with this worker's own "+
			"environment, directory and Python, and their files travel.")
	readPlacing := func(text string) error { return json.Unmarshal([]byte(text), &config.Placing) }
	flags.Var(cmdflags.Func("JSON", readPlacing), "placing", "how its pool starts tasks")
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
			return nil, exit.Usagef("standard input is not an access file: %w", err)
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
			fmt.Fprintln(term.Stdout, strings.Join(words, " "))
		},
	}
}

package cli

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sortie-hpc/sortie/internal/client/cluster"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/request"
)

// parsed is a flag that hands its text to a function.
type parsed struct {
	placeholder string
	set         func(string) error
}

func (p parsed) Set(text string) error { return p.set(text) }
func (p parsed) Type() string          { return p.placeholder }
func (parsed) String() string          { return "" }

func addFlag[T any](flags *pflag.FlagSet, into *T, parse func(string) (T, error), name, placeholder, usage string) {
	flags.Var(parsed{placeholder, func(text string) (err error) {
		*into, err = parse(text)
		return err
	}}, name, usage)
}

// optionalCount parses a number from 0, so that a given 0 differs from none.
func optionalCount(text string) (*int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 0 || n > task.MaxCount {
		return nil, fmt.Errorf("give a whole number from 0 to %d", task.MaxCount)
	}
	return &n, nil
}

func addTaskFlags(command *cobra.Command, options request.Options) {
	heading := ""
	for _, flag := range request.Flags {
		value := parsed{flag.Placeholder, func(text string) error {
			options[flag.Name] = append(options[flag.Name], text)
			return nil
		}}
		if flag.Bool {
			value.placeholder = "bool"
		}
		added := command.Flags().VarPF(value, flag.Name, flag.Short, flag.Usage)
		if flag.Bool {
			added.NoOptDefVal = "true"
		}
		heading = cmp.Or(flag.Heading, heading)
		setHeading(added, heading)
	}
}

// maxLocalWorkers keeps a slip of the finger from filling a login node with processes.
const maxLocalWorkers = 256

func addClusterFlags(command *cobra.Command, into *cluster.Flags) {
	flags := command.Flags()
	addFlag(flags, &into.LocalWorkers, func(text string) (*int, error) {
		n, err := optionalCount(text)
		if err != nil || *n > maxLocalWorkers {
			return nil, fmt.Errorf("give a whole number from 0 to %d", maxLocalWorkers)
		}
		return n, nil
	}, "local-workers", "N", "workers on this machine (default 1, or 0 with a site file)")
	addFlag(flags, &into.LocalCPUs, request.ParseCount, "local-cpus", "N", "cores of each local worker; may exceed the hardware")
	addFlag(flags, &into.LocalGPUs, optionalCount, "local-gpus", "N", "GPUs of each local worker; may exceed the hardware")
	addFlag(flags, &into.LocalMem, request.ParseBytes, "local-mem", "SIZE", "memory of each local worker")
	addFlag(flags, &into.Site, filepath.Abs, "site", "FILE", "get nodes from the pools of this site file (default $SORTIE_SITE)")
	addSetFlag(flags, &into.Set)
	flags.StringVar(&into.Interface, "interface", "", "the one network interface, by `NAME`, on which workers reach the server")
	for _, name := range []string{"local-workers", "local-cpus", "local-gpus", "local-mem", "site", "set", "interface"} {
		setHeading(flags.Lookup(name), "Where workers come from")
	}
}

func addChangeFlags(command *cobra.Command, into *task.Change) {
	flags := command.Flags()
	addFlag(flags, &into.CPUs, request.ParseCount, "cpus", "N", "cores for each task, or each rank of an MPI task")
	addFlag(flags, &into.Mem, request.ParseBytes, "mem", "SIZE", "memory for each task, or each rank")
	addFlag(flags, &into.GPUs, func(text string) (task.MilliGPUs, error) {
		gpus, err := request.ParseGPUs(text)
		into.NoGPUs = gpus == 0
		return gpus, err
	}, "gpus", "X", "GPUs for each task, or each rank")
	addFlag(flags, &into.Time, request.ParseDuration, "time", "TIME", "time limit of each attempt")
	flags.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(strings.TrimSuffix(name, "-per-rank"))
	})
}

func addSetFlag(flags *pflag.FlagSet, into *map[string]string) {
	flags.Var(parsed{"NAME=VALUE", func(text string) error {
		name, value, ok := strings.Cut(text, "=")
		if !ok || name == "" {
			return errors.New("give NAME=VALUE")
		}
		*into = maps.Collect(maps.All(*into))
		(*into)[name] = value
		return nil
	}}, "set", "fill in a name of the site file's template")
}

// Package request turns the task flags into a step and its batch. The command line, workflow
// files and Python's options() all use the one table [Flags], so a flag means the same in each.
// Start with [Build], then call [Preflight].
package request

import (
	"io"
	"strings"
)

// Flag describes one task flag.
type Flag struct {
	Heading     string // in the help, over this flag and those after it
	Name        string // with dashes between words, and none in front
	Short       string
	Usage       string
	Placeholder string // stands for the value in help
	Bool        bool   // takes no value
	Repeat      bool   // may be given more than once
	Pairs       bool   // its values are KEY=VALUE, so a file or a program may give them as a mapping
}

// Flags is every task flag, in the order of the help.
var Flags = []Flag{
	{Heading: "What to run", Name: "array", Placeholder: "RANGE", Usage: "a task per number, as in 1-100, 0-99:2 or 1,5,9: {index}"},
	{Name: "each-line", Placeholder: "FILE", Usage: "a task per line (- is stdin): {}, {.}, {/}, {/.}"},
	{Name: "each-row", Placeholder: "FILE", Usage: "a task per CSV row (- is stdin): {COLUMN}"},
	{Name: "all-rows", Bool: true, Usage: "make a task of every CSV row, even one that looks like units or totals"},
	{Name: "commands", Placeholder: "FILE", Usage: "a task per line of shell (- is stdin)"},
	{Name: "shell", Bool: true, Usage: "the command is shell text, and values are quoted into it"},
	{Name: "service", Bool: true, Usage: "a task that stays up: it listens on $SORTIE_PORT and is restarted, for 12h in all unless --time says otherwise"},
	{Name: "name", Placeholder: "NAME", Usage: "a name for the job"},

	{Heading: "What each task needs", Name: "cpus", Placeholder: "N", Usage: "cores for each task (default 1)"},
	{Name: "mem", Placeholder: "SIZE", Usage: "memory for each task, as in 4G"},
	{Name: "gpus", Placeholder: "X", Usage: "GPUs for each task: a whole number, or a share such as 0.25"},
	{Name: "exclusive", Bool: true, Usage: "give each task whole nodes"},
	{Name: "pool", Placeholder: "NAME", Usage: "run only on this pool of the site file"},
	{Name: "needs", Placeholder: "KEY=VALUE", Repeat: true, Pairs: true, Usage: "run only on workers with this label"},

	{Heading: "MPI", Name: "ranks", Short: "n", Placeholder: "N", Usage: "MPI ranks for each task"},
	{Name: "nodes", Placeholder: "N", Usage: "nodes to spread the ranks over; alone, one rank on each"},
	{Name: "ranks-per-node", Placeholder: "N", Usage: "ranks on each node"},
	{Name: "cpus-per-rank", Placeholder: "N", Usage: "cores for each rank (default 1)"},
	{Name: "mem-per-rank", Placeholder: "SIZE", Usage: "memory for each rank"},
	{Name: "gpus-per-rank", Placeholder: "X", Usage: "GPUs for each rank"},
	{Name: "mpi", Placeholder: "KIND", Usage: "how ranks start: auto (the default), pmi, openmpi, hydra, srun, pals, script or none"},
	{Name: "startup-time", Placeholder: "TIME", Usage: "fail an MPI task whose ranks take longer to all finish MPI's start-up (default 1m, and 1s for each node), or a service that takes longer to open its port (default 10m)"},

	{Heading: "Time limits", Name: "time", Placeholder: "TIME", Usage: "end an attempt that runs longer, as in 90s, 1h30m or 01:30:00"},
	{Name: "silence", Placeholder: "TIME", Usage: "end an attempt that has printed nothing for this long"},
	{Name: "min-time", Placeholder: "TIME", Usage: "start only on a block with this much time left"},
	{Name: "checkpoint", Placeholder: "SIGNAL@TIME", Usage: "send this signal that long before the block ends, as in USR1@5m; the task goes on in a later block"},

	{Heading: "Retries and order", Name: "retries", Placeholder: "N", Usage: "more attempts after a task's own failure (default 0; for a service, 5 in a row)"},
	{Name: "lost-retries", Placeholder: "N", Usage: "more attempts after a lost worker (default 3)"},
	{Name: "priority", Placeholder: "N", Usage: "higher starts sooner (default 0)"},
	{Name: "max-running", Placeholder: "N", Usage: "run at most this many tasks at once"},
	{Name: "creates", Placeholder: "PATH", Repeat: true, Usage: "a file or folder that the task makes: skip it if all are there and complete, and fail it if one is missing afterwards"},

	{Heading: "Environment and output", Name: "env", Placeholder: "NAME=VALUE", Repeat: true, Pairs: true, Usage: "set a variable"},
	{Name: "clean-env", Bool: true, Usage: "do not pass your environment on"},
	{Name: "cwd", Placeholder: "DIR", Usage: "start tasks in this directory (default: this one)"},
	{Name: "container", Placeholder: "IMAGE", Usage: "run tasks inside this image: a SIF file, a sandbox folder, or a name for Podman or Docker"},
	{Name: "stdout", Placeholder: "PATH", Usage: "write each task's output to this file"},
	{Name: "stderr", Placeholder: "PATH", Usage: "write each task's errors to this file"},
	{Name: "max-output", Placeholder: "SIZE", Usage: "keep only the head and tail of a longer log (default 100M); what run prints is never cut"},
}

// Options holds the values of the flags that were given, by [Flag.Name]. A Bool is "true" or "false".
type Options map[string][]string

// Context is where a request comes from.
type Context struct {
	Cwd   string
	Env   []string
	Stdin io.Reader
	// Elsewhere, if set, reports whether tasks may find programs and directories that this machine lacks.
	Elsewhere func() bool
	// Notify, if set, is told of what is likely a slip, but may be meant.
	Notify func(text string)
	// Spell writes a flag as this user types it. If it is nil, flags are written as --ranks-per-node.
	Spell func(flag string) string
}

// Underscored spells a flag as workflow files and Python do: ranks_per_node.
func Underscored(flag string) string { return strings.ReplaceAll(flag, "-", "_") }

func (c Context) spell(flag string) string {
	if c.Spell == nil {
		return "--" + flag
	}
	return c.Spell(flag)
}

// FlagError is a fault that one flag is to blame for. Its text names the flag already.
type FlagError struct {
	Flag string
	Err  error
}

func (e *FlagError) Error() string { return e.Err.Error() }

func (e *FlagError) Unwrap() error { return e.Err }

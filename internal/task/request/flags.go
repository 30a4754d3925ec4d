// Package request turns the task flags into a step and its batch. Start with [Build], and then call [Preflight]. The
// command line, workflow files, the HTTP API and Python's options() all use the table [Flags], so a flag means the same
// in each of them.
package request

import (
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/sortie-hpc/sortie/internal/task/items"
)

// Flag describes one task flag.
type Flag struct {
	Heading     string // the heading in the help, over this flag and the following ones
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
	{Heading: "What to run", Name: "array", Placeholder: "RANGE",
		Usage: "Run a job array: one task for each number in a range such as 1-100, 0-99:2 or 1,5,9. " +
			"In the command, {index} stands for the number."},
	{Name: "each-line", Placeholder: "FILE",
		Usage: "Run one task for each line of this file (a dash reads stdin). In the command, " +
			"{} stands for the line, " +
			"{.} for the line without its extension, {/} without its directory, {/.} without both, " +
			"and {//} for its directory."},
	{Name: "each-row", Placeholder: "FILE",
		Usage: "Run a parameter sweep: one task for each row of this CSV file (a dash reads stdin). " +
			"In the command, {COLUMN} stands for the row's value in that column, " +
			"and {COLUMN.}, {COLUMN/}, {COLUMN/.} and {COLUMN//} for the parts of a path."},
	{Name: "grid", Placeholder: "NAME=VALUES", Repeat: true,
		Usage: "Run a grid search: one task for each combination of values, as in --grid T=300,400 --grid seed=1-5. " +
			"In the command, {NAME} stands for the value. A grid multiplies an array, lines or rows, " +
			"and the last name varies fastest."},
	{Name: "all-rows", Bool: true,
		Usage: "Run every row of the CSV file, even a row that looks like units or totals."},
	{Name: "commands", Placeholder: "FILE",
		Usage: "Run each line of this file as a shell command, with one task for each line (a dash reads stdin)."},
	{Name: "shell", Bool: true,
		Usage: "Run the command with bash, so that it can use pipes and redirections. Values are quoted for you."},
	{Name: "service", Bool: true,
		Usage: "Run a server, such as a database, that listens on $SORTIE_PORT. It is restarted if it ends, " +
			"and stopped after 12h in all unless you give --time."},
	{Name: "name", Placeholder: "NAME",
		Usage: "Name the job. Other commands accept the name in place of the job's id."},

	{Heading: "What each task needs", Name: "cpus", Placeholder: "N",
		Usage: "Give each task this many cores (default 1)."},
	{Name: "mem", Placeholder: "SIZE",
		Usage: "Reserve this much memory for each task, as in 4G. A task that uses more is stopped. " +
			"With a range such as 1G..16G, it then runs again with twice as much, at no cost in retries."},
	{Name: "gpus", Placeholder: "X", Usage: "Give each task this many GPUs, or a share of one such as 0.25."},
	{Name: "exclusive", Bool: true, Usage: "Give each task whole nodes, which it shares with no other task."},
	{Name: "pool", Placeholder: "NAME", Usage: "Run only on this pool of the site file."},
	{Name: "needs", Placeholder: "KEY=VALUE", Repeat: true, Pairs: true,
		Usage: "Run only on workers that have this label. Repeat the flag for each label."},
	{Name: "uses", Placeholder: "NAME=N", Repeat: true, Pairs: true,
		Usage: "Hold N of a counted resource, such as a licence, while each task runs. " +
			"The cluster, a pool or a worker must declare the resource. Repeat the flag for each resource."},

	{Heading: "MPI", Name: "ranks", Short: "n", Placeholder: "N",
		Usage: "Run each task as an MPI program with this many ranks. Leave out mpirun, as sortie starts the ranks."},
	{Name: "nodes", Placeholder: "N",
		Usage: "Spread the ranks over this many nodes. If you give no number of ranks, each node gets one."},
	{Name: "ranks-per-node", Placeholder: "N", Usage: "Put this many ranks on each node."},
	{Name: "cpus-per-rank", Placeholder: "N", Usage: "Give each rank this many cores (default 1)."},
	{Name: "mem-per-rank", Placeholder: "SIZE", Usage: "Reserve this much memory for each rank. It may be a range."},
	{Name: "gpus-per-rank", Placeholder: "X", Usage: "Give each rank this many GPUs, or a share of one."},
	{Name: "mpi", Placeholder: "KIND",
		Usage: "Choose how the ranks are started: auto (the default), pmi, openmpi, hydra, srun, pals, " +
			"script or none."},
	{Name: "startup-time", Placeholder: "TIME",
		Usage: "Fail a task whose start-up takes longer than this. An MPI task has started when all its ranks are " +
			"through MPI_Init (default 1m, plus 1s for each node), and a service when its port is open (default 10m)."},

	{Heading: "Time limits", Name: "time", Placeholder: "TIME",
		Usage: "Set a timeout: stop an attempt that runs longer than this, as in 90s, 1h30m or 01:30:00. " +
			"With a range such as 10m..4h, the task then runs again with twice as long, at no cost in retries."},
	{Name: "silence", Placeholder: "TIME",
		Usage: "Stop an attempt that has printed nothing for this long, as it has probably hung."},
	{Name: "min-time", Placeholder: "TIME",
		Usage: "Start a task only in a block or allocation that has at least this much walltime left."},
	{Name: "checkpoint", Placeholder: "SIGNAL@TIME",
		Usage: "Send SIGNAL to a task TIME before its walltime ends, as in USR1@5m, so that the task can save a " +
			"checkpoint. The task then starts again in a later block."},

	{Heading: "Retries and order", Name: "retries", Placeholder: "N",
		Usage: "Retry a failed task up to this many times (default 0, or for a service, 5 failures in a row)."},
	{Name: "lost-retries", Placeholder: "N",
		Usage: "Retry a task up to this many times when its node or worker is lost (default 3)."},
	{Name: "priority", Placeholder: "N", Usage: "Tasks with a higher priority start first (default 0)."},
	{Name: "max-running", Placeholder: "N", Usage: "Run at most this many of the tasks at once."},
	{Name: "notify", Placeholder: "COMMAND",
		Usage: "Run this shell text once on the server's host when the job ends, for at most a minute. It gets " +
			"$SORTIE_JOB, $SORTIE_JOB_NAME and $SORTIE_JOB_STATE, and a summary on its stdin."},

	{Heading: "Inputs and results", Name: "creates", Placeholder: "PATH", Repeat: true,
		Usage: "Name a file or folder that each task makes. A task is skipped if all its paths are up to date, " +
			"and fails if one is missing afterwards. Repeat the flag for each path."},
	{Name: "reads", Placeholder: "PATH", Repeat: true,
		Usage: "Name a file, a folder or a quoted glob pattern that each task needs. When it changes, " +
			"the task's results are out of date. Repeat the flag for each path."},
	{Name: "force", Bool: true, Usage: "Run the tasks even if their results are up to date."},
	{Name: "scratch", Bool: true,
		Usage: "Run each task in a fresh folder under its node's $TMPDIR, which gets the --reads, " +
			"gives back the --creates, and is then deleted."},

	{Heading: "Environment and output", Name: "env", Placeholder: "NAME=VALUE", Repeat: true, Pairs: true,
		Usage: "Set an environment variable for the tasks. Repeat the flag for each variable."},
	{Name: "clean-env", Bool: true,
		Usage: "Do not pass your environment to the tasks. Without this they get it, with its modules, conda or venv."},
	{Name: "cwd", Placeholder: "DIR",
		Usage: "Start the tasks in this directory (default: the current directory). " +
			"A directory with a placeholder is made if it is missing."},
	{Name: "container", Placeholder: "IMAGE",
		Usage: "Run the tasks in this container image: an Apptainer (Singularity) file or sandbox folder, " +
			"or the name of a Podman or Docker image."},
	{Name: "stdout", Placeholder: "PATH",
		Usage: "Write each task's standard output to this file. Use a placeholder to give each task its own."},
	{Name: "stderr", Placeholder: "PATH", Usage: "Write each task's standard error to this file."},
	{Name: "max-output", Placeholder: "SIZE",
		Usage: "If a task prints more than this, keep only the start and the end in its log (default 100M). " +
			"What \"sortie run\" prints is never cut."},
}

// Options holds the values of the flags that were given, by [Flag.Name]. A Bool is "true" or "false".
type Options map[string][]string

// Context is where a request comes from.
type Context struct {
	Cwd   string
	Env   []string
	Stdin io.Reader
	// List, if set, stands in for the file of items that the flags name.
	List *items.File
	// Elsewhere, if set, reports whether tasks may find programs and directories that this machine lacks.
	Elsewhere func() bool
	// InputsComeLater, if set, reports whether tasks may find files to read that this machine lacks now.
	InputsComeLater func() bool
	// OtherFiles, if set, reports whether an absolute path may name a file of the nodes that this machine lacks.
	OtherFiles func() bool
	// Notify, if set, is told of things that are probably mistakes, but could be intended.
	Notify func(text string)
	// Spell writes a flag as this user types it. If it is nil, flags are written as --ranks-per-node.
	Spell func(flag string) string
}

// Underscored spells a flag as workflow files and Python do: ranks_per_node.
func Underscored(flag string) string { return strings.ReplaceAll(flag, "-", "_") }

// FlagOfKey finds a task flag by its key, which is its name with underscores.
func FlagOfKey(key string) (Flag, bool) {
	if at := slices.Index(keys(), key); at >= 0 {
		return Flags[at], true
	}
	return Flag{}, false
}

// KeysWith lists some other keys, and then the keys of the task flags.
func KeysWith(others ...string) []string { return append(others, keys()...) }

var keys = sync.OnceValue(func() (keys []string) {
	for _, flag := range Flags {
		keys = append(keys, Underscored(flag.Name))
	}
	return keys
})

func (c Context) spell(flag string) string {
	if c.Spell == nil {
		return "--" + flag
	}
	return c.Spell(flag)
}

// FlagError is a mistake in one flag. Its text already names the flag.
type FlagError struct {
	Flag string
	Err  error
}

func (e *FlagError) Error() string { return e.Err.Error() }

func (e *FlagError) Unwrap() error { return e.Err }

package launcher

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/sortie-hpc/sortie/internal/system/self"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/pmi1"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/shim"
)

const selfVariable = shim.VariablePrefix + "SELF"

// Launch is one run of an external launcher.
type Launch struct {
	Choice
	// Hosts, their names in the scheduler, and Layout have an entry for each part. A host may stand twice.
	Hosts, Nodes []string
	Layout       pmi1.Layout
	Args         []string // the pool's own, which come last and so win
	Dir          string   // private, and on this node
	Socket       string   // the prefix of the addresses of the workers' sockets
	Self         string   // this node's sortie
}

// Command is what starts a launcher. Env goes over the task's.
type Command struct {
	Argv, Env []string
	// HostLines is to be written to [Launch.HostFile].
	HostLines []string
}

// HostFile is where the launcher reads its hosts.
func (l *Launch) HostFile() string { return filepath.Join(l.Dir, "hosts") }

func (l *Launch) agent() string { return filepath.Join(l.Dir, shim.AgentName) }

// Prepare makes the files that a command needs.
func (l *Launch) Prepare(c Command) error {
	if err := os.Symlink(l.Self, l.agent()); err != nil {
		return err
	}
	return os.WriteFile(l.HostFile(), []byte(strings.Join(c.HostLines, "\n")+"\n"), 0o600)
}

// NodeEnv is what the launcher, or its daemon on another node, needs to start shims there.
func (l *Launch) NodeEnv() []string {
	counts := make([]string, len(l.Layout))
	for part, ranks := range l.Layout {
		counts[part] = strconv.Itoa(ranks)
	}
	env := []string{
		selfVariable + "=" + l.Self, shim.SocketVariable + "=" + l.Socket,
		shim.LayoutVariable + "=" + strings.Join(counts, ","),
	}
	if l.HasDaemons() {
		// Launchers that share a session folder remove it under each other.
		env = append(env, "TMPDIR="+l.Dir)
	}
	return env
}

// Command writes the launcher's command line. It neither binds nor counts cores, as the workers do.
func (l *Launch) Command() Command {
	var c Command
	switch l.Launcher {
	case task.OpenMPI:
		c = l.aroundOptions(l.openMPI(), "OMPI_COMM_WORLD_RANK")
	case task.Hydra:
		c = l.aroundOptions(l.hydra(), "PMI_RANK")
	case task.Srun:
		c = l.aroundOptions(l.srun(), "SLURM_PROCID")
	case task.PALS:
		c = l.pals()
	}
	c.Env = append(c.Env, l.NodeEnv()...)
	return c
}

// aroundOptions completes a command whose Argv holds only the launcher's options.
func (l *Launch) aroundOptions(c Command, rankVariable string) Command {
	size := strconv.Itoa(l.Layout.Size())
	c.Argv = slices.Concat([]string{l.Program, "-n", size}, c.Argv, l.Args, shimCommand(rankVariable))
	return c
}

// shimCommand has each node expand the variable for itself, as nodes may keep different binaries in different places.
func shimCommand(rankVariable string) []string {
	return []string{"/bin/sh", "-c", fmt.Sprintf(`exec "$%s" %s "$%s"`, selfVariable, self.ShimArgument, rankVariable)}
}

// byRank names the host of each rank.
func (l *Launch) byRank(hosts []string) []string {
	var lines []string
	for part, ranks := range l.Layout {
		lines = append(lines, slices.Repeat(hosts[part:part+1], ranks)...)
	}
	return lines
}

func (l *Launch) openMPI() Command {
	prefix, shell, runtime, mapping := "OMPI_MCA_", "rsh", "orte", []string{"--map-by", "seq", "--oversubscribe"}
	if l.Major >= 5 {
		prefix, shell, runtime, mapping = "PRTE_MCA_", "ssh", "prte", []string{"--map-by", "seq:oversubscribe"}
	}
	c := Command{
		Argv: append(mapping, "--hostfile", l.HostFile(), "--bind-to", "none", "--leave-session-attached",
			"--allow-run-as-root"),
		HostLines: l.byRank(l.Hosts),
	}
	for _, setting := range []string{
		"ras=^slurm,tm,pbs,lsf,gridengine,flux", // the scheduler's nodes are not all this task's
		"plm=" + shell,
		// The first word must be on every node, and on the PATH. The agent itself is on this one alone.
		"plm_" + shell + "_agent=/usr/bin/env " + l.agent(),
		"plm_" + shell + "_no_tree_spawn=1",
		"plm_" + shell + "_assume_same_shell=0", // it would write for the user's login shell
		fmt.Sprint("plm_", shell, "_num_concurrent=", len(l.Hosts)+1),
		runtime + "_keep_fqdn_hostnames=1",
		"odls_base_sigkill_timeout=0",
	} {
		c.Env = append(c.Env, prefix+setting)
	}
	return c
}

func (l *Launch) hydra() Command {
	c := Command{
		Argv: []string{
			"-launcher", "rsh", "-launcher-exec", l.agent(), "-rmk", "user", "-genvnone", "-machinefile", l.HostFile(),
		},
		Env: []string{"I_MPI_PIN=off", "I_MPI_HYDRA_BRANCH_COUNT=0"},
	}
	for part, ranks := range l.Layout {
		c.HostLines = append(c.HostLines, fmt.Sprint(l.Hosts[part], ":", ranks))
	}
	return c
}

// srun writes the command line of srun. It asks for no memory or GPU, because the ranks use those of the worker's Slurm
// job step. The host file alone gives the nodes, because Slurm 23.11 and later refuse --nodes beside it.
func (l *Launch) srun() Command {
	c := Command{
		Argv: []string{
			"--distribution=arbitrary", "--job-name=sortie-ranks",
			"--overlap", "--overcommit", "--cpus-per-task=1", "--mem=0", "--gres=none", "--cpu-bind=none",
			"--kill-on-bad-exit=1", "--wait=0", "--export=ALL", "--input=none", "--quiet",
		},
		Env:       []string{"SLURM_HOSTFILE=" + l.HostFile()},
		HostLines: l.byRank(l.Nodes),
	}
	if l.Plugin != "" {
		c.Argv = append(c.Argv, "--mpi="+l.Plugin)
	}
	return c
}

// PartOn finds the first part on a host that a launcher names, or returns -1.
func (l *Launch) PartOn(host string) int {
	if part := slices.Index(l.Hosts, host); part >= 0 {
		return part
	}
	return slices.IndexFunc(l.Hosts, func(full string) bool { return strings.HasPrefix(full, host+".") })
}

// OutOfSteps reports whether a launcher's output says that its Slurm job may start no more Slurm job steps.
func OutOfSteps(output []byte) bool { return strings.Contains(string(output), "Step limit reached") }

// Sortie runs many commands, Python calls and MPI tasks on a laptop or a cluster.
//
// This one binary plays every role. Its name and its arguments choose which.
package main

import (
	"os"
	"path/filepath"

	"github.com/sortie-hpc/sortie/internal/cli"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/system/self"
	"github.com/sortie-hpc/sortie/internal/transport/ssh"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/shim"
)

// One role is missing here. `sortie worker` first becomes the keeper that cleans up after a worker, and package self
// says why that must happen before main.
func main() {
	name, args := filepath.Base(os.Args[0]), os.Args[1:]
	switch {
	case len(args) == 2 && args[0] == self.ShimArgument: // a launcher such as mpirun starts this in place of a rank
		os.Exit(shim.ExitCode(shim.Rank(args[1])))
	case len(args) > 3 && args[0] == self.ChangeArgument: // sets a task's umask and limits, and becomes the task
		self.ChangeAndBecome(args[1], args[2], args[3:])
		os.Exit(1)
	case name == shim.AgentName: // a launcher starts this in place of rsh
		os.Exit(shim.ExitCode(shim.Agent(args)))
	case name == shim.MpiexecName: // a task's script starts this as $SORTIE_MPIEXEC
		os.Exit(shim.ExitCode(shim.Mpiexec(args)))
	case len(args) == 2 && args[0] == clusterdir.ProbeArgument: // tries a directory that may be hung
		clusterdir.RunProbe(clusterdir.Dir(args[1]), os.Stdout)
	case ssh.IsAskpass(): // ssh starts this to ask for a password
		ssh.Askpass()
	default: // the commands, among them the server (`up`), the worker and Python's bridge
		os.Exit(cli.Main())
	}
}

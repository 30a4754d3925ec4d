package pbs

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/provider"
)

// Describe implements [provider.Allocation].
func (a *Allocation) Describe(plan *provider.Plan) {
	plan.Hosts = a.hosts
	plan.CPUs = slices.Clone(a.cpus)
	plan.Env = append(plan.Env, "PBS_JOBID="+a.id) // a launcher such as ssh would lose it
	if a.repeats && !a.torque && len(a.hosts) > 1 {
		plan.OncePerNode() // pbsdsh starts a process for each line of the node file
	}
}

// Launcher implements [provider.Allocation].
func (a *Allocation) Launcher(environ []string, plan *provider.Plan, options, argv []string) (*exec.Cmd, error) {
	words := slices.Concat([]string{"pbsdsh"}, options, []string{"--"}, argv)
	if hasPALS() {
		hostfile, err := plan.WriteHosts()
		if err != nil {
			return nil, err
		}
		words = slices.Concat([]string{
			"mpiexec", "-n", fmt.Sprint(len(a.hosts)), "--ppn", "1", "--hostfile", hostfile, "--cpu-bind", "none",
			"--no-abort-on-failure", // the end of one node's worker must not end the others
			"--no-transfer",         // or each worker would run from a copy of the binary that only its node has
		}, options, argv)
	} else if a.torque {
		words = slices.Concat([]string{"pbsdsh", "-u"}, options, argv)
	}
	command := exec.Command(words[0], words[1:]...)
	command.Env = environ
	return command, nil
}

// hasPALS reports whether mpiexec belongs to PALS, which is how HPE Cray machines start processes on nodes.
func hasPALS() bool {
	path, _ := exec.LookPath("mpiexec")
	target, _ := filepath.EvalSymlinks(path)
	return strings.Contains(target, "/pals/")
}

// nodeVariable holds the node file's name for a worker's node. PALS knows the node by that name.
const nodeVariable = "SORTIE_PBS_NODE"

// nodeVariables tells this node's worker its count of cores and its name.
func nodeVariables(plan *provider.Plan) []string {
	self, _ := os.Hostname()
	isSelf := func(host string) bool { return provider.ShortName(host) == provider.ShortName(self) }
	place := slices.IndexFunc(plan.Hosts, isSelf)
	// The node file may give each host's name on the fast network, which differs from the host name.
	if told := cmp.Or(os.Getenv("PALS_NODEID"), os.Getenv("PBS_NODENUM")); place < 0 && told != "" {
		place = number(told)
	}
	if place < 0 || place >= len(plan.CPUs) {
		return []string{fmt.Sprint(cpusVariable, "=", slices.Min(plan.CPUs))}
	}
	return []string{fmt.Sprint(cpusVariable, "=", plan.CPUs[place]), nodeVariable + "=" + plan.Hosts[place]}
}

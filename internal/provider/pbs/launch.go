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

// Describe adds to a plan what nodes cannot find out for themselves.
func (a Allocation) Describe(plan *provider.Plan) {
	plan.Hosts, plan.CPUs = a.Hosts, slices.Clone(a.CPUs)
	plan.Env = append(plan.Env, "PBS_JOBID="+a.JobID) // which a launcher such as ssh would lose
}

// Repeats reports whether pbsdsh would start several copies on a host: one for each line of the node file.
func (a Allocation) Repeats() bool { return a.repeats && !a.torque && len(a.Hosts) > 1 }

// Command returns the launcher that runs argv on every host of a plan, with more options if any are given.
func (a Allocation) Command(environ []string, plan *provider.Plan, options []string, argv ...string) (command *exec.Cmd, err error) {
	switch {
	case hasPALS():
		var hostfile string
		hostfile, err = plan.WriteHosts()
		own := []string{
			"-n", fmt.Sprint(len(a.Hosts)), "--ppn", "1", "--hostfile", hostfile, "--cpu-bind", "none",
			"--no-abort-on-failure", // one node's end is not the others'
			"--no-transfer",         // or each worker would run from a copy that only its node has
		}
		command = exec.Command("mpiexec", slices.Concat(own, options, argv)...)
	case a.torque:
		command = exec.Command("pbsdsh", slices.Concat([]string{"-u"}, options, argv)...)
	default:
		command = exec.Command("pbsdsh", slices.Concat(options, []string{"--"}, argv)...)
	}
	command.Env = environ
	return command, err
}

// hasPALS reports whether mpiexec is that of HPE Cray machines, which is their way to reach nodes.
func hasPALS() bool {
	path, err := exec.LookPath("mpiexec")
	if err != nil {
		return false
	}
	target, _ := filepath.EvalSymlinks(path)
	return strings.Contains(target, "/pals/")
}

// NodeVariable holds the name that the node file has for a worker's node, which is how PALS knows it.
const NodeVariable = "SORTIE_PBS_NODE"

// NodeVariables tell this node's worker its cores and its name.
func NodeVariables(plan *provider.Plan) []string {
	self, _ := os.Hostname()
	place := slices.IndexFunc(plan.Hosts, func(host string) bool { return shortName(host) == shortName(self) })
	// The node file may name hosts by their fast network.
	if told := cmp.Or(os.Getenv("PALS_NODEID"), os.Getenv("PBS_NODENUM")); place < 0 && told != "" {
		place = number(told)
	}
	if place < 0 || place >= len(plan.CPUs) {
		return []string{fmt.Sprint(cpusVariable, "=", slices.Min(plan.CPUs))}
	}
	return []string{fmt.Sprint(cpusVariable, "=", plan.CPUs[place]), NodeVariable + "=" + plan.Hosts[place]}
}

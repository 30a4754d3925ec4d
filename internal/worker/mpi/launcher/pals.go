package launcher

import (
	"slices"
	"strconv"
)

// palsProtocols are the values of --pmi. Its default is cray, under which an MPICH that was
// built for PMIx finds no server, and runs as separate one-rank jobs.
var palsProtocols = map[Family]string{Cray: "cray", PMIx: "pmix", OpenMPI: "pmix"}

// pals writes the command line of the mpiexec of HPE's machines. Without --no-transfer it
// would copy the shim's shell to each node.
func (l *Launch) pals() Command {
	options := []string{"--cpu-bind", "none", "--no-transfer"}
	if protocol := palsProtocols[l.Library.Family]; protocol != "" {
		options = append(options, "--pmi="+protocol)
	}
	shim := shimCommand("PALS_RANKID")
	if l.fillsHostsInTurn() {
		size, each := strconv.Itoa(l.Layout.Size()), strconv.Itoa(l.Layout[0])
		layout := []string{"-n", size, "--ppn", each, "--hostfile", l.HostFile()}
		return Command{Argv: slices.Concat([]string{l.Program}, layout, options, l.Args, shim), HostLines: l.Nodes}
	}
	// A host file cannot give each host a count of its own. So each gets a section, and all share one MPI_COMM_WORLD.
	argv := slices.Concat([]string{l.Program}, options, l.Args)
	for part, ranks := range l.Layout {
		if part > 0 {
			argv = append(argv, ":")
		}
		argv = append(argv, "--hosts", l.Nodes[part], "-n", strconv.Itoa(ranks))
		argv = append(argv, shim...)
	}
	return Command{Argv: argv}
}

// fillsHostsInTurn reports whether --ppn gives the layout: as many ranks on each host, and no more on the last.
func (l *Launch) fillsHostsInTurn() bool {
	each, last := l.Layout[0], len(l.Layout)-1
	for _, ranks := range l.Layout[:last] {
		if ranks != each {
			return false
		}
	}
	distinct := slices.Compact(slices.Sorted(slices.Values(l.Nodes)))
	return l.Layout[last] <= each && len(distinct) == len(l.Nodes)
}

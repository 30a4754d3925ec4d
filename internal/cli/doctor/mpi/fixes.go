package mpi

import (
	"cmp"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/cli/doctor/nodes"
	"github.com/sortie-hpc/sortie/internal/cli/doctor/survey"
)

const (
	tcpInclude = "OMPI_MCA_btl_tcp_if_include"
	tcpExclude = "OMPI_MCA_btl_tcp_if_exclude"
)

// setting is a list of K=V that choose a transport. Its costs name what the choice gives up.
type setting struct {
	env   []string
	costs []string
}

func costing(cost string, env ...string) setting { return setting{env, []string{cost}} }

func (s setting) and(more setting) setting {
	return setting{slices.Concat(s.env, more.env), slices.Concat(s.costs, more.costs)}
}

func (s setting) variables() map[string]string {
	variables := map[string]string{}
	for _, variable := range s.env {
		name, value, _ := strings.Cut(variable, "=")
		variables[name] = value
	}
	return variables
}

func (s setting) String() string { return strings.Join(s.env, " ") }

// network is what the nodes offer to a transport.
type network struct {
	usable []string // the interfaces that may work between all nodes, fastest first
	all    []string
	dead   []string // the interfaces on which the nodes do not reach each other
	rdma   []string // the ports that every node has
	// excludes says that Open MPI has a list of interfaces to leave out. It then refuses a list to include.
	excludes bool
}

func networkOf(facts nodes.Facts) network {
	first := facts.Nodes[0]
	n := network{dead: facts.DeadLinks, rdma: slices.Clone(first.RDMA), excludes: first.Variables[tcpExclude] != ""}
	owners := map[string]int{} // how many nodes have each interface
	for _, node := range facts.Nodes {
		for _, each := range node.Interfaces {
			if owners[each.Name] == 0 {
				n.all = append(n.all, each.Name)
			}
			owners[each.Name]++
		}
		n.rdma = slices.DeleteFunc(n.rdma, func(port string) bool { return !slices.Contains(node.RDMA, port) })
	}
	fastestFirst := func(a, b survey.Interface) int { return cmp.Compare(b.Speed, a.Speed) }
	for _, each := range slices.SortedStableFunc(slices.Values(first.Interfaces), fastestFirst) {
		if owners[each.Name] == len(facts.Nodes) && !slices.Contains(n.dead, each.Name) {
			n.usable = append(n.usable, each.Name)
		}
	}
	return n
}

// library is an MPI, as far as it is known.
type library struct {
	Family string `json:"family"`
	Path   string `json:"path"`
	// version and device are as the library prints them.
	version, device string
}

func (l library) isOpenMPI() bool {
	return l.Family == "openmpi" || strings.Contains(l.version, "Open MPI")
}

func (l library) unknown() bool { return l.Family == "" && l.version == "" }

// fixes lists the known transport settings for an MPI, the least costly first.
// On one node there is no interface to choose.
func fixes(l library, n network, across bool) []setting {
	if !across {
		n.usable = nil
	}
	var all []setting
	if l.isOpenMPI() || l.unknown() {
		all = openMPIFixes(l, n)
	}
	if l.isOpenMPI() || !strings.Contains(l.device, ":ofi") && l.Family != "cray" {
		all = append(all, ucxFixes(n)...)
	}
	if l.isOpenMPI() || !strings.Contains(l.device, ":ucx") {
		all = append(all, libfabricFixes(n)...)
	}
	if !across && strings.Contains(l.version, "Intel") {
		all = append(all, costing("tasks that span nodes", "I_MPI_FABRICS=shm"))
	}
	return distinct(all)
}

func openMPIFixes(l library, n network) []setting {
	sharedMemory, daemons := "sm", "PRTE_MCA_oob_tcp_if_include="
	if l.version == "" || l.version < "Open MPI v5" { // version 5 still takes the old name
		sharedMemory, daemons = "vader", "OMPI_MCA_oob_tcp_if_include="
	}
	var choices [][]string
	if len(n.usable) > 1 && len(n.usable) < len(n.all) {
		choices = append(choices, n.usable)
	}
	for _, name := range n.usable {
		choices = append(choices, []string{name})
	}
	var interfaces, withDaemons []setting
	for _, names := range choices {
		list := strings.Join(names, ",")
		variable := tcpInclude + "=" + list
		if n.excludes {
			chosen := func(name string) bool { return slices.Contains(names, name) }
			others := slices.DeleteFunc(slices.Clone(n.all), chosen)
			variable = tcpExclude + "=" + strings.Join(append(others, "lo"), ",")
		}
		only := costing("TCP on any interface but "+list, variable)
		interfaces = append(interfaces, only)
		withDaemons = append(withDaemons, only.and(setting{env: []string{daemons + list}}))
	}
	ob1 := costing("the fast paths of UCX and libfabric", "OMPI_MCA_pml=ob1")
	tcp := ob1.and(costing("RDMA", "OMPI_MCA_btl=self,"+sharedMemory+",tcp"))
	return slices.Concat(
		interfaces, rails(n), []setting{ob1}, eachWith(ob1, interfaces),
		[]setting{tcp}, eachWith(tcp, interfaces), eachWith(tcp, withDaemons),
	)
}

// eachAlone returns one setting for each port or interface. The setting restricts the MPI to that port or interface.
func eachAlone(names []string, noun, variable string) (all []setting) {
	for _, name := range names {
		all = append(all, costing("every "+noun+" but "+name, variable+"="+name))
	}
	return all
}

func rails(n network) []setting { return eachAlone(n.rdma, "RDMA port", "UCX_NET_DEVICES") }

func ucxFixes(n network) []setting {
	tcp := costing("RDMA, and messages from GPU memory", "UCX_TLS=tcp,self,sm")
	return slices.Concat(rails(n), []setting{tcp}, eachWith(tcp, eachAlone(n.usable, "interface", "UCX_NET_DEVICES")))
}

func libfabricFixes(n network) []setting {
	tcp := costing("RDMA and Slingshot", "FI_PROVIDER=tcp")
	return append([]setting{tcp}, eachWith(tcp, eachAlone(n.usable, "interface", "FI_TCP_IFACE"))...)
}

func eachWith(base setting, more []setting) (all []setting) {
	for _, each := range more {
		all = append(all, base.and(each))
	}
	return all
}

// distinct drops the repeats of a setting.
func distinct(all []setting) (kept []setting) {
	for _, each := range all {
		if !slices.ContainsFunc(kept, func(earlier setting) bool { return slices.Equal(earlier.env, each.env) }) {
			kept = append(kept, each)
		}
	}
	return kept
}

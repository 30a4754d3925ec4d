package doctor

import (
	"maps"
	"slices"
	"strings"
)

const (
	tcpInclude = "OMPI_MCA_btl_tcp_if_include"
	tcpExclude = "OMPI_MCA_btl_tcp_if_exclude"
)

// setting is some K=V, with what is given up by them.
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

// merged lists each variable once, with its last value.
func (s setting) merged() (env []string) {
	variables := s.variables()
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		env = append(env, name+"="+variables[name])
	}
	return env
}

func (s setting) String() string { return strings.Join(s.env, " ") }

// network is what the nodes offer a transport.
type network struct {
	usable []string // the interfaces that may work between all nodes, fastest first
	all    []string
	rdma   []string
	// excludes says that Open MPI has a list of interfaces to leave out. It refuses to have both lists.
	excludes bool
}

// library is an MPI, as far as it is known.
type library struct {
	Family string `json:"family"`
	Path   string `json:"path"`
	// version and device are in its own words.
	version, device string
}

func (l library) isOpenMPI() bool {
	return l.Family == "openmpi" || strings.Contains(l.version, "Open MPI")
}

func (l library) unknown() bool { return l.Family == "" && l.version == "" }

// cures lists the known transport settings for an MPI, the least costly first.
// On one node there is no interface to choose.
func cures(l library, n network, across bool) []setting {
	if !across {
		n.usable = nil
	}
	var all []setting
	if l.isOpenMPI() || l.unknown() {
		all = openMPICures(l, n)
	}
	if l.isOpenMPI() || !strings.Contains(l.device, ":ofi") && l.Family != "cray" {
		all = append(all, ucxCures(n)...)
	}
	if l.isOpenMPI() || !strings.Contains(l.device, ":ucx") {
		all = append(all, libfabricCures(n)...)
	}
	if !across && strings.Contains(l.version, "Intel") {
		all = append(all, costing("tasks that span nodes", "I_MPI_FABRICS=shm"))
	}
	return distinct(all)
}

func openMPICures(l library, n network) []setting {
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
			others := slices.DeleteFunc(slices.Clone(n.all), func(name string) bool { return slices.Contains(names, name) })
			variable = tcpExclude + "=" + strings.Join(append(others, "lo"), ",")
		}
		only := costing("TCP on any interface but "+list, variable)
		interfaces, withDaemons = append(interfaces, only), append(withDaemons, only.and(setting{env: []string{daemons + list}}))
	}
	ob1 := costing("the fast paths of UCX and libfabric", "OMPI_MCA_pml=ob1")
	tcp := ob1.and(costing("RDMA", "OMPI_MCA_btl=self,"+sharedMemory+",tcp"))
	return slices.Concat(
		interfaces, rails(n), []setting{ob1}, eachWith(ob1, interfaces),
		[]setting{tcp}, eachWith(tcp, interfaces), eachWith(tcp, withDaemons),
	)
}

func rails(n network) (all []setting) {
	for _, port := range n.rdma {
		all = append(all, costing("every RDMA port but "+port, "UCX_NET_DEVICES="+port))
	}
	return all
}

func ucxCures(n network) []setting {
	tcp := costing("RDMA, and messages from GPU memory", "UCX_TLS=tcp,self,sm")
	return slices.Concat(rails(n), []setting{tcp}, eachWith(tcp, onEachInterface(n, "UCX_NET_DEVICES")))
}

func libfabricCures(n network) []setting {
	tcp := costing("RDMA and Slingshot", "FI_PROVIDER=tcp")
	return append([]setting{tcp}, eachWith(tcp, onEachInterface(n, "FI_TCP_IFACE"))...)
}

func onEachInterface(n network, variable string) (all []setting) {
	for _, name := range n.usable {
		all = append(all, costing("every interface but "+name, variable+"="+name))
	}
	return all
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

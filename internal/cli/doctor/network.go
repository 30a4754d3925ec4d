package doctor

import (
	"cmp"
	"context"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/sortie-hpc/sortie/internal/cli/doctor/survey"
)

// serverAddresses are the HOST:PORT that workers on other hosts are told to try.
func (e *Exam) serverAddresses() (addresses []string) {
	access, err := e.session.Dir.Access()
	if err != nil {
		return nil
	}
	for _, address := range access.Addresses {
		addresses = append(addresses, net.JoinHostPort(address, strconv.Itoa(access.Port)))
	}
	return addresses
}

func (e *Exam) checkAddresses(context.Context) Finding {
	addresses := e.serverAddresses()
	if addresses == nil {
		return found(OK, "the server listens on this host alone")
	}
	var reached, details []string
	uneven := false
	for _, address := range addresses {
		name, _, _ := net.SplitHostPort(address)
		if own := survey.InterfaceOf(name); own != "" {
			name = own + " (" + name + ")"
		}
		var faults groups
		someReach := false
		for _, node := range e.nodes {
			if fault := node.Server[address]; fault != "" {
				faults.add(node.Host, "%s", fault)
			} else {
				someReach = true
			}
		}
		if faults.empty() {
			reached = append(reached, name)
			continue
		}
		details, uneven = append(details, name+" is not reached from "+faults.String()), uneven || someReach
	}
	if reached == nil {
		return found(Warning, "no one address of the server is reached by every node").with(details...).
			next("leave out the site file's interface and address, so that each worker tries them all")
	}
	finding := found(OK, "every node reaches the server on %s", strings.Join(reached, ", ")).with(details...)
	if uneven {
		finding.Verdict, finding.Next = Warning, "workers find a way by themselves, but the nodes differ: tell the site's staff"
	}
	return finding
}

// checkLinks tries each interface between the nodes. An MPI tends to trust them all.
func (e *Exam) checkLinks(ctx context.Context) Finding {
	peers := map[string][]survey.Interface{}
	for _, node := range e.nodes {
		peers[node.Host] = node.Interfaces
	}
	if len(peers) < max(len(e.workers), 2) {
		return Finding{}
	}
	// Only the first rank's are needed, but which node gets it is not ours to say. An argument holds a few hundred.
	const mostPeers = 256
	if len(peers) > mostPeers {
		return found(Skipped, "they are tried on at most %d nodes", mostPeers)
	}
	nodes, r := e.ask(ctx, e.everyNode(), survey.Question{Peers: peers})
	if !r.passed() {
		finding := r.fault("they could not be tried")
		finding.Verdict = Warning
		return finding
	}
	var working, details []string
	e.deadLinks = map[string]string{}
	for _, each := range peers[slices.MaxFunc(nodes, func(a, b survey.Node) int { return cmp.Compare(a.PeerHost, b.PeerHost) }).PeerHost] {
		var faults groups
		for _, node := range nodes {
			if fault := node.Peer[each.Name]; fault != "" {
				faults.add(node.Host, "cannot reach %s at %s (%s)", node.PeerHost, each.Address, fault)
			}
		}
		if faults.empty() {
			working = append(working, each.Name)
		} else {
			e.deadLinks[each.Name] = faults.String()
			details = append(details, "on "+each.Name+", "+faults.String())
		}
	}
	switch {
	case details == nil:
		return found(OK, "the nodes reach each other on %s", strings.Join(working, ", "))
	case working == nil:
		return found(Warning, "the nodes do not reach each other over TCP").with(details...).
			next("MPI's launchers need that; ask the site's staff about a firewall between nodes")
	}
	return found(Warning, "the nodes reach each other on %s, but not on %s", strings.Join(working, ", "), e.deadLinkNames()).
		with(details...).next("an MPI that tries that interface will hang; if it should work, tell the site's staff")
}

func (e *Exam) deadLinkNames() string {
	return strings.Join(slices.Sorted(maps.Keys(e.deadLinks)), ", ")
}

// network is what the cures can choose from: what every node has, and is not known to be dead.
func (e *Exam) network() network {
	usable := slices.DeleteFunc(slices.Clone(e.nodes[0].Interfaces), func(i survey.Interface) bool {
		return e.deadLinks[i.Name] != "" || slices.ContainsFunc(e.nodes, func(n survey.Node) bool {
			return !slices.ContainsFunc(n.Interfaces, func(theirs survey.Interface) bool { return theirs.Name == i.Name })
		})
	})
	slices.SortStableFunc(usable, func(a, b survey.Interface) int { return cmp.Compare(b.Speed, a.Speed) })
	n := network{excludes: e.nodes[0].Variables[tcpExclude] != ""}
	for _, each := range usable {
		n.usable = append(n.usable, each.Name)
	}
	for _, node := range e.nodes {
		for _, each := range node.Interfaces {
			if !slices.Contains(n.all, each.Name) {
				n.all = append(n.all, each.Name)
			}
		}
	}
	n.rdma = slices.DeleteFunc(slices.Clone(e.nodes[0].RDMA), func(port string) bool {
		return slices.ContainsFunc(e.nodes, func(n survey.Node) bool { return !slices.Contains(n.RDMA, port) })
	})
	return n
}

package nodes

import (
	"cmp"
	"context"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/sortie-hpc/sortie/internal/cli/doctor/report"
	"github.com/sortie-hpc/sortie/internal/cli/doctor/survey"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

// serverAddresses returns each HOST:PORT that workers on other hosts are told to try.
func (c *Checker) serverAddresses() (addresses []string) {
	access, err := c.Dir.Access()
	if err != nil {
		return nil
	}
	for _, address := range access.Addresses {
		addresses = append(addresses, net.JoinHostPort(address, strconv.Itoa(access.Port)))
	}
	return addresses
}

// CheckAddresses says which of the server's addresses the nodes reach.
func (c *Checker) CheckAddresses(context.Context) report.Finding {
	addresses := c.serverAddresses()
	if addresses == nil {
		return report.Pass("the server listens on this host alone")
	}
	var reached, details []string
	uneven := false // some nodes reach an address that others do not
	for _, address := range addresses {
		name, _, _ := net.SplitHostPort(address)
		if own := wire.InterfaceOf(name); own != "" {
			name = own + " (" + name + ")"
		}
		var faults report.ByHost
		someReach := false
		for _, node := range c.Facts.Nodes {
			if fault := node.Server[address]; fault != "" {
				faults.Add(node.Host, "%s", fault)
			} else {
				someReach = true
			}
		}
		if faults.Empty() {
			reached = append(reached, name)
			continue
		}
		details = append(details, name+" is not reached from "+faults.String())
		uneven = uneven || someReach
	}
	if reached == nil {
		return report.Warn("no one address of the server is reached by every node").With(details...).
			Advise("leave out the site file's interface and address, so that each worker tries them all")
	}
	finding := report.Pass("every node reaches the server on %s", strings.Join(reached, ", ")).With(details...)
	if uneven {
		return finding.As(report.Warning).
			Advise("workers find a way by themselves, but the nodes differ: tell the site's staff")
	}
	return finding
}

// maxPeers is about as many nodes as fit in one argument of a command. The question holds the interfaces of all
// nodes, because any of them may get the first rank.
const maxPeers = 256

// CheckLinks tries each interface between the nodes, because an MPI tends to trust them all.
func (c *Checker) CheckLinks(ctx context.Context) report.Finding {
	peers := map[string][]survey.Interface{}
	for _, node := range c.Facts.Nodes {
		peers[node.Host] = node.Interfaces
	}
	if len(peers) < max(len(c.Runner.Workers), 2) {
		return report.Finding{}
	}
	if len(peers) > maxPeers {
		return report.Skip("they are tried on at most %d nodes", maxPeers)
	}
	nodes, r := c.Runner.Ask(ctx, c.Runner.EveryNode(), survey.Question{Peers: peers})
	if !r.Passed() {
		return r.Fault("they could not be tried").As(report.Warning)
	}
	var working, details []string
	// Every node names the host that it dialed, except that host itself.
	dialed := slices.MaxFunc(nodes, func(a, b survey.Node) int { return cmp.Compare(a.PeerHost, b.PeerHost) }).PeerHost
	for _, each := range peers[dialed] {
		var faults report.ByHost
		for _, node := range nodes {
			if fault := node.Peer[each.Name]; fault != "" {
				faults.Add(node.Host, "cannot reach %s at %s (%s)", node.PeerHost, each.Address, fault)
			}
		}
		if faults.Empty() {
			working = append(working, each.Name)
		} else {
			c.Facts.DeadLinks = append(c.Facts.DeadLinks, each.Name)
			details = append(details, "on "+each.Name+", "+faults.String())
		}
	}
	slices.Sort(c.Facts.DeadLinks)
	switch {
	case details == nil:
		return report.Pass("the nodes reach each other on %s", strings.Join(working, ", "))
	case working == nil:
		return report.Warn("the nodes do not reach each other over TCP").With(details...).
			Advise("MPI's launchers need that, and without it all data between nodes passes through the server; " +
				"ask the site's staff about a firewall between nodes")
	}
	dead := strings.Join(c.Facts.DeadLinks, ", ")
	return report.Warn("the nodes reach each other on %s, but not on %s", strings.Join(working, ", "), dead).
		With(details...).Advise("an MPI that tries that interface will hang; if it should work, tell the site's staff")
}

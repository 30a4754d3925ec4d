package wire

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// PortsVariable names the ports that a site's firewall leaves open to servers, as in 50000-50099.
// It is a variable, so that a site can set it for all its users.
const PortsVariable = "SORTIE_SERVER_PORTS"

// pinnedPorts lists the ports of a range. The previous server's port comes first, because its workers still dial that
// port.
func pinnedPorts(text string, previous int) ([]int, error) {
	from, to, isRange := strings.Cut(text, "-")
	if !isRange {
		to = from
	}
	first, firstErr := strconv.ParseUint(from, 10, 16)
	last, lastErr := strconv.ParseUint(to, 10, 16)
	if firstErr != nil || lastErr != nil || first == 0 || first > last {
		return nil, fmt.Errorf("%s=%q names no ports; set it to one, or to a range such as 50000-50099", PortsVariable,
			text)
	}
	var ports []int
	for port := first; port <= last; port++ {
		ports = append(ports, int(port))
	}
	if i := slices.Index(ports, previous); i > 0 {
		ports[0], ports[i] = ports[i], ports[0]
	}
	return ports, nil
}

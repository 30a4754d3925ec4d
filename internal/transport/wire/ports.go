package wire

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

// These name the ports that a site's firewall leaves open to servers and to workers, as in 50000-50099.
// They are variables, so that a site can set them for all its users.
const (
	PortsVariable       = "SORTIE_SERVER_PORTS"
	WorkerPortsVariable = "SORTIE_WORKER_PORTS"
)

// WorkerPorts returns the value of [WorkerPortsVariable], which is empty or a valid range.
func WorkerPorts() (string, error) {
	pinned := pinning{WorkerPortsVariable, os.Getenv(WorkerPortsVariable)}
	if pinned.text == "" {
		return "", nil
	}
	_, err := pinned.ports(0)
	return pinned.text, err
}

// pinning is a range of ports, and the variable that gave it.
type pinning struct{ variable, text string }

// ports lists the range. The previous server's port comes first, because its workers still dial that port.
func (p pinning) ports(previous int) ([]int, error) {
	from, to, isRange := strings.Cut(p.text, "-")
	if !isRange {
		to = from
	}
	first, firstErr := strconv.ParseUint(from, 10, 16)
	last, lastErr := strconv.ParseUint(to, 10, 16)
	if firstErr != nil || lastErr != nil || first == 0 || first > last {
		return nil, fmt.Errorf("%s=%q names no ports; set it to one, or to a range such as 50000-50099",
			p.variable, p.text)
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

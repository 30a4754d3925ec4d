package ports

import (
	"net"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/procfs"
)

// listening is TCP_LISTEN in /proc/net/tcp.
const listening = 10

// Listener is an open TCP port. The kernel's table says more of it than a connection would, and
// puts no stray request in a service's log.
type Listener struct {
	IP         net.IP
	Port       int
	Inode, UID uint64
}

// lastListeners lets all services share a reading of the table, which is slow on a large node.
var lastListeners struct {
	sync.Mutex
	byPort map[int][]Listener
	read   time.Time
}

// Listeners answers from a reading that is no older than maxAge.
func Listeners(port int, maxAge time.Duration) []Listener {
	oldest, last := time.Now().Add(-maxAge), &lastListeners
	last.Lock()
	defer last.Unlock()
	if last.read.Before(oldest) {
		last.read, last.byPort = time.Now(), readListeners()
	}
	return last.byPort[port]
}

func readListeners() map[int][]Listener {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return nil
	}
	four, _ := proc.NetTCP() //nolint:staticcheck // netlink is faster, but sandboxes often lack it
	six, _ := proc.NetTCP6() //nolint:staticcheck // as above; and a kernel may have no IPv6
	byPort := map[int][]Listener{}
	for _, socket := range slices.Concat(four, six) {
		if port := int(socket.LocalPort); socket.St == listening { //nolint:gosec // a port has 16 bits
			byPort[port] = append(byPort[port], Listener{socket.LocalAddr, port, socket.Inode, socket.UID})
		}
	}
	return byPort
}

// IsOpen answers from a reading that is no older than maxAge.
func (l Listener) IsOpen(maxAge time.Duration) bool {
	return slices.ContainsFunc(Listeners(l.Port, maxAge), func(other Listener) bool { return other.Inode == l.Inode })
}

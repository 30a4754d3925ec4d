package survey

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	// dialTimeout gives the kernel time to send a lost first packet again, which it does after a second.
	dialTimeout = 2 * time.Second
	// peerTimeout is how far apart the ranks of one task may start.
	peerTimeout = 15 * time.Second
)

// Interface is a network interface that is up, with its first IPv4 address.
type Interface struct {
	Name    string `json:"name"`
	Address string `json:"address"`
	Speed   int    `json:"speed"` // Mbit/s, or 0 if it does not say
}

func interfaces() (found []Interface) {
	all, _ := net.Interfaces()
	for _, each := range all {
		addresses, _ := each.Addrs()
		for _, address := range addresses {
			ip, ok := address.(*net.IPNet)
			if ok && each.Flags&net.FlagUp != 0 && ip.IP.To4() != nil && ip.IP.IsGlobalUnicast() {
				speed, _ := strconv.Atoi(readLine(filepath.Join("/sys/class/net", each.Name, "speed")))
				found = append(found, Interface{each.Name, ip.IP.String(), max(speed, 0)})
				break
			}
		}
	}
	return found
}

func rdmaPorts() (active []string) {
	ports, _ := filepath.Glob("/sys/class/infiniband/*/ports/*")
	for _, port := range ports {
		if strings.HasSuffix(readLine(filepath.Join(port, "state")), "ACTIVE") {
			active = append(active, filepath.Base(filepath.Dir(filepath.Dir(port)))+":"+filepath.Base(port))
		}
	}
	return active
}

func readLine(path string) string {
	text, _ := os.ReadFile(path)
	return strings.TrimSpace(string(text))
}

// dialAll maps each address to the reason why it took no connection, or to "".
func dialAll(ctx context.Context, addresses []string) map[string]string {
	faults := make([]string, len(addresses))
	var dials sync.WaitGroup
	for i, address := range addresses {
		dials.Go(func() { faults[i] = dial(ctx, address, "") })
	}
	dials.Wait()
	answers := map[string]string{}
	for i, address := range addresses {
		answers[address] = faults[i]
	}
	return answers
}

func dial(ctx context.Context, address, message string) (fault string) {
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", address)
	if err == nil {
		defer conn.Close()
		_, _ = io.WriteString(conn, message)
		return ""
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno.Error()
	}
	return "no answer"
}

// dialFirstRank has every other rank dial the first rank, on each interface of the first rank's node.
func (n *Node) dialFirstRank(ctx context.Context, peers map[string][]Interface) error {
	ctx, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	port, hosts := os.Getenv("SORTIE_PORT"), strings.Split(os.Getenv("SORTIE_HOSTS"), ",")
	if os.Getenv("SORTIE_RANK") == "0" {
		return awaitPeers(ctx, port, len(hosts)-1)
	}
	n.PeerHost, n.Peer = hosts[0], map[string]string{}
	names := map[string]string{}
	for _, theirs := range peers[n.PeerHost] {
		if slices.ContainsFunc(n.Interfaces, func(own Interface) bool { return own.Address == theirs.Address }) {
			n.Peer[theirs.Name] = "both have that address" // as with docker0
		} else {
			names[net.JoinHostPort(theirs.Address, port)] = theirs.Name
		}
	}
	// If a connection is refused and none succeeds, the first rank may just not be listening yet.
	for waiting := true; waiting; time.Sleep(50 * time.Millisecond) {
		refused, open := false, ""
		for address, fault := range dialAll(ctx, slices.Collect(maps.Keys(names))) {
			n.Peer[names[address]] = fault
			if fault == "" {
				open = address
			}
			refused = refused || fault == syscall.ECONNREFUSED.Error()
		}
		if open != "" {
			for address, name := range names {
				if n.Peer[name] == syscall.ECONNREFUSED.Error() {
					n.Peer[name] = dial(ctx, address, "")
				}
			}
			dial(ctx, open, "done")
		}
		deadline, _ := ctx.Deadline()
		waiting = refused && open == "" && time.Until(deadline) > 2*dialTimeout
	}
	return nil
}

// awaitPeers listens until each peer has said that it is done, or ctx ends.
func awaitPeers(ctx context.Context, port string, peers int) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", ":"+port)
	if err != nil {
		return fmt.Errorf("cannot listen for the other nodes: %w", err)
	}
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	for peers > 0 {
		conn, err := listener.Accept()
		if err != nil {
			break // a peer that never came reports that itself
		}
		_ = conn.SetDeadline(time.Now().Add(dialTimeout))
		read, _ := conn.Read(make([]byte, 1))
		if read > 0 {
			peers--
		}
		_ = conn.Close()
	}
	return nil
}

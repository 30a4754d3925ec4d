package wire

import (
	"container/list"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	handshakeTimeout = 10 * time.Second
	// maxHandshakes bounds the descriptors that unauthenticated peers can hold. Further connections wait to be
	// accepted.
	maxHandshakes = 512
	// stall is how long the handshakes may be full, with none succeeding, before the oldest is dropped for a waiting
	// connection. So outsiders cannot keep workers out, and thousands of workers that dial at once do not drop each
	// other.
	stall = 500 * time.Millisecond
)

// Reach says from where a port can be dialled.
type Reach struct {
	Outside   bool   // from other hosts too
	Interface string // only through this one
	Address   string // the address to tell workers, if it is not the host's own
}

// Listener accepts the connections of a cluster's members. As a net.Listener it yields those that speak HTTP.
type Listener struct {
	Port      int
	Addresses []string
	// Workers yields the connections that speak frames.
	Workers chan net.Conn

	sockets []net.Listener
	config  *tls.Config
	clients chan net.Conn
	closed  chan struct{}
	close   func()
	open    atomic.Int64  // connections
	ended   chan struct{} // signals that a handshake or a connection has ended

	mu         sync.Mutex
	handshakes list.List // of handshake, oldest first
	admitted   time.Time // when one last succeeded
}

type handshake struct {
	conn  net.Conn
	began time.Time
}

// Listen opens a server's port: the given one if that is free, and otherwise any. If other hosts may connect, it uses
// only the ports in [PortsVariable].
func Listen(key Key, reach Reach, port int) (*Listener, error) {
	return open(key, reach, port, pinning{PortsVariable, os.Getenv(PortsVariable)}, HTTP, Frames)
}

// ListenAsWorker opens a worker's own port, which speaks only the protocol of the worker's token. If other hosts may
// connect and ports is not empty, it uses only that range, which is a value of [WorkerPortsVariable].
func ListenAsWorker(key Key, reach Reach, ports, token string) (*Listener, error) {
	return open(key, reach, 0, pinning{WorkerPortsVariable, ports}, PeerProtocol(token))
}

func open(key Key, reach Reach, port int, pinned pinning, protocols ...string) (*Listener, error) {
	config, err := key.config(protocols...)
	if err != nil {
		return nil, err
	}
	l := &Listener{
		config: config, Workers: make(chan net.Conn), clients: make(chan net.Conn), closed: make(chan struct{}),
		ended: make(chan struct{}, 1),
	}
	l.close = sync.OnceFunc(func() { close(l.closed) })
	// A port that is free on loopback may be taken on the interface, so "any" gets a few tries.
	hosts, tries := []string{loopback}, []int{port, 0, 0, 0}
	if reach.Outside && pinned.text != "" {
		tries, err = pinned.ports(port)
		if err != nil {
			return nil, err
		}
	}
	if reach.Outside {
		l.Addresses, err = OutsideAddresses(reach.Interface)
		if err != nil {
			return nil, err
		}
		hosts = append(hosts, l.Addresses...)
		if reach.Interface == "" {
			hosts = []string{""}
			if reach.Address != "" {
				l.Addresses = []string{reach.Address}
			}
		}
	}
	for _, try := range tries {
		err = l.bind(hosts, try)
		if err == nil {
			for _, socket := range l.sockets {
				go l.accept(socket)
			}
			return l, nil
		}
	}
	if reach.Outside && pinned.text != "" {
		return nil, fmt.Errorf("no port of %s=%s is free (%w); "+
			"stop a cluster that you no longer need, or widen the range", pinned.variable, pinned.text, err)
	}
	return nil, err
}

func (l *Listener) bind(hosts []string, port int) error {
	l.sockets = nil
	for _, host := range hosts {
		config := net.ListenConfig{KeepAliveConfig: keepAlive}
		socket, err := config.Listen(context.Background(), "tcp", net.JoinHostPort(host, strconv.Itoa(port)))
		if err != nil {
			l.closeSockets()
			return err
		}
		l.sockets = append(l.sockets, socket)
		port = socket.Addr().(*net.TCPAddr).Port
	}
	l.Port = port
	return nil
}

// ErrNoInterface says that a [Reach] names an interface which cannot be listened on.
var ErrNoInterface = errors.New("this host has no interface")

// maxConnections leaves the server descriptors for its own files, without which it would have to stop.
// Further connections wait to be accepted.
var maxConnections = sync.OnceValue(func() int {
	limit := syscall.Rlimit{Cur: 1024}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit)
	all := int(min(limit.Cur, 1<<30))
	return all - min(all/2, 256)
})

// MaxWorkers is how many the limit on open files has room for, with some left for clients.
func MaxWorkers() int { return maxConnections() - min(maxConnections()/4, 128) }

// OutsideAddresses lists this host's addresses on one interface, or on all that are up.
func OutsideAddresses(only string) ([]string, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	var found, usable []string
	for _, i := range interfaces {
		addresses, _ := i.Addrs()
		for _, address := range addresses {
			ip, ok := address.(*net.IPNet)
			if !ok || i.Flags&net.FlagUp == 0 || !ip.IP.IsGlobalUnicast() {
				continue
			}
			usable = append(usable, i.Name)
			if only == "" || only == i.Name {
				found = append(found, ip.IP.String())
			}
		}
	}
	if only != "" && only != "lo" && found == nil {
		return nil, fmt.Errorf("%w %s with an address; it has: %s",
			ErrNoInterface, only, strings.Join(append(slices.Compact(usable), "lo"), ", "))
	}
	return found, nil
}

// InterfaceOf names the interface of this host that has an address, or returns "".
func InterfaceOf(address string) string {
	interfaces, _ := net.Interfaces()
	for _, i := range interfaces {
		addresses, _ := i.Addrs()
		for _, own := range addresses {
			if ip, ok := own.(*net.IPNet); ok && ip.IP.IsGlobalUnicast() && ip.IP.String() == address {
				return i.Name
			}
		}
	}
	return ""
}

func (l *Listener) accept(socket net.Listener) {
	for {
		accepted, err := socket.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(50 * time.Millisecond) // out of descriptors, until some connection ends
			continue
		}
		conn := &counted{Conn: accepted, listener: l}
		l.open.Add(1)
		entry := l.enter(conn)
		for ; entry == nil; entry = l.enter(conn) {
			select {
			case <-l.ended:
			case <-time.After(stall / 10):
			case <-l.closed:
				_ = conn.Close()
				return
			}
		}
		if abandoned(accepted) {
			l.leave(entry, false)
			_ = conn.Close()
			continue
		}
		go l.admit(tls.Server(&batching{Conn: conn}, l.config), entry)
	}
}

// enter returns nil if there is no room for another handshake yet.
func (l *Listener) enter(conn net.Conn) *list.Element {
	l.mu.Lock()
	defer l.mu.Unlock()
	full := func() bool {
		return l.handshakes.Len() >= min(maxHandshakes, maxConnections()/2) || int(l.open.Load()) > maxConnections()
	}
	oldest := l.handshakes.Front()
	stalled := time.Since(l.admitted) > stall
	if oldest != nil && full() && stalled && time.Since(oldest.Value.(handshake).began) > stall {
		_ = l.handshakes.Remove(oldest).(handshake).conn.Close()
	}
	if full() {
		return nil
	}
	return l.handshakes.PushBack(handshake{conn, time.Now()})
}

func (l *Listener) leave(entry *list.Element, admitted bool) {
	l.mu.Lock()
	l.handshakes.Remove(entry)
	if admitted {
		l.admitted = time.Now()
	}
	l.mu.Unlock()
	l.noteEnd()
}

// abandoned reports whether the peer gave up while it waited to be accepted. A server that has fallen behind would
// never catch up if it answered all such connections.
func abandoned(conn net.Conn) (gone bool) {
	if raw, err := conn.(syscall.Conn).SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}, 0)
			gone = n > 0
		})
	}
	return gone
}

func (l *Listener) noteEnd() {
	select {
	case l.ended <- struct{}{}:
	default:
	}
}

// counted is a connection that counts toward the one limit of all the listener's sockets.
type counted struct {
	net.Conn
	listener *Listener
	once     sync.Once
}

func (c *counted) Close() error {
	err := c.Conn.Close()
	c.once.Do(func() {
		c.listener.open.Add(-1)
		c.listener.noteEnd()
	})
	return err
}

func (l *Listener) admit(conn *tls.Conn, entry *list.Element) {
	_ = conn.SetDeadline(time.Now().Add(handshakeTimeout))
	err := conn.Handshake()
	_ = conn.SetDeadline(time.Time{})
	l.leave(entry, err == nil)
	if err == nil {
		destination := l.clients
		if conn.ConnectionState().NegotiatedProtocol == Frames {
			destination = l.Workers
		}
		select {
		case destination <- conn:
			return
		case <-l.closed:
		}
	}
	_ = conn.NetConn().Close()
}

// Accept returns the next connection that speaks HTTP.
func (l *Listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.clients:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

// Addr is the first address listened on.
func (l *Listener) Addr() net.Addr { return l.sockets[0].Addr() }

// Close stops listening. Connections that were handed over stay open.
func (l *Listener) Close() error {
	l.close()
	l.closeSockets()
	return nil
}

func (l *Listener) closeSockets() {
	for _, socket := range l.sockets {
		_ = socket.Close()
	}
}

// Drop closes a connection at once. A TLS goodbye could wait for a peer that reads nothing.
func Drop(conn net.Conn) {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	_ = conn.Close()
}

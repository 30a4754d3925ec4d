package wire

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// The protocols of a server's port, as TLS negotiates them.
const (
	HTTP   = "http/1.1"
	Frames = "sortie-worker"
)

// PeerProtocol is the protocol of one worker's own port. It holds the worker's token, so that the handshake fails with
// any other process that has the address, even one of the same cluster.
func PeerProtocol(token string) string { return "sortie-peer/" + token }

const (
	loopback = "127.0.0.1"
	// dialTimeout covers a handshake with a server that thousands of workers dial at once.
	dialTimeout = 8 * time.Second
	// stagger is the head start that each address gets over the next.
	stagger = 100 * time.Millisecond
)

// Access is all that it takes to reach a server. It holds the key, so it is a secret.
type Access struct {
	Dir   string `json:"dir"`
	Epoch uint32 `json:"epoch"`
	Host  string `json:"host"`
	PID   int    `json:"pid"`
	Port  int    `json:"port"`
	// Addresses are for other hosts. There are none when the server listens on loopback alone.
	Addresses []string `json:"addresses"`
	Key       Key      `json:"key"`
	// Interface is set if the server listens on that one alone. Workers then keep to the same network.
	Interface string `json:"interface,omitempty"`
	// WorkerPorts is the server's [WorkerPortsVariable], for the workers that have none of their own.
	WorkerPorts string `json:"worker_ports,omitempty"`
	// Embedded servers end with their run. An Ephemeral one's directory goes with it.
	Embedded  bool `json:"embedded,omitempty"`
	Ephemeral bool `json:"ephemeral,omitempty"`
	Stopped   bool `json:"stopped,omitempty"` // on purpose, with no worker left
}

// Here reports whether the server is on this host.
func (a *Access) Here() bool {
	host, _ := os.Hostname()
	return host == a.Host
}

// UnreachableError lists what each of a server's addresses answered.
type UnreachableError struct {
	Host    string
	Answers []string
	// Gone says that the host answered, and that no server of this cluster is there.
	Gone bool
}

func (e *UnreachableError) Error() string {
	return fmt.Sprintf("cannot reach the server on %s (%s)", e.Host, strings.Join(e.Answers, "; "))
}

// Dial tries each of the server's addresses, and keeps the first that works.
func Dial(ctx context.Context, access *Access, protocol string) (net.Conn, error) {
	config, err := access.Key.config(protocol)
	if err != nil {
		return nil, err
	}
	addresses := access.Addresses
	if access.Here() {
		addresses = []string{loopback}
	} else if len(addresses) == 0 {
		return nil, &UnreachableError{Host: access.Host, Answers: []string{"it listens on that host alone"}}
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()

	type outcome struct {
		conn   net.Conn
		answer error
	}
	outcomes, decided := make(chan outcome), make(chan struct{})
	defer close(decided)
	for i, address := range addresses {
		go func() {
			select {
			case <-time.After(time.Duration(i) * stagger):
			case <-decided:
				return
			}
			conn, err := dialOne(ctx, net.JoinHostPort(address, strconv.Itoa(access.Port)), config)
			select {
			case outcomes <- outcome{conn, err}:
			case <-decided:
				if conn != nil {
					_ = conn.Close()
				}
			}
		}()
	}
	failure := &UnreachableError{Host: access.Host, Gone: true}
	for range addresses {
		o := <-outcomes
		if o.answer == nil {
			return o.conn, nil
		}
		failure.Answers = append(failure.Answers, o.answer.Error())
		failure.Gone = failure.Gone && (errors.Is(o.answer, syscall.ECONNREFUSED) || errors.Is(o.answer, errWrongKey))
	}
	return nil, failure
}

func dialOne(ctx context.Context, address string, config *tls.Config) (net.Conn, error) {
	dialer := tls.Dialer{NetDialer: &net.Dialer{KeepAliveConfig: keepAlive}, Config: config}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err == nil {
		return conn, nil
	}
	if ctx.Err() != nil {
		err = errors.New("no answer")
	} else if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = errno
	}
	return nil, fmt.Errorf("%s: %w", address, err)
}

// keepAlive notices a host that has died under an idle connection, but not a process that is only suspended.
var keepAlive = net.KeepAliveConfig{Enable: true, Idle: 5 * time.Second, Interval: 5 * time.Second, Count: 3}

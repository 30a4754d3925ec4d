// Package shim holds the small roles in which the sortie binary runs inside an MPI task: [Rank], which a launcher
// starts in place of a real rank, [Agent], which stands in for rsh, and [Mpiexec]. Each sends one [Request] to the
// worker on its node, and exits as the [Reply] says. The worker's end is launcher.Listen.
package shim

import (
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/sortie-hpc/sortie/internal/transport/unixmsg"
)

// These variables tell a shim where its worker's socket is, and how many ranks each worker has.
const (
	VariablePrefix = "SORTIE_LAUNCH_"
	SocketVariable = VariablePrefix + "SOCKET"
	LayoutVariable = VariablePrefix + "LAYOUT"
)

// Timeout bounds the wait for a socket that is not yet open, and the worker's wait for a request.
const Timeout = time.Minute

// Request is what a shim, an agent or $SORTIE_MPIEXEC asks of the worker on its node.
type Request struct {
	Rank int    // of a shim
	Host string // on which an agent wants Argv run; empty for the others
	Argv []string
	Env  []string
	Dir  string
	// Settings are the umask and limits of $SORTIE_MPIEXEC, as JSON.
	Settings string
	// Variables name the descriptors that a shim sends. $SORTIE_MPIEXEC sends its standard streams.
	Variables []string
}

// Reply says how the process that sent a request is to exit.
type Reply struct {
	Code    int
	Message string
}

// Address returns the address of one part's socket, given the value of [SocketVariable].
func Address(prefix string, part int) *net.UnixAddr {
	return &net.UnixAddr{Net: "unix", Name: fmt.Sprint("@sortie-", prefix, "-", part)}
}

// CheckUser fails unless the other end of a socket belongs to this user.
func CheckUser(conn *net.UnixConn) error {
	peer, err := unixmsg.Peer(conn)
	if err == nil && int(peer.Uid) != os.Geteuid() {
		return fmt.Errorf("the other end belongs to user %d", peer.Uid)
	}
	return err
}

// Send passes the request and some descriptors to the worker of one part, and waits for the reply.
func (r *Request) Send(part int, descriptors ...int) (reply Reply, err error) {
	prefix := os.Getenv(SocketVariable)
	if prefix == "" {
		return reply, errors.New("this works only inside a task, which must keep " + SocketVariable)
	}
	// A scheduler's launcher can start a shim before the worker has heard of the launch.
	deadline := time.Now().Add(Timeout)
	conn, err := net.DialUnix("unix", nil, Address(prefix, part))
	for (errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.EAGAIN)) && time.Now().Before(deadline) {
		time.Sleep(20 * time.Millisecond)
		conn, err = net.DialUnix("unix", nil, Address(prefix, part))
	}
	if err != nil {
		host, _ := os.Hostname()
		return reply, fmt.Errorf("no worker on %s expects this process: %w", host, err)
	}
	defer conn.Close()
	if err := CheckUser(conn); err != nil {
		return reply, err
	}
	if err := unixmsg.Send(conn, r, descriptors...); err != nil {
		return reply, err
	}
	if _, err := unixmsg.Receive(conn, &reply); err != nil {
		return reply, errors.New("the worker has gone")
	}
	return reply, nil
}

// ExitCode prints the message of a reply, or the error that came in its place, and returns the code to exit with.
func ExitCode(reply Reply, err error) int {
	if err != nil {
		reply = Reply{Code: 1, Message: err.Error()}
	}
	if reply.Message != "" {
		fmt.Fprintln(os.Stderr, "sortie:", reply.Message)
	}
	return reply.Code
}

package sockets

import (
	"encoding/json"
	"errors"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/task"
)

// network keeps the bounds of messages, so each is one JSON object, with at most one descriptor.
const network = "unixpacket"

const (
	maxMessage = 64 << 10
	maxReason  = 4 << 10
)

// request is the first message on a connection to a [Gateway], and the caller's only one. The request lasts until its
// last reply, or until the caller closes the connection.
//
//	listen    Target              each reply has a new socket
//	connect   Target, Client,     replies with a Reason while it waits, and at last with a socket or a State
//	          Waiter, NoWait
//	wait      Target, Client,     tells the server that the waiter waits for the target; there is no reply
//	          Waiter
//	take      Target              from another gateway on this host; the one reply has a socket or a Reason
type request struct {
	Action string  `json:"action"`
	Target target  `json:"target"`
	Client string  `json:"client,omitempty"`
	Waiter *target `json:"waiter,omitempty"`
	NoWait bool    `json:"no_wait,omitempty"`
}

// target is a task, or with a number one of its attempts.
type target struct {
	Job     task.JobID   `json:"job"`
	Ordinal task.Ordinal `json:"ordinal"`
	Attempt int          `json:"attempt,omitempty"`
}

func (t target) task() task.ID { return task.ID{Job: t.Job, Ordinal: t.Ordinal} }

// unknown is the state of a task that the gateway's cluster does not have.
const unknown task.State = "unknown"

type reply struct {
	State  task.State `json:"state,omitempty"`
	Reason string     `json:"reason,omitempty"`
	// Unreachable says that the task runs, but that no way leads to it. The server cannot tell that to the user.
	Unreachable bool `json:"unreachable,omitempty"`
}

// send writes a message, with a socket unless that is nil. The socket stays open.
func send(conn *net.UnixConn, message any, socket *os.File) error {
	text, _ := json.Marshal(message) // strings and numbers cannot fail
	var rights []byte
	if socket != nil {
		rights = unix.UnixRights(int(socket.Fd()))
	}
	_, _, err := conn.WriteMsgUnix(text, rights, nil)
	return err
}

// receive reads a message, and returns the socket that came with it, if any.
func receive(conn *net.UnixConn, message any) (socket *os.File, _ error) {
	text, control := make([]byte, maxMessage), make([]byte, unix.CmsgSpace(4))
	length, controlLength, _, _, err := conn.ReadMsgUnix(text, control)
	if err != nil {
		return nil, err
	}
	if headers, _ := unix.ParseSocketControlMessage(control[:controlLength]); len(headers) > 0 {
		if descriptors, _ := unix.ParseUnixRights(&headers[0]); len(descriptors) > 0 {
			socket = os.NewFile(uintptr(descriptors[0]), "socket")
		}
	}
	if err := json.Unmarshal(text[:length], message); err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	return socket, nil
}

// newPair returns the two ends of a new stream socket.
func newPair() (one, other *os.File, _ error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	return os.NewFile(uintptr(pair[0]), "socket"), os.NewFile(uintptr(pair[1]), "socket"), nil
}

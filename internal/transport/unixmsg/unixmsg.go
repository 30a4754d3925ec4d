// Package unixmsg sends a message together with open descriptors over a Unix socket. A worker uses it to talk to the
// processes that it did not start itself: MPI shims, and its own binary inside a container.
package unixmsg

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

// MaxDescriptors is the most that Linux passes in one message.
const MaxDescriptors = 253

// Send writes one byte that carries the descriptors, and then the message as a frame.
func Send(conn *net.UnixConn, message any, descriptors ...int) error {
	var rights []byte
	if len(descriptors) > 0 {
		rights = unix.UnixRights(descriptors...)
	}
	if _, _, err := conn.WriteMsgUnix([]byte{0}, rights, nil); err != nil {
		return err
	}
	return wire.WriteFrame(conn, message)
}

// Receive reads what [Send] wrote. The caller must close the descriptors, even after an error.
func Receive(conn *net.UnixConn, message any) (descriptors []int, err error) {
	control := make([]byte, unix.CmsgSpace(4*MaxDescriptors))
	_, length, _, _, err := conn.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return nil, err
	}
	headers, _ := unix.ParseSocketControlMessage(control[:length])
	if len(headers) > 0 {
		descriptors, _ = unix.ParseUnixRights(&headers[0])
	}
	return descriptors, wire.ReadFrame(conn, message)
}

// Peer returns the pid and the user of the process at the other end.
func Peer(conn *net.UnixConn) (peer *unix.Ucred, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	closed := raw.Control(func(fd uintptr) {
		peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	})
	return peer, cmp.Or(closed, err)
}

// ByShortName reaches a socket through its folder's descriptor, as an address holds only 107 bytes.
func ByShortName(network, socket string, use func(*net.UnixAddr) error) error {
	dir, err := os.Open(filepath.Dir(socket))
	if err != nil {
		return err
	}
	defer dir.Close()
	return use(&net.UnixAddr{Net: network, Name: fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(socket))})
}

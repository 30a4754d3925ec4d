package launcher

import (
	"context"
	"errors"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/worker/mpi/shim"
)

// Listener is the worker's socket for the requests of shims and agents. It is an abstract socket, so containers on the
// host's network can reach it too. Any user can connect to such a socket, so each end checks the other's user.
type Listener struct{ listener *net.UnixListener }

// Listen opens the socket of one part, and calls handle for each caller, on a goroutine of its own.
func Listen(door string, part int, welcome func(*Caller)) (*Listener, error) {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: shim.Address(door, part)})
	if err != nil {
		return nil, err
	}
	go func() {
		for {
			conn, err := listener.AcceptUnix()
			if errors.Is(err, net.ErrClosed) {
				return
			} else if err != nil { // out of descriptors
				time.Sleep(100 * time.Millisecond)
				continue
			}
			go func() {
				if v := (&Caller{conn: conn}); v.readRequest() == nil {
					welcome(v)
				} else {
					v.Reply(shim.Reply{Code: 1, Message: "the worker did not let this process in"})
				}
			}()
		}
	}()
	return &Listener{listener}, nil
}

// Close stops accepting callers.
func (d *Listener) Close() { _ = d.listener.Close() }

// Caller is a process that has sent a request, and waits for [Caller.Reply].
type Caller struct {
	shim.Request
	Files []*os.File
	// Context ends when the process has gone, or has had its reply.
	Context context.Context
	conn    *net.UnixConn
}

func (v *Caller) readRequest() error {
	if err := checkUser(v.conn); err != nil {
		return err
	}
	_ = v.conn.SetDeadline(time.Now().Add(shim.Timeout))
	rights := make([]byte, unix.CmsgSpace(4*shim.MaxDescriptors))
	_, n, _, _, err := v.conn.ReadMsgUnix(make([]byte, 1), rights)
	if err != nil {
		return err
	}
	messages, _ := unix.ParseSocketControlMessage(rights[:n])
	for i := range messages {
		descriptors, _ := unix.ParseUnixRights(&messages[i])
		for _, fd := range descriptors {
			v.Files = append(v.Files, os.NewFile(uintptr(fd), "visitor's"))
		}
	}
	if err := v.Read(v.conn); err != nil {
		return err
	}
	_ = v.conn.SetDeadline(time.Time{})
	ctx, gone := context.WithCancel(context.Background())
	v.Context = ctx
	go func() {
		defer gone()
		_, _ = v.conn.Read(make([]byte, 1))
	}()
	return nil
}

// Reply tells the caller how to exit, and closes its files. Only the first call has any effect.
func (v *Caller) Reply(farewell shim.Reply) {
	for _, file := range v.Files {
		_ = file.Close()
	}
	_ = farewell.Write(v.conn) // it may have gone
	_ = v.conn.Close()
}

func checkUser(conn *net.UnixConn) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	if failure := raw.Control(func(fd uintptr) { err = shim.CheckUser(int(fd)) }); failure != nil {
		return failure
	}
	return err
}

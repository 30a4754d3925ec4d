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

// Listener is a socket with no file, so containers on the host's network reach it too.
// Anyone may knock there, so each side checks the other's user.
type Listener struct{ listener *net.UnixListener }

// Listen calls welcome with each visitor of one part, each on a goroutine of its own.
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

// Close lets no more in.
func (d *Listener) Close() { _ = d.listener.Close() }

// Caller is a process that waits at a door until it is dismissed.
type Caller struct {
	shim.Request
	Files []*os.File
	// Context ends when the process has gone, or has been dismissed.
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

// Reply lets the visitor exit, and closes its files. Only the first call counts.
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

package launcher

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"time"

	"github.com/sortie-hpc/sortie/internal/transport/unixmsg"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/shim"
)

// Listen opens one part's socket for the requests of shims and agents, and calls handle for each caller, on a goroutine
// of its own. The socket is abstract, so containers on the host's network can reach it too. Any user can connect to
// such a socket, so each end checks the other's user.
func Listen(prefix string, part int, handle func(*Caller)) (io.Closer, error) {
	listener, err := net.ListenUnix("unix", shim.Address(prefix, part))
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
				if c := (&Caller{conn: conn}); c.readRequest() == nil {
					handle(c)
				} else {
					c.Reply(shim.Reply{Code: 1, Message: "the worker could not read the request of this process"})
				}
			}()
		}
	}()
	return listener, nil
}

// Caller is a process that has sent a request, and waits for [Caller.Reply].
type Caller struct {
	shim.Request
	Files []*os.File
	// Context ends when the process has gone, or has had its reply.
	Context context.Context
	conn    *net.UnixConn
}

func (c *Caller) readRequest() error {
	if err := shim.CheckUser(c.conn); err != nil {
		return err
	}
	_ = c.conn.SetDeadline(time.Now().Add(shim.Timeout))
	descriptors, err := unixmsg.Receive(c.conn, &c.Request)
	for _, fd := range descriptors {
		c.Files = append(c.Files, os.NewFile(uintptr(fd), "caller's"))
	}
	if err != nil {
		return err
	}
	_ = c.conn.SetDeadline(time.Time{})
	ctx, gone := context.WithCancel(context.Background())
	c.Context = ctx
	go func() {
		defer gone()
		_, _ = c.conn.Read(make([]byte, 1))
	}()
	return nil
}

// Reply tells the caller how to exit, and closes its files. Only the first call has any effect.
func (c *Caller) Reply(reply shim.Reply) {
	for _, file := range c.Files {
		_ = file.Close()
	}
	_ = unixmsg.Send(c.conn, reply) // it may have gone
	_ = c.conn.Close()
}

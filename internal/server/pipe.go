package server

import (
	"context"
	"net"
)

// pipeListener connects a client to a server in the same process, for as long as that process lives.
type pipeListener chan net.Conn

func (l pipeListener) dial(context.Context) (net.Conn, error) {
	ours, theirs := net.Pipe()
	l <- theirs
	return ours, nil
}

func (l pipeListener) Accept() (net.Conn, error) { return <-l, nil }

func (pipeListener) Close() error { return nil }

func (pipeListener) Addr() net.Addr { return &net.UnixAddr{Net: "pipe"} }

// Package sockets connects Python processes to running calls, for actors and streams. Start with [Gateway].
//
// Each worker and each bridge has a gateway, which Python reaches through a Unix socket: see
// python/sortie/_node/sockets.py. A call tells its worker's gateway that it listens. A process that wants to reach the
// call asks its own gateway, which asks the server where the call runs. If that is on the same host, the two get the
// ends of one socket pair, and no Go is in their way. Otherwise each gets a socket that its gateway joins to a stream
// between the two hosts.
package sockets

import (
	"context"
	"crypto/rand"
	"errors"
	"log"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/peer"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/unixmsg"
)

// Variable holds the path of the worker's gateway, in the environment of a call.
const Variable = "SORTIE_WORKER_SOCKET"

// checkInterval is how often a worker looks whether a cleaner of /tmp has removed its gateway's file.
const checkInterval = 3 * time.Second

// Server is what a gateway needs of the cluster's server.
type Server interface {
	Place(context.Context, task.JobID, api.PlaceQuestion) (api.Place, error)
}

// Gateway serves the Python processes of one worker or one script.
type Gateway struct {
	server    Server
	peers     *peer.Client
	token     string     // of its worker
	listeners *listeners // nil in a bridge, where no call runs
}

// ForWorker returns a worker's gateway, which at once answers other hosts on the worker's port.
func ForWorker(server Server, peers *peer.Client, port *peer.Port) *Gateway {
	g := &Gateway{server: server, peers: peers, token: port.Peer().Token, listeners: newListeners()}
	port.HandleFunc(streamPattern, g.listeners.serveStream)
	return g
}

// PathIn is the path of a worker's gateway in the worker's private folder.
func PathIn(folder string) string { return filepath.Join(folder, "gateway") }

// ServeAt serves a socket at a path for ever, and makes it again whenever it has been removed. MakeFolder must make the
// path's folder, and make sure that it is private.
func (g *Gateway) ServeAt(path string, makeFolder func() error) {
	var socket *net.UnixListener
	for logged := false; ; time.Sleep(checkInterval) {
		if _, err := os.Lstat(path); err == nil {
			continue
		}
		if socket != nil {
			_ = socket.Close()
		}
		err := makeFolder()
		if err == nil {
			socket, err = listenAt(path)
		}
		if err == nil {
			go g.accept(socket)
		} else if !logged {
			log.Printf("cannot listen on %s (%v), so actors and streams do not work on this node", path, err)
		}
		logged = err != nil
	}
}

func listenAt(path string) (socket *net.UnixListener, err error) {
	err = unixmsg.ByShortName(network, path, func(address *net.UnixAddr) error {
		socket, err = net.ListenUnix(network, address)
		return err
	})
	if err == nil {
		socket.SetUnlinkOnClose(false) // its short name means nothing any more
	}
	return socket, err
}

// ServeScript serves a script's own gateway until ctx ends, and returns its name. The socket has no file, so that
// nothing is left behind when the script is killed. Any user can therefore dial it, and is refused.
func ServeScript(ctx context.Context, server Server, peers *peer.Client) (name string, _ error) {
	name = "@sortie-" + rand.Text()
	socket, err := net.ListenUnix(network, &net.UnixAddr{Net: network, Name: name})
	if err != nil {
		return "", err
	}
	context.AfterFunc(ctx, func() { _ = socket.Close() })
	go (&Gateway{server: server, peers: peers}).accept(socket)
	return name, nil
}

// isOwnUser also holds for root, which a task may be in a container, and which needs no gateway to act as the user.
func isOwnUser(conn *net.UnixConn) bool {
	other, err := unixmsg.Peer(conn)
	return err == nil && (int(other.Uid) == os.Geteuid() || other.Uid == 0)
}

func (g *Gateway) accept(socket *net.UnixListener) {
	for {
		conn, err := socket.AcceptUnix()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			time.Sleep(50 * time.Millisecond) // out of descriptors, until some connection ends
		case isOwnUser(conn): // a private folder is not enough, as some file systems keep no modes
			go g.serve(conn)
		default:
			_ = conn.Close()
		}
	}
}

func (g *Gateway) serve(conn *net.UnixConn) {
	defer conn.Close()
	var r request
	if _, err := receive(conn, &r); err != nil {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		defer cancel()
		_, _ = conn.Read(make([]byte, 1)) // the caller sends nothing more, so this ends when the caller has gone
	}()
	if g.listeners == nil {
		r.Waiter = nil // if the script is a task, it may be one of another cluster, and its bridge speaks for it
	}
	switch {
	case r.Action == "connect":
		g.connect(ctx, conn, &r)
	case r.Action == "wait":
		g.announceWait(ctx, &r)
	case r.Action == "listen" && g.listeners != nil:
		g.listeners.hold(ctx, conn, r.Target)
	case r.Action == "take" && g.listeners != nil:
		g.listeners.serveLocal(ctx, conn, r.Target)
	}
}

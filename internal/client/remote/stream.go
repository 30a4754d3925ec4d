package remote

import (
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/sortie-hpc/sortie/internal/transport/ssh"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

const (
	// protocol must change whenever the messages between the two ends change.
	protocol = "1"
	// window is twice the window of ssh. With more bytes in flight, a request on a slow link would time out.
	window = 4 << 20
)

// streamConfig leaves it to ssh to decide that a link is dead, because a new login may need a second factor.
func streamConfig() *yamux.Config {
	config := yamux.DefaultConfig()
	config.EnableKeepAlive = false
	config.StreamOpenTimeout, config.ConnectionWriteTimeout = 0, 24*time.Hour
	config.MaxStreamWindowSize = window
	config.LogOutput = io.Discard
	return config
}

// pipes joins a session's two directions.
type pipes struct {
	io.Reader
	io.WriteCloser
}

// Serve is the far end of a [Link], on standard input and output, and returns when the link ends.
// The function answer gets each stream's request. If it also returns a connection, the stream is joined to it.
func Serve[Request, Reply any](answer func(Request) (Reply, net.Conn)) error {
	fmt.Printf("\n%s%s\n", ssh.Mark, protocol)
	session, err := yamux.Server(pipes{os.Stdin, os.Stdout}, streamConfig())
	if err != nil {
		return err
	}
	for stream, err := session.Accept(); err == nil; stream, err = session.Accept() {
		go func() {
			defer stream.Close()
			var request Request
			if err := wire.ReadFrame(stream, &request); err != nil {
				return
			}
			reply, onward := answer(request)
			_ = wire.WriteFrame(stream, reply)
			if onward != nil {
				Join(stream, onward)
			}
		}()
	}
	return nil
}

// Join copies bytes both ways until far has no more to send. It closes far when near ends; the caller closes near.
func Join(near, far net.Conn) {
	go func() {
		defer far.Close()
		_, _ = io.Copy(far, near)
	}()
	_, _ = io.Copy(near, far)
}

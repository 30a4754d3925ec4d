package conn

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/server/links"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

// ReadSaved reads the results that a worker saved when it gave up waiting for a server, as if they came on a link.
// The file holds a greeting, which gives its protocol, and then the frames of one connection.
func (h *Host) ReadSaved(path string, arrive func(links.Arrival)) (*links.Link, error) {
	c := newConn(nil)
	l := links.New(c)
	file, err := os.Open(path)
	if err != nil {
		return l, err
	}
	defer file.Close()
	var greeting protocol.Greeting
	if err := wire.ReadFrame(file, &greeting); err != nil {
		return l, err
	}
	if greeting.Protocol > protocol.Version { // older ones can be read, as a worker's frames have only gained fields
		return l, fmt.Errorf("it was written by sortie %s", greeting.Release)
	}
	if err := h.receive(c, l, bufio.NewReader(file), arrive); !errors.Is(err, io.EOF) {
		return l, err
	}
	return l, nil
}

package server

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

// takeParcels reads the results that workers left behind when they gave up waiting for a server.
// A parcel is a greeting, which gives its protocol, and then the frames of a connection.
func (s *Server) takeParcels() {
	for _, path := range s.Dir.SavedResults() {
		if s.health.trouble() != nil {
			return
		}
		l, answer := newLink(nil), &earlyAnswers{}
		err := s.readParcel(l, path)
		var taken bool
		if s.ask(answer.context(context.Background()), func() { taken = !s.quit && !l.mustResend }) != nil || !taken || answer.unsafe {
			return
		}
		if err == nil {
			_ = os.Remove(path)
		} else {
			s.Log.Printf("cannot read all of %s, so some of its tasks may run again: %v", path, err)
			_ = os.Rename(path, path+".unread")
		}
	}
}

func (s *Server) readParcel(l *link, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	var greeting protocol.Greeting
	if err := wire.ReadFrame(file, &greeting); err != nil {
		return err
	}
	if greeting.Protocol > protocol.Version { // what a worker sends has only ever gained fields
		return fmt.Errorf("it was written by sortie %s", greeting.Release)
	}
	if err := s.receive(l, bufio.NewReader(file)); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

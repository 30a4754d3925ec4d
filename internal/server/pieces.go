package server

import (
	"errors"
	"io/fs"
	"time"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/store/blobs"
)

// blockedPoll is how often one who waits for the disk looks whether the loop has given that up.
const blockedPoll = 100 * time.Millisecond

// unstored is a value that a worker sent, and that is not on the disk.
type unstored struct {
	blob string
	size int64
	// failure is a [tooLargeError], or that of a write, or nil if none was tried.
	failure error
}

// pieceWriter makes blobs of the pieces that come on one connection.
type pieceWriter struct {
	server *Server
	drafts map[string]*blobs.Draft
}

// take returns the values that it could not store. It does not wait for a disk that has hung, as the worker's reports come behind.
func (p *pieceWriter) take(pieces []protocol.Piece) (missed []unstored) {
	if len(pieces) == 0 {
		return nil
	}
	if p.drafts == nil {
		p.drafts = map[string]*blobs.Draft{}
	}
	if !p.server.health.blocked() {
		writer, done := *p, make(chan []unstored, 1)
		go func() { done <- writer.writeAll(pieces) }()
		for !p.server.health.blocked() {
			select {
			case missed = <-done:
				return missed
			case <-time.After(blockedPoll):
			}
		}
		p.drafts = nil
		go func() {
			<-done
			writer.discard()
		}()
	}
	p.close()
	for _, piece := range pieces {
		// It is judged when it comes again. Until then its size must not count as room to wait for.
		missed = append(missed, unstored{blob: piece.Blob})
	}
	return missed
}

func (p *pieceWriter) writeAll(pieces []protocol.Piece) (missed []unstored) {
	for i := range pieces {
		piece := &pieces[i]
		if stored, err := p.write(piece); !stored {
			missed = append(missed, unstored{piece.Blob, piece.Size, err})
		}
	}
	return missed
}

func (p *pieceWriter) write(piece *protocol.Piece) (stored bool, err error) {
	s, draft := p.server, p.drafts[piece.Blob]
	if draft == nil {
		if s.blobs.Has(piece.Job, piece.Blob) { // an earlier connection brought it, and its name is its attempt's
			return true, nil
		}
		if piece.Offset > 0 {
			return false, nil
		}
		if never := s.neverFits(piece.Size, 0, nil); never != nil {
			return false, never
		}
		draft, err = s.blobs.Begin(piece.Job, piece.Blob)
	}
	if err == nil {
		p.drafts[piece.Blob] = draft
		_, err = draft.WriteAt(piece.Data, piece.Offset)
	}
	if err == nil && piece.Last {
		err = draft.Keep()
	} else if err != nil && draft != nil {
		draft.Discard()
	}
	if err != nil || piece.Last {
		delete(p.drafts, piece.Blob)
	}
	if err == nil || errors.Is(err, fs.ErrNotExist) { // its job has gone meanwhile, or a purge took the draft
		return err == nil, nil
	}
	if never := s.neverFits(piece.Size, piece.Offset, err); never != nil {
		return false, never
	}
	return false, err
}

func (p *pieceWriter) discard() {
	for _, draft := range p.drafts {
		draft.Discard()
	}
}

// close discards the unfinished drafts, and does not wait for that.
func (p *pieceWriter) close() {
	if writer := *p; len(p.drafts) > 0 {
		go writer.discard()
	}
	p.drafts = nil
}

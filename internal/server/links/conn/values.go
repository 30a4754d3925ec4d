package conn

import (
	"cmp"
	"errors"
	"io/fs"
	"time"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/server/links"
	"github.com/sortie-hpc/sortie/internal/server/storage"
	"github.com/sortie-hpc/sortie/internal/store/blobs"
	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/task"
)

// valueWriter stores the large values of calls, which come in pieces on one connection.
type valueWriter struct {
	files       *storage.Files
	diskBlocked func() bool
	drafts      drafts
	// written gets the result of the writes that are under way. It is nil between writes.
	written chan []links.Unstored
}

// drafts has the values that are partly written, by name.
type drafts map[string]*blobs.Draft

// store writes some pieces, and returns the values that it could not store.
// It stops waiting for a disk that is blocked, because the worker's reports come behind the pieces.
func (w *valueWriter) store(pieces []protocol.Piece) (unstored []links.Unstored) {
	if len(pieces) == 0 {
		return nil
	}
	for !w.diskBlocked() {
		if w.written == nil {
			open, written := w.drafts, make(chan []links.Unstored, 1)
			w.written = written
			go func() { written <- open.writeAll(w.files, pieces) }()
		}
		select {
		case unstored = <-w.written:
			w.written = nil
			return unstored
		case <-time.After(blockedPoll):
		}
	}
	w.abandon()
	for _, piece := range pieces {
		// The value is judged when it comes again. Until then its size must not count as space to wait for.
		unstored = append(unstored, links.Unstored{Blob: piece.Blob})
	}
	return unstored
}

// abandon discards the unfinished values once any write has returned, and does not wait for that.
func (w *valueWriter) abandon() {
	open, written := w.drafts, w.written
	w.drafts, w.written = drafts{}, nil
	go func() {
		if written != nil {
			<-written
		}
		for _, draft := range open {
			draft.Discard()
		}
	}()
}

func (d drafts) writeAll(files *storage.Files, pieces []protocol.Piece) (unstored []links.Unstored) {
	for i := range pieces {
		stored, err := d.write(files, &pieces[i])
		if stored {
			continue
		}
		value := links.Unstored{Blob: pieces[i].Blob, Size: pieces[i].Size}
		if errors.Is(err, storage.ErrNeverFits) {
			value.Fatal = &task.Ending{Cause: task.Exited, ExitCode: program.CodeOtherFault, Reason: err.Error()}
		} else {
			value.Failure = err
		}
		unstored = append(unstored, value)
	}
	return unstored
}

// write returns no error for a piece that is not stored through no fault of the disk.
func (d drafts) write(files *storage.Files, piece *protocol.Piece) (stored bool, err error) {
	draft := d[piece.Blob]
	if draft == nil {
		// An earlier connection may have brought the value. The name is unique to its attempt, so it is the same value.
		if files.Blobs.Has(piece.Job, piece.Blob) {
			return true, nil
		}
		if piece.Offset > 0 { // an earlier piece was not stored
			return false, nil
		}
		if err := files.CheckFits(piece.Size, 0, nil); err != nil {
			return false, err
		}
		draft, err = files.Blobs.Begin(piece.Job, piece.Blob)
	}
	if err == nil {
		d[piece.Blob] = draft
		_, err = draft.WriteAt(piece.Data, piece.Offset)
	}
	if err == nil && piece.Last {
		err = draft.Keep()
	} else if err != nil && draft != nil {
		draft.Discard()
	}
	if err != nil || piece.Last {
		delete(d, piece.Blob)
	}
	if err == nil || errors.Is(err, fs.ErrNotExist) { // the job was forgotten meanwhile, or a purge deleted the draft
		return err == nil, nil
	}
	return false, cmp.Or(files.CheckFits(piece.Size, piece.Offset, err), err)
}

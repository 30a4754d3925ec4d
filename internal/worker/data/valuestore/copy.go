package valuestore

import (
	"errors"
	"io"
	"os"
	"sync"

	"github.com/sortie-hpc/sortie/internal/protocol"
)

// AddCopy adds the content of a file as a copy that is not kept, if there is room for it within the budget.
func (s *Store) AddCopy(id protocol.ValueID, path string) {
	info, err := os.Stat(path)
	if err != nil {
		return
	}
	for _, f := range s.folders() {
		draft, err := s.create(f, info.Size(), s.space.measure(f).budget)
		if err == nil && draft.fill(copyOf(path)) == nil {
			draft.add(id, false).Release()
			return
		}
	}
}

// copyOf returns a function that writes the content of a file.
func copyOf(path string) func(*os.File) error {
	return func(to *os.File) error {
		from, err := os.Open(path)
		if err != nil {
			return err
		}
		defer from.Close()
		return copyInPieces(to, from)
	}
}

// A piece is large enough to make system calls rare, and small enough to stay in a core's cache.
var pieces = sync.Pool{New: func() any { return new([512 << 10]byte) }}

// copyInPieces is [io.Copy] with whole pieces, whereas a TLS connection gives only 16 KB at a time.
func copyInPieces(to io.Writer, from io.Reader) error {
	piece := pieces.Get().(*[512 << 10]byte)
	defer pieces.Put(piece)
	for filled := 0; ; {
		n, err := from.Read(piece[filled:])
		filled += n
		ended := errors.Is(err, io.EOF)
		if err != nil && !ended {
			return err
		}
		if filled < len(piece) && !ended {
			continue
		}
		_, err = to.Write(piece[:filled])
		if err != nil || ended {
			return err
		}
		filled = 0
	}
}

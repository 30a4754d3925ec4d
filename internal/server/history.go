package server

import (
	"github.com/sortie-hpc/sortie/internal/codec"
	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/output"
	"github.com/sortie-hpc/sortie/internal/task"
)

// history is the core's view of the store.
type history struct{ *Server }

func (h history) Add(job task.JobID, id core.AttemptID, past *core.Past) core.Ref {
	if u := h.underway[id]; u != nil {
		delete(h.underway, id)
		for part := range past.Products {
			past.Products[part].Stdout.Chunks = h.storeUnread(job, u.products[part].Stdout.Chunks)
			past.Products[part].Stderr.Chunks = h.storeUnread(job, u.products[part].Stderr.Chunks)
		}
	}
	h.entry = codec.Append(h.entry[:0], past)
	return h.store.Append(job, output.Output, h.entry)
}

func (h history) AddValue(job task.JobID, data []byte) core.Ref {
	return h.store.Append(job, output.Arguments, data)
}

func (h history) addOutput(job task.JobID, data []byte) core.Ref {
	place := h.store.Append(job, output.Output, data)
	h.core.NoteOutput(job, place)
	return place
}

// readPast may be called from any goroutine.
func (s *Server) readPast(ref core.Ref) (*core.Past, error) {
	entry, err := s.store.Read(ref)
	if err != nil {
		return nil, err
	}
	past := &core.Past{}
	return past, codec.DecodeStrictly(entry, past)
}

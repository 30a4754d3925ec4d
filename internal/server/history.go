package server

import (
	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/store/history"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/codec"
)

// history is the core's view of the store.
type historyStore struct{ *Server }

func (h historyStore) Add(job task.JobID, id protocol.AttemptID, past *core.Past) protocol.Ref {
	if u := h.underway[id]; u != nil {
		delete(h.underway, id)
		for part := range past.Products {
			past.Products[part].Stdout.Chunks = h.storeUnread(job, u.products[part].Stdout.Chunks)
			past.Products[part].Stderr.Chunks = h.storeUnread(job, u.products[part].Stderr.Chunks)
		}
	}
	h.entry = codec.Append(h.entry[:0], past)
	return h.store.Append(job, history.Output, h.entry)
}

func (h historyStore) AddValue(job task.JobID, data []byte) protocol.Ref {
	return h.store.Append(job, history.Arguments, data)
}

func (h historyStore) addOutput(job task.JobID, data []byte) protocol.Ref {
	place := h.store.Append(job, history.Output, data)
	h.core.NoteOutput(job, place)
	return place
}

// readPast may be called from any goroutine.
func (s *Server) readPast(ref protocol.Ref) (*core.Past, error) {
	entry, err := s.store.Read(ref)
	if err != nil {
		return nil, err
	}
	past := &core.Past{}
	return past, codec.DecodeStrictly(entry, past)
}

package pmi1

import (
	"strings"

	"github.com/sortie-hpc/sortie/internal/protocol/barrier"
)

// entryCost is about what a map spends on an entry, so that tiny keys are bounded too.
const entryCost = 48

// store is a part's copy of the key-value space.
type store struct {
	values map[string]string
	bytes  int
	fresh  []byte // local puts that the other parts have not been sent, as in Signal.Puts
}

// set reports whether the store is still within its bound.
func (s *store) set(key, value string) bool {
	if old, ok := s.values[key]; ok {
		s.bytes += len(value) - len(old)
	} else {
		s.bytes += entryCost + len(key) + len(value)
	}
	// The copies let go of the line or the signal that these were cut from.
	s.values[strings.Clone(key)] = strings.Clone(value)
	return s.bytes <= barrier.MaxPuts
}

func (s *store) put(key, value string) bool {
	s.fresh = append(s.fresh, key+" "+value+"\n"...)
	return s.set(key, value) && len(s.fresh) <= barrier.MaxPuts
}

func (s *store) takeFresh() []byte {
	fresh := s.fresh
	s.fresh = nil
	return fresh
}

// merge takes in everyone's puts. All parts apply them in one order, so they agree on a key put twice.
func (s *store) merge(puts []byte) bool {
	for line := range strings.Lines(string(puts)) {
		key, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
		if !s.set(key, value) {
			return false
		}
	}
	return true
}

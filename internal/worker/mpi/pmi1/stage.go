package pmi1

import (
	"bytes"
	"regexp"
)

// Stage is how far a rank has come in MPI's start-up.
type Stage int32

// The stages.
const (
	NotBegun Stage = iota
	Begun          // and has not yet come to meet the others
	Meeting        // waits for the others
	Started
	Finishing // has come to MPI_Finalize or MPI_Abort
)

// Stage returns the stage of a local rank. Start-up may take several barriers, each of which exchanges keys. A barrier
// without keys belongs to MPI_Finalize, where a rank may rightly wait for hours.
func (e *Engine) Stage(rank int) Stage {
	r := e.local(rank)
	exchanging := e.release.Round == 0 || len(e.entry.Puts) > 0 || len(e.store.fresh) > 0
	switch {
	case r.phase == silent:
		return NotBegun
	case r.phase == finalized || r.exited || !exchanging:
		return Started
	case r.waiting:
		return Meeting
	default:
		return Begun
	}
}

// Observe returns the stage that follows some traffic, in either direction, between a rank and another PMI-1 or PMI-2
// server.
func (s Stage) Observe(traffic []byte) Stage {
	said := func(one, two string) bool {
		return bytes.Contains(traffic, []byte(one)) || bytes.Contains(traffic, []byte(two))
	}
	switch {
	case said("cmd=finalize", "cmd=abort"):
		return Finishing
	case said("cmd=barrier_out", "cmd=kvs-fence-response"):
		return max(s, Started)
	case said("cmd=barrier_in", "cmd=kvs-fence"):
		return max(s, Meeting)
	default:
		return max(s, Begun)
	}
}

var abortRequest = regexp.MustCompile(`cmd=abort(?:.* exitcode=(-?\d+))?`)

// FindAbort returns the abort that a rank has asked another server for, or nil.
func FindAbort(rank int, traffic []byte) *Abort {
	match := abortRequest.FindSubmatch(traffic)
	if match == nil {
		return nil
	}
	return &Abort{Rank: rank, Code: abortCode(string(match[1]))}
}

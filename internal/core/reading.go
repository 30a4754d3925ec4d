package core

import (
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

func (j *job) reading() protocol.Reading {
	switch {
	case j.Spec.Python != nil: // a script may come back for the results of a detached executor
		return protocol.ReadAtEnd
	case !j.Attached:
		return protocol.Unread
	case len(j.Phases) == 1:
		return protocol.ReadLive
	default:
		return protocol.ReadAtEnd
	}
}

const (
	// maxBacklog is how much output of ended tasks may wait for their client before no more of them start.
	maxBacklog = 256 << 20
	// backlogStep is the precision to which that is counted.
	backlogStep = 1 << 20
)

// backlog counts the output that a job's client has yet to read. A restart forgets it.
type backlog struct {
	steps []backlogEntry
	bytes int64
}

// backlogEntry is the output of the results before a cursor, and after those of the entry before.
type backlogEntry struct {
	cursor int
	bytes  int64
}

func (b *backlog) add(cursor int, past *Past) {
	var bytes int64
	for _, product := range past.Products {
		bytes += product.Stdout.Size() + product.Stderr.Size()
	}
	if bytes == 0 {
		return
	}
	if len(b.steps) == 0 || b.steps[len(b.steps)-1].bytes >= backlogStep {
		b.steps = append(b.steps, backlogEntry{})
	}
	last := &b.steps[len(b.steps)-1]
	last.cursor, last.bytes, b.bytes = cursor, last.bytes+bytes, b.bytes+bytes
}

func (j *job) waitsForReader() bool { return j.Attached && j.backlog.bytes > maxBacklog }

// ResultsRead says that a job's client has read the results before a cursor, with their output.
func (s *State) ResultsRead(id task.JobID, cursor int) {
	j := s.Jobs[id]
	waited, b := j.waitsForReader(), &j.backlog
	for len(b.steps) > 0 && b.steps[0].cursor <= cursor {
		b.steps, b.bytes = b.steps[1:], b.bytes-b.steps[0].bytes
	}
	if waited && !j.waitsForReader() {
		s.unpark(j)
	}
}

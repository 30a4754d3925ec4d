package core

import (
	"slices"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// stored says that a job has output in a segment.
type stored struct {
	Job     task.JobID       `cbor:"Job"`
	Segment protocol.Segment `cbor:"Segment"`
}

// NoteOutput keeps the segment of some output for as long as its job is kept.
func (s *State) NoteOutput(job task.JobID, place protocol.Ref) {
	if _, known := slices.BinarySearch(s.Jobs[job].Segments, place.Segment()); !known {
		s.record(Record{Stored: &stored{job, place.Segment()}})
	}
}

// restateOutput names the segments of an attempt's chunks in the commit of its end, so that a repair which saves the one saves the other.
func (s *State) restateOutput(job task.JobID, past *Past) {
	var last protocol.Segment
	for i := range past.Products {
		for _, chunk := range slices.Concat(past.Products[i].Stdout.Chunks, past.Products[i].Stderr.Chunks) {
			if segment := chunk.Ref.Segment(); chunk.Ref != 0 && segment != last {
				last = segment
				s.record(Record{Stored: &stored{job, segment}})
			}
		}
	}
}

func (s *State) addSegment(j *job, segment protocol.Segment) {
	if position, known := slices.BinarySearch(j.Segments, segment); !known {
		j.Segments, s.LastSegment = slices.Insert(j.Segments, position, segment), max(s.LastSegment, segment)
	}
}

// UsedSegments lists the segments that something refers to. Each has its job, or 0 if several share it.
func (s *State) UsedSegments() map[protocol.Segment]task.JobID {
	used := map[protocol.Segment]task.JobID{}
	use := func(segment protocol.Segment, job task.JobID) {
		if other, found := used[segment]; found && other != job {
			job = 0
		}
		used[segment] = job
	}
	for _, j := range s.Jobs {
		for _, segment := range j.Segments {
			use(segment, j.ID)
		}
		for segment := range j.arguments {
			use(segment, j.ID)
		}
	}
	for _, f := range s.freed {
		if s.Jobs[f.job] != nil {
			use(f.segment, f.job)
		}
	}
	return used
}

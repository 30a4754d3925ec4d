package server

import (
	"errors"
	"fmt"
	"slices"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/task"
)

// When the disk has no room for an attempt's output or values, the server drops them and postpones
// the attempt's report. Its worker keeps everything until the report is acknowledged, and sends it
// all again on a new connection. So once there is room, the server only has to close the old one.

// postponed is a report that came without all that its attempt made.
type postponed struct {
	report  *protocol.Report
	dropped [2]int64 // bytes of stdout and stderr
}

type partKey struct {
	attempt protocol.AttemptID
	worker  placement.WorkerID
}

// noteUnstored takes the values that a link's frame brought in vain.
func (s *Server) noteUnstored(l *link, values []unstored) {
	for _, value := range values {
		if _, known := l.unstored[value.blob]; known {
			continue
		}
		l.unstored[value.blob] = value
		if _, never := errors.AsType[*tooLargeError](value.failure); !never && value.failure != nil {
			s.noteWriteFailure(value.failure)
		}
	}
}

// checkValues fails a call whose value can never be stored. It reports whether a value is still to come, and how large.
func checkValues(l *link, report *protocol.Report) (lacking bool, bytes int64) {
	if len(l.unstored) == 0 {
		return false, 0
	}
	var never error
	for _, value := range report.Product.Values {
		if missed, found := l.unstored[value.Blob]; found {
			delete(l.unstored, value.Blob)
			if lacking, bytes = true, bytes+missed.size; errors.As(missed.failure, new(*tooLargeError)) {
				never = missed.failure
			}
		}
	}
	if never != nil {
		ending := &report.Ending
		ending.Cause, ending.ExitCode, ending.Reason, report.Product.Values = task.Exited, program.CodeOtherFault, never.Error(), nil
		return false, 0
	}
	return lacking, bytes
}

func (s *Server) postpone(l *link, p postponed, valueBytes int64) {
	id := p.report.Attempt
	s.postponed[partKey{id, l.worker}], l.mustResend = p, true
	s.core.Postpone(id, l.worker)
	s.health.need(s.core.TaskOf(id), valueBytes+p.dropped[0]+p.dropped[1])
}

// tendPostponed ends the attempts that were canceled while they waited, and has the rest sent again once there is room.
func (s *Server) tendPostponed() {
	for key, p := range s.postponed {
		if !slices.Contains(s.core.Parts(key.attempt), key.worker) {
			delete(s.postponed, key)
		} else if s.core.Canceled(key.attempt) {
			delete(s.postponed, key)
			s.takeReport(key.worker, p.canceled())
		}
	}
	if backlog, _ := s.store.Backlog(); s.health.trouble() != nil || backlog > slowBacklog {
		return
	}
	for id, l := range s.links {
		if l.mustResend {
			s.Log.Printf("worker %d is to connect again, and send what the disk could not take", id)
			delete(s.links, id)
			l.close()
			s.core.Redialing(id)
		}
	}
}

// canceled is the report of an attempt that may have succeeded, but whose result is not whole.
func (p postponed) canceled() *protocol.Report {
	report := p.report
	report.Ending.Cause, report.Ending.Reason = task.Stopped, "it was canceled while its result waited for room on the disk"
	report.Product.Values = nil
	for i, stream := range []*protocol.Stream{&report.Product.Stdout, &report.Product.Stderr} {
		if p.dropped[i] > 0 {
			note := fmt.Sprintf("\n[sortie: %s of output is missing here, as the disk had no room for it]\n", task.FormatBytes(p.dropped[i]))
			stream.Rest = append([]byte(note), stream.Rest...)
		}
	}
	return report
}

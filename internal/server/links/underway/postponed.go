package underway

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/server/links"
	"github.com/sortie-hpc/sortie/internal/task"
)

// When the disk has no space for an attempt's output or values, the server drops them and postpones the attempt's
// report. The worker keeps everything until the report is acknowledged, and sends it all again on a new connection.
// So once there is space, the server only has to close the old connection.

// postponedReport is a report that came without all that its attempt made.
// It is kept only in case the task is canceled before the worker has sent everything again.
type postponedReport struct {
	report  *protocol.Report
	dropped [2]int64 // bytes of stdout and stderr
}

// checkValues reports whether some value of a call is still to come, and how many bytes those values have.
// If a value can never be stored, checkValues turns the report into that of a failure.
func checkValues(l *links.Link, report *protocol.Report) (lacking bool, bytes int64) {
	var fatal *task.Ending
	for _, value := range report.Product.Values {
		missed, found := l.Unstored[value.Blob]
		if !found {
			continue
		}
		delete(l.Unstored, value.Blob)
		lacking = true
		bytes += missed.Size
		fatal = cmp.Or(missed.Fatal, fatal)
	}
	if fatal == nil {
		return lacking, bytes
	}
	report.Ending.Cause, report.Ending.ExitCode, report.Ending.Reason = fatal.Cause, fatal.ExitCode, fatal.Reason
	report.Product.Values = nil
	return false, 0
}

func (u *Attempts) postpone(l *links.Link, p postponedReport, valueBytes int64) {
	id := p.report.Attempt
	u.postponed[partID{id, l.Worker}] = p
	l.MustResend = true
	u.config.Core.Attempts.Postpone(id, l.Worker)
	u.config.Disk.NoteNeed(u.config.Core.View.TaskOf(id), valueBytes+p.dropped[0]+p.dropped[1])
}

// EndCanceled ends the attempts that were canceled while their reports were postponed,
// and forgets the reports of attempts that have ended in another way. It goes in order, so a simulated run repeats.
func (u *Attempts) EndCanceled() {
	for _, id := range slices.SortedFunc(maps.Keys(u.postponed), partID.compare) {
		if !slices.Contains(u.config.Core.View.Parts(id.attempt), id.worker) {
			delete(u.postponed, id)
		} else if u.config.Core.View.Canceled(id.attempt) {
			u.complete(id.worker, u.postponed[id].asCanceled())
		}
	}
}

// asCanceled rewrites the report. The attempt may have succeeded, but its result is not whole.
func (p postponedReport) asCanceled() *protocol.Report {
	const note = "\n[sortie: %s of output is missing here, as the disk had no room for it]\n"
	p.report.Ending.Cause = task.Stopped
	p.report.Ending.Reason = "it was canceled while its result waited for room on the disk"
	p.report.Product.Values = nil
	for i, last := range streamsOf(&p.report.Product) {
		if p.dropped[i] > 0 {
			last.Rest = append(fmt.Appendf(nil, note, task.FormatBytes(p.dropped[i])), last.Rest...)
		}
	}
	return p.report
}

// partID names one worker's part of an attempt.
type partID struct {
	attempt protocol.AttemptID
	worker  placement.WorkerID
}

func (p partID) compare(other partID) int {
	return cmp.Or(cmp.Compare(p.attempt, other.attempt), cmp.Compare(p.worker, other.worker))
}

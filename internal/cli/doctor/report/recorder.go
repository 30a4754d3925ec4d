package report

import (
	"cmp"
	"context"
	"fmt"
	"time"
)

// QuietWait is how long a wait may last before the user is told about it.
const QuietWait = 3 * time.Second

// Check looks at one thing. If that thing does not apply, the check returns a finding with no verdict.
type Check func(context.Context) Finding

// Recorder runs checks, and keeps their findings.
type Recorder struct {
	Found    func(Finding) // gets each finding at once
	Progress func(string)  // gets each note

	findings []Finding
}

// Check runs a check, records its finding, and reports whether the checks that depend on it may follow.
// A check that ctx interrupts counts for nothing.
func (r *Recorder) Check(ctx context.Context, name string, check Check) (passed bool) {
	if ctx.Err() != nil {
		return false
	}
	began := time.Now()
	finding := check(ctx)
	if ctx.Err() == nil && finding.Verdict != "" {
		finding.Check = cmp.Or(finding.Check, name)
		finding.Seconds = time.Since(began).Round(time.Millisecond).Seconds()
		r.findings = append(r.findings, finding)
		r.Found(finding)
	}
	return ctx.Err() == nil && !finding.Failed()
}

// Findings returns the findings so far, in order. The result is never nil.
func (r *Recorder) Findings() []Finding { return append([]Finding{}, r.findings...) }

// Note tells the user what is going on.
func (r *Recorder) Note(format string, values ...any) { r.Progress(fmt.Sprintf(format, values...)) }

// NoteIfSlow gives a note after [QuietWait], unless the timer is stopped first.
func (r *Recorder) NoteIfSlow(format string, values ...any) *time.Timer {
	return time.AfterFunc(QuietWait, func() { r.Note(format, values...) })
}

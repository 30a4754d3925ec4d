// Package report holds what the doctor finds, and writes it for people. A [Check] returns a [Finding], and
// the [Recorder] collects them. The JSON form of a [Report] is stable.
package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/task"
)

// Verdict is how a check came out. Only a Fault makes the doctor fail.
type Verdict string

// The verdicts.
const (
	OK      Verdict = "ok"
	Warning Verdict = "warning"
	Fault   Verdict = "fault"
	Skipped Verdict = "skipped"
)

// Report is what `doctor --json` prints.
type Report struct {
	OK       bool      `json:"ok"`
	Target   string    `json:"target"`
	Pool     string    `json:"pool"`
	Findings []Finding `json:"steps"`
	// Env holds the variables that fixed a fault.
	Env map[string]string `json:"env"`
}

// Finding is the outcome of one check.
type Finding struct {
	Check   string   `json:"step"`
	Verdict Verdict  `json:"verdict"`
	Summary string   `json:"summary"`
	Details []string `json:"details,omitempty"`
	Next    string   `json:"next,omitempty"` // what to do about it
	Seconds float64  `json:"seconds"`

	// The rest is for MPI. If a fix was found, Speed was measured with the fix.
	Program string  `json:"program,omitempty"`
	Speed   Speed   `json:"speed,omitzero"`
	Trials  []Trial `json:"trials,omitempty"`
}

// Trial is one run of an MPI program with other transport settings.
type Trial struct {
	Env     map[string]string `json:"env"`
	Passed  bool              `json:"passed"`
	Outcome string            `json:"outcome"`
	Speed   Speed             `json:"speed,omitzero"`
}

// Speed is the best that two ranks reached in exchanging messages.
type Speed struct {
	Latency   float64 `json:"latency_seconds"`
	Bandwidth float64 `json:"bytes_per_second"`
}

// Known reports whether the speed was measured.
func (s Speed) Known() bool { return s != Speed{} }

func (s Speed) String() string {
	return fmt.Sprintf("%s µs, %s MB/s", figure(s.Latency*1e6), figure(s.Bandwidth/1e6))
}

// figure writes a small number with two digits, and a large one without an exponent.
func figure(value float64) string {
	if value < 10 {
		return fmt.Sprintf("%.2g", value)
	}
	return fmt.Sprintf("%.0f", value)
}

// Pass returns a finding with the verdict OK.
func Pass(format string, values ...any) Finding {
	return Finding{Verdict: OK, Summary: fmt.Sprintf(format, values...)}
}

// Warn returns a finding with the verdict Warning.
func Warn(format string, values ...any) Finding { return Pass(format, values...).As(Warning) }

// Fail returns a finding with the verdict Fault.
func Fail(format string, values ...any) Finding { return Pass(format, values...).As(Fault) }

// Skip returns a finding with the verdict Skipped.
func Skip(format string, values ...any) Finding { return Pass(format, values...).As(Skipped) }

// Failed reports whether the verdict is a Fault.
func (f Finding) Failed() bool { return f.Verdict == Fault }

// As changes the verdict.
func (f Finding) As(verdict Verdict) Finding {
	f.Verdict = verdict
	return f
}

// Advise says what the user should do next.
func (f Finding) Advise(next string) Finding {
	f.Next = next
	return f
}

// With adds lines of detail.
func (f Finding) With(details ...string) Finding {
	f.Details = slices.Concat(f.Details, details)
	return f
}

// Under files the finding under another check than the one that came upon it.
func (f Finding) Under(check string) Finding {
	f.Check = check
	return f
}

// Lines writes a finding for people to read.
func (f Finding) Lines() []string {
	verdict := string(f.Verdict)
	if f.Verdict == Fault {
		verdict = strings.ToUpper(verdict)
	}
	line := func(verdict, check, words string) string {
		return fmt.Sprintf("%-8s %-13s %s", verdict, check, task.Plain(words))
	}
	lines := []string{line(verdict, f.Check, f.Summary)}
	for _, detail := range f.Details {
		lines = append(lines, line("", "", detail))
	}
	if f.Next != "" {
		lines = append(lines, line("", "", "Next: "+f.Next))
	}
	return lines
}

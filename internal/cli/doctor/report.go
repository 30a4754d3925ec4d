package doctor

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/task"
)

// Verdict is how a step came out. Only a Fault fails the examination.
type Verdict string

// The verdicts.
const (
	OK      Verdict = "ok"
	Warning Verdict = "warning"
	Fault   Verdict = "fault"
	Skipped Verdict = "skipped"
)

// Report is what `doctor --json` prints. Its fields are stable.
type Report struct {
	OK     bool      `json:"ok"`
	Target string    `json:"target"`
	Pool   string    `json:"pool"`
	Steps  []Finding `json:"steps"`
	// Env holds the variables that cured what could be cured.
	Env map[string]string `json:"env"`
}

// Finding is the outcome of one step.
type Finding struct {
	Step    string   `json:"step"`
	Verdict Verdict  `json:"verdict"`
	Summary string   `json:"summary"`
	Details []string `json:"details,omitempty"`
	Next    string   `json:"next,omitempty"` // what to do about it
	Seconds float64  `json:"seconds"`

	// The rest is for MPI. After a cure, Speed is that with the cure.
	Program string  `json:"program,omitempty"`
	Speed   Speed   `json:"speed,omitzero"`
	Trials  []Trial `json:"trials,omitempty"`
}

// Trial is one try with other transport settings.
type Trial struct {
	Env     map[string]string `json:"env"`
	Passed  bool              `json:"passed"`
	Outcome string            `json:"outcome"`
	Speed   Speed             `json:"speed,omitzero"`
}

// Speed is the best that two ranks reached.
type Speed struct {
	Latency   float64 `json:"latency_seconds"`
	Bandwidth float64 `json:"bytes_per_second"`
}

func (s Speed) known() bool { return s != Speed{} }

func (s Speed) String() string {
	return fmt.Sprintf("%s µs, %s MB/s", figure(s.Latency*1e6), figure(s.Bandwidth/1e6))
}

// figure keeps two digits of a small number, and never takes an exponent.
func figure(value float64) string {
	if value < 10 {
		return fmt.Sprintf("%.2g", value)
	}
	return fmt.Sprintf("%.0f", value)
}

func found(verdict Verdict, format string, values ...any) Finding {
	return Finding{Verdict: verdict, Summary: fmt.Sprintf(format, values...)}
}

func (f Finding) next(format string, values ...any) Finding {
	f.Next = fmt.Sprintf(format, values...)
	return f
}

func (f Finding) with(details ...string) Finding {
	f.Details = slices.Concat(f.Details, details)
	return f
}

// as gives a finding to another step than the one that came upon it.
func (f Finding) as(step string) Finding {
	f.Step = step
	return f
}

// Lines writes a finding for people to read.
func (f Finding) Lines() []string {
	verdict := string(f.Verdict)
	if f.Verdict == Fault {
		verdict = strings.ToUpper(verdict)
	}
	line := func(verdict, step, words string) string {
		return fmt.Sprintf("%-8s %-13s %s", verdict, step, task.Plain(words))
	}
	lines := []string{line(verdict, f.Step, f.Summary)}
	for _, detail := range f.Details {
		lines = append(lines, line("", "", detail))
	}
	if f.Next != "" {
		lines = append(lines, line("", "", "Next: "+f.Next))
	}
	return lines
}

// quoteMark starts each line of a finding that some other program printed.
const quoteMark = "| "

func isQuoted(line string) bool { return strings.HasPrefix(line, quoteMark) }

// quotedLines is enough for a traceback's point, or one of Open MPI's framed messages.
const quotedLines = 12

// lastLines returns the end of what some program printed, without blank lines, frames and repeats.
func lastLines(text string) (lines []string) {
	for line := range strings.Lines(strings.ToValidUTF8(text, "?")) {
		line = quoteMark + strings.TrimRight(line, " \r\n")
		if strings.Trim(line, "|-= ") != "" && !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	return lines[max(len(lines)-quotedLines, 0):]
}

const mostListed = 4

// listed names the first few of what may be thousands.
func listed(names []string) string {
	if len(names) > mostListed {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:mostListed], ", "), len(names)-mostListed)
	}
	return strings.Join(names, ", ")
}

// groups gathers the hosts of which the same is to be said.
type groups struct {
	texts []string
	hosts map[string][]string
}

func (g *groups) add(host, format string, values ...any) {
	text := fmt.Sprintf(format, values...)
	if g.hosts == nil {
		g.hosts = map[string][]string{}
	}
	if g.hosts[text] == nil {
		g.texts = append(g.texts, text)
	}
	if !slices.Contains(g.hosts[text], host) {
		g.hosts[text] = append(g.hosts[text], host)
	}
}

func (g *groups) empty() bool { return g.texts == nil }

func (g *groups) lines() (lines []string) {
	for _, text := range g.texts {
		lines = append(lines, listed(slices.Sorted(slices.Values(g.hosts[text])))+": "+text)
	}
	return lines
}

func (g *groups) String() string { return strings.Join(g.lines(), "; ") }

func brief(d time.Duration) string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.Round(time.Second).String())
}

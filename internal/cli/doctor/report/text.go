package report

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// QuoteMark starts each line of a finding that another program printed.
const QuoteMark = "| "

// quotedLines is enough for the point of a traceback, or for one of Open MPI's framed messages.
const quotedLines = 12

// Quote returns the last lines of what a program printed, without blank lines, frames and repeats.
func Quote(text string) (lines []string) {
	for line := range strings.Lines(strings.ToValidUTF8(text, "?")) {
		line = QuoteMark + strings.TrimRight(line, " \r\n")
		if strings.Trim(line, "|-= ") != "" && !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	return lines[max(len(lines)-quotedLines, 0):]
}

// MaxListed is the longest list that a finding gives in full.
const MaxListed = 4

// List joins the first few names, and counts the rest. There may be thousands.
func List(names []string) string {
	if len(names) > MaxListed {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:MaxListed], ", "), len(names)-MaxListed)
	}
	return strings.Join(names, ", ")
}

// ByHost collects statements about hosts. Hosts with the same statement share one line.
type ByHost struct {
	texts []string
	hosts map[string][]string
}

// Add records a statement about a host.
func (g *ByHost) Add(host, format string, values ...any) {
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

// Empty reports whether nothing was added.
func (g *ByHost) Empty() bool { return g.texts == nil }

// Lines gives each statement after its hosts.
func (g *ByHost) Lines() (lines []string) {
	for _, text := range g.texts {
		lines = append(lines, List(slices.Sorted(slices.Values(g.hosts[text])))+": "+text)
	}
	return lines
}

func (g *ByHost) String() string { return strings.Join(g.Lines(), "; ") }

// Duration writes a duration in whole seconds, without units that are zero at the end.
func Duration(d time.Duration) string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.Round(time.Second).String())
}

// Indent puts spaces before each line of a text.
func Indent(text string, spaces int) (indented string) {
	for line := range strings.Lines(text) {
		indented += strings.Repeat(" ", spaces) + line
	}
	return indented
}

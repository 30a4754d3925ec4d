package shell

import (
	"slices"
	"strings"
)

// edit replaces the bytes of the text from start to end.
type edit struct {
	start, end int
	text       string
	prelude    bool // the checks' functions come before its text
}

// apply makes the edits. Those at one place keep their order.
func apply(text string, edits []edit, prelude string) string {
	var result strings.Builder
	done := 0
	for _, e := range slices.SortedStableFunc(slices.Values(edits), func(a, b edit) int { return a.start - b.start }) {
		result.WriteString(text[done:max(done, e.start)])
		if e.prelude {
			// In quotes it stays one line, also in a $(...), which bash 5.2 lays out anew.
			result.WriteString(" eval '" + strings.ReplaceAll(prelude, "'", `'\''`) + "'")
		}
		result.WriteString(e.text)
		done = max(done, e.start, e.end)
	}
	return result.String() + text[done:]
}

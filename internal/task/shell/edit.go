package shell

import (
	"slices"
	"strings"
)

// edit replaces the bytes of the text from start to end.
type edit struct {
	start, end int
	text       string
	prelude    bool // the prelude is inserted before this edit's text
}

// apply makes the edits. Edits at the same offset keep their order.
func apply(text string, edits []edit, prelude string) string {
	var result strings.Builder
	done := 0
	for _, e := range slices.SortedStableFunc(slices.Values(edits), func(a, b edit) int { return a.start - b.start }) {
		result.WriteString(text[done:max(done, e.start)])
		if e.prelude {
			// In quotes the prelude stays on one line, even inside a $(...), whose text bash 5.2 reformats.
			result.WriteString(" eval '" + strings.ReplaceAll(prelude, "'", `'\''`) + "'")
		}
		result.WriteString(e.text)
		done = max(done, e.start, e.end)
	}
	return result.String() + text[done:]
}

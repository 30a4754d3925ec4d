package jinja

import (
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/system/lazy"
)

var tag = lazy.Regexp(`\{\{.*?\}\}|\{%.*?%\}|\{#.*?#\}`)

// sourceLines finds the template's line for each rendered line, so that messages can point into the user's file.
// The library keeps no such map, so this takes the next template line whose text outside its tags matches.
func sourceLines(template, rendered string) []int {
	var literals [][]string
	for line := range strings.SplitSeq(template, "\n") {
		literals = append(literals, tag().Split(strings.TrimSpace(line), -1))
	}
	var lines []int
	last := 0
	for line := range strings.SplitSeq(rendered, "\n") {
		line = strings.TrimSpace(line)
		if at := slices.IndexFunc(literals[last:], func(parts []string) bool { return renders(parts, line) }); at >= 0 {
			last += at + 1
		}
		lines = append(lines, max(last, 1))
	}
	return lines
}

// renders reports whether a line could come from these texts with tags between them.
// A template line of only tags never matches, because it would match anything.
func renders(parts []string, line string) bool {
	if len(parts) == 1 {
		return line != "" && line == parts[0]
	}
	if strings.TrimSpace(strings.Join(parts, "")) == "" || !strings.HasPrefix(line, strings.TrimSpace(parts[0])) {
		return false
	}
	for _, part := range parts {
		_, rest, found := strings.Cut(line, strings.TrimSpace(part))
		if !found {
			return false
		}
		line = rest
	}
	return true
}

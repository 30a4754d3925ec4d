package task

import (
	"fmt"
	"strings"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"

	"github.com/sortie-hpc/sortie/internal/system/lazy"
)

// Plural writes a count with its noun: "1 core", "1,024 cores".
func Plural(count int, noun string) string {
	if count != 1 {
		noun += "s"
	}
	return humanize.Comma(int64(count)) + " " + noun
}

// FormatBytes writes a size in the form that the flags take: "4G", "1.5M".
func FormatBytes(size int64) string {
	return strings.NewReplacer(".0 ", "", " ", "", "iB", "").Replace(humanize.IBytes(uint64(size)))
}

// FormatDuration writes a duration for people, with only its two largest units.
func FormatDuration(d time.Duration) string {
	switch {
	case d < 10*time.Second:
		return fmt.Sprintf("%.1fs", d.Seconds())
	case d < time.Hour:
		return d.Round(time.Second).String()
	default:
		return strings.TrimSuffix(d.Round(time.Minute).String(), "0s")
	}
}

// escapes are ECMA-48's control sequences, its strings such as a window's title, and its short escapes.
var escapes = lazy.Regexp(`(\x1b\[|\x{9b})[0-?]*[ -/]*[@-~]|\x1b[\]PX^_][^\a\x1b\n]*(\a|\x1b\\)|\x1b[ -/]*[0-~]`)

// WithoutEscapes drops a terminal's escape sequences, such as colours.
func WithoutEscapes(text string) string {
	if !strings.ContainsAny(text, "\x1b\u009b") {
		return text
	}
	return escapes().ReplaceAllLiteralString(text, "")
}

// Plain turns text into one line that cannot steer a terminal, or reverse the direction of the words around it.
func Plain(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp) {
			return ' '
		}
		return r
	}, WithoutEscapes(text))
}

// PlainLines is [Plain] for a message of several lines.
func PlainLines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = Plain(line)
	}
	return strings.Join(lines, "\n")
}

// ExactDuration writes a time as a user would type it: 1h30m, and not 1h30m0s.
func ExactDuration(d time.Duration) string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
}

// WithReason joins a verb and its reason, as in "waits: no core is free". A reason that begins with the same verb takes
// the verb's place, so that the result is "waits for job 1" and not "waits: it waits for job 1".
func WithReason(verb, reason string) string {
	if strings.HasPrefix(reason, "it "+verb+" ") {
		return strings.TrimPrefix(reason, "it ")
	}
	return verb + ": " + reason
}

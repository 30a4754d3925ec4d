package term

import (
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/sortie-hpc/sortie/internal/task"
)

// Count writes a number with commas between its thousands.
func Count(n int) string { return humanize.Comma(int64(n)) }

// Shorten cuts text to at most limit characters, and marks the cut.
func Shorten(text string, limit int) string {
	if runes := []rune(text); len(runes) > limit {
		return string(runes[:limit-1]) + "…"
	}
	return text
}

// Optional formats a value, and is empty for nil.
func Optional[T any](value *T, format func(T) string) string {
	if value == nil {
		return ""
	}
	return format(*value)
}

// Rate writes how many tasks end each second, or each hour if they are few. It is empty for 0.
func Rate(perSecond float64) string {
	switch {
	case perSecond == 0:
		return ""
	case perSecond < 0.1:
		return fmt.Sprintf("%.1f/h", 3600*perSecond)
	default:
		return fmt.Sprintf("%.1f/s", perSecond)
	}
}

// Seconds writes a number of seconds as a duration.
func Seconds(seconds float64) string {
	const longest = 100 * 365 * 24 * time.Hour // a Duration holds little more
	return task.FormatDuration(time.Duration(min(seconds, longest.Seconds()) * float64(time.Second)))
}

// Bar draws the share of the tasks that have ended.
func Bar(counts task.Counts, width int) string {
	filled := width * counts.Ended() / max(counts.Total(), 1)
	return "[" + strings.Repeat("#", filled) + strings.Repeat("-", width-filled) + "]"
}

// Done writes how many of the tasks are done, as in 250/1,000.
func Done(counts task.Counts) string { return Count(counts.Done) + "/" + Count(counts.Total()) }

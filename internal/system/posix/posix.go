// Package posix writes shell text that every POSIX shell reads alike, for hosts that may have no bash.
// Start with [Quote].
package posix

import (
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/sortie-hpc/sortie/internal/system/lazy"
)

// BestShell is shell text that names bash where it exists, and otherwise sh. Most setups are written for bash.
const BestShell = `"$(command -v bash || echo /bin/sh)"`

var plainWord = lazy.Regexp(`^[\w./:@%+-]+$`)

// Quote writes each value as one shell word, and joins the words with spaces.
func Quote(values ...string) string {
	words := make([]string, len(values))
	for i, value := range values {
		if !plainWord().MatchString(value) || syntax.IsKeyword(value) {
			value = "'" + strings.ReplaceAll(value, "'", `'\''`) + "'"
		}
		words[i] = value
	}
	return strings.Join(words, " ")
}

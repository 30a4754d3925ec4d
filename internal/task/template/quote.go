package template

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"mvdan.cc/sh/v3/syntax"
)

// shellName matches the name of a shell variable.
var shellName = regexp.MustCompile(`^[A-Za-z_]\w*$`)

// Quote writes a value as one word of bash, with quotes only where it needs them.
//
// syntax.Quote is not used, because it writes \u escapes that the C locale does not decode, and leaves unquoted the
// commas and dots that have a meaning inside a brace expansion.
func Quote(value string) string {
	if madeOf(value, "./:@%+-") && !strings.Contains(value, "..") && !syntax.IsKeyword(value) {
		return value
	}
	return quoteAlways(value)
}

// quoteArgument quotes a whole word other than a command's first. In such a word, keywords, commas and = have no
// meaning.
func quoteArgument(value string) string {
	if madeOf(value, "./:@%+-=,") {
		return value
	}
	return quoteAlways(value)
}

func quoteAlways(value string) string {
	if isVisible(value) {
		return "'" + strings.ReplaceAll(value, "'", `'\''`) + "'"
	}
	// Escapes keep the command on one line, and control codes away from the terminal.
	quoted := []byte("$'")
	for _, b := range []byte(value) {
		switch {
		case b == '\'' || b == '\\':
			quoted = append(quoted, '\\', b)
		case b == '\n':
			quoted = append(quoted, `\n`...)
		case b == '\t':
			quoted = append(quoted, `\t`...)
		case b < ' ' || b > '~':
			quoted = fmt.Appendf(quoted, `\x%02x`, b)
		default:
			quoted = append(quoted, b)
		}
	}
	return string(quoted) + "'"
}

func isVisible(value string) bool {
	return utf8.ValidString(value) && !strings.ContainsFunc(value, unicode.IsControl)
}

// madeOf reports whether a value is not empty, and has only letters, digits, underscores and the given marks.
func madeOf(value, marks string) bool {
	return value != "" && !strings.ContainsFunc(value, func(r rune) bool {
		return !isNameStart(r) && !unicode.IsDigit(r) && !strings.ContainsRune(marks, r)
	})
}

// quoting is how a value is written at some place in shell text.
type quoting int

const (
	bare          quoting = iota
	bareAmbiguous         // even a plain value could be read as syntax: 2>file, or a pattern
	inSingleQuotes
	inDollarQuotes
	inDoubleQuotes
	inDocument       // <<EOF
	inQuotedDocument // <<'EOF'
	inComment
	// No quoting is safe in the last two places, so they accept only values that need no quoting.
	onlyPath
	onlyWord
)

var (
	doubleQuoteEscapes = strings.NewReplacer(`\`, `\\`, "$", `\$`, "`", "\\`", `"`, `\"`)
	documentEscapes    = strings.NewReplacer(`\`, `\\`, "$", `\$`, "`", "\\`")
)

// write quotes a value, or reports that it cannot.
func (q quoting) write(value string) (string, bool) {
	switch q {
	case bare:
		return Quote(value), true
	case bareAmbiguous:
		return quoteAlways(value), true
	case inSingleQuotes:
		if isVisible(value) {
			return strings.ReplaceAll(value, "'", `'\''`), true
		}
		return "'" + quoteAlways(value) + "'", true
	case inDollarQuotes:
		// Leaving the quotes keeps the value out of an escape that precedes it.
		return "'" + quoteAlways(value) + "$'", true
	case inDoubleQuotes:
		if isVisible(value) {
			return doubleQuoteEscapes.Replace(value), true
		}
		return `"` + quoteAlways(value) + `"`, true
	case inDocument:
		return documentEscapes.Replace(value), true
	case inQuotedDocument:
		return value, true
	case onlyPath:
		return value, madeOf(value, "./+-")
	default:
		return value, madeOf(value, ".+-")
	}
}

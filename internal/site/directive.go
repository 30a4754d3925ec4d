package site

import (
	"strings"

	"github.com/sortie-hpc/sortie/internal/system/lazy"
)

var directiveWord = lazy.Regexp(`(?:"[^"]*"|'[^']*'|\S)+`)

// DirectiveWords splits the user's directives into arguments, and drops their quotes and comments.
func (b *Batch) DirectiveWords() (words []string) {
	unquote := strings.NewReplacer(`"`, "", "'", "")
	for _, line := range b.Directives {
		for _, word := range directiveWord().FindAllString(line, -1) {
			if word[0] == '#' {
				break
			}
			words = append(words, unquote.Replace(word))
		}
	}
	return words
}

// Directive returns the last value that the user's directives give an option, or "".
// The names are the option's spellings, such as --nodes and -N.
func (b *Batch) Directive(names ...string) (value string) {
	words := append(b.DirectiveWords(), "")
	for i, word := range words {
		for _, name := range names {
			rest, found := strings.CutPrefix(word, name)
			if word == name {
				value = words[i+1]
			} else if found && (rest[0] == '=' || !strings.HasPrefix(name, "--")) {
				value = strings.TrimPrefix(rest, "=")
			}
		}
	}
	return value
}

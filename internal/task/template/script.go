package template

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/sortie-hpc/sortie/internal/task"
)

// delimiterSuffix lengthens the delimiter of a here-document that holds a placeholder,
// so that a value such as EOF does not end it.
const delimiterSuffix = "_sortie_end"

// script is shell text, with the way to quote each of its placeholders.
type script struct {
	Text
	places   []place // one for each field
	suffixes int     // how often the literals hold delimiterSuffix, if it was added
}

// compileScript parses the text once, with a marker for each placeholder, to see where they stand.
func compileScript(text Text) (script, error) {
	if !text.Varies() {
		return script{Text: text}, nil
	}
	prefix := "sortiefield"
	for strings.Contains(text.source, prefix) {
		prefix += "x"
	}
	marker := regexp.MustCompile(prefix + `(\d+)_`)
	var marked strings.Builder
	for i := range text.fields {
		marked.WriteString(text.literals[i] + prefix + strconv.Itoa(i) + "_")
	}
	marked.WriteString(text.literals[len(text.fields)])

	file, err := syntax.NewParser(syntax.KeepComments(true)).Parse(strings.NewReader(marked.String()), "")
	if err != nil {
		return script{}, unreadable(err)
	}
	places, documents := locate(file, marked.String(), marker, len(text.fields))
	sealed, err := lengthenDelimiters(marked.String(), documents)
	if err != nil {
		return script{}, err
	}

	compiled := script{Text: text, places: places}
	if len(documents) > 0 {
		compiled.suffixes = strings.Count(sealed, delimiterSuffix)
	}
	compiled.literals = marker.Split(sealed, -1)
	for i, place := range places {
		compiled.literals[i] = place.detach(compiled.literals[i])
	}
	return compiled, nil
}

func (s script) expand(item task.Item) (string, error) {
	if !s.Varies() {
		return s.Expand(item), nil
	}
	var text strings.Builder
	for i, field := range s.fields {
		quoted, err := s.places[i].write(field, field.value(item))
		if err != nil {
			return "", err
		}
		text.WriteString(s.literals[i])
		text.WriteString(quoted)
	}
	text.WriteString(s.literals[len(s.fields)])
	if s.suffixes > 0 && strings.Count(text.String(), delimiterSuffix) != s.suffixes {
		return "", fmt.Errorf("a value that holds %q could end the here-document; pass it in a variable",
			delimiterSuffix)
	}
	return text.String(), nil
}

func (s script) canFail() bool {
	for i, place := range s.places {
		if s.fields[i].usesValues() && (s.suffixes > 0 || place.quoting >= onlyPath) {
			return true
		}
	}
	return false
}

// lengthenDelimiters adds delimiterSuffix to both ends of each here-document.
func lengthenDelimiters(text string, documents []*syntax.Redirect) (string, error) {
	var ends []int
	for _, document := range documents {
		opening := text[document.Word.Pos().Offset():document.Word.End().Offset()]
		delimiter := strings.NewReplacer(`'`, "", `"`, "", `\`, "").Replace(opening)
		indent := ""
		if document.Op == syntax.DashHdoc {
			indent = `\t*`
		}
		body := int(document.Hdoc.Pos().Offset())
		closing := regexp.MustCompile(`\n` + indent + `(` + regexp.QuoteMeta(delimiter) + `)(\n|$)`).
			FindStringSubmatchIndex(text[body:])
		if closing == nil {
			return "", fmt.Errorf("the here-document on line %d of the shell text has no clear end; "+
				"close it with a plain word, such as EOF, on a line of its own", document.Pos().Line())
		}
		ends = append(ends, int(document.Word.End().Offset()), body+closing[3])
	}
	slices.Sort(ends)
	for _, end := range slices.Backward(ends) {
		text = text[:end] + delimiterSuffix + text[end:]
	}
	return text, nil
}

// unreadable rewords a parser's error. It leaves out the column, which the markers have shifted.
func unreadable(err error) error {
	if fault, ok := errors.AsType[syntax.ParseError](err); ok {
		return fmt.Errorf("the shell text has a syntax error on its line %d: %s", fault.Pos.Line(), fault.Text)
	}
	return fmt.Errorf("the shell text is not valid bash: %w", err)
}

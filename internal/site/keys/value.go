package keys

import (
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/sortie-hpc/sortie/internal/site/yamlfile"
	"github.com/sortie-hpc/sortie/internal/system/lazy"
	"github.com/sortie-hpc/sortie/internal/task/request"
)

// Value is one entry of a site file. Its methods read the entry as one type or another.
type Value struct {
	File *yamlfile.File
	yamlfile.Entry
}

var (
	placeholder = lazy.Regexp(`\{\{.*\}\}|<[A-Za-z][\w -]*>`)
	shellName   = lazy.Regexp(`\$\{?[A-Za-z_]\w*\}?`)
	clockTime   = lazy.Regexp(`^(\d+):(\d+):(\d+)$`)
)

// Refuse records a fault on the value's line.
func (v Value) Refuse(format string, arguments ...any) { v.File.Refuse(v.Line, format, arguments...) }

// Note records a warning on the value's line.
func (v Value) Note(format string, arguments ...any) { v.File.Note(v.Line, format, arguments...) }

// Child returns one of the entries of a mapping.
func (v Value) Child(entry yamlfile.Entry) Value { return Value{v.File, entry} }

// part returns an element of the value. Messages call the element by the value's name.
func (v Value) part(element *yamlfile.Node) Value {
	v.Value, v.Line = element, max(v.Line, element.Line)
	return v
}

// Each reads a list. A single value counts as a list of one.
func Each[T any](v Value, read func(Value) T) (all []T) {
	for _, element := range v.Value.OneOrMany() {
		all = append(all, read(v.part(element)))
	}
	return all
}

// Parsed reads one line of text with a parser, and reports the parser's error as a fault.
func Parsed[T any](v Value, parse func(string) (T, error)) (result T) {
	text, ok := v.checkedLine()
	if !ok {
		return result
	}
	result, err := parse(text)
	if err != nil {
		v.Refuse("%s: %v", v.Name(), err)
	}
	return result
}

// anyText reads text of any number of lines.
func (v Value) anyText() (string, bool) {
	text, ok := v.File.Text(v.Entry, v.Value)
	switch {
	case strings.Contains(text, "\x00"):
		v.Refuse("%s holds a NUL character, which no command can be given; remove it", v.Name())
	case strings.Contains(text, yamlfile.NoBreakSpace):
		v.Refuse("%s holds a no-break space, as text from a web page may; retype it as a plain one", v.Name())
	default:
		return text, ok
	}
	return "", false
}

// checkedLine reads text that goes to a scheduler unchanged. A line break in it would start a command.
func (v Value) checkedLine() (string, bool) {
	text, ok := v.anyText()
	text = strings.TrimSpace(text)
	switch {
	case !ok:
	case strings.ContainsFunc(text, func(r rune) bool { return r != '\t' && unicode.IsControl(r) }):
		v.Refuse("%s holds a line break or a control character; write it on one line", v.Name())
	case placeholder().MatchString(text):
		v.Refuse("%s still holds the placeholder %s; write the value in its place",
			v.Name(), placeholder().FindString(text))
	case text != "" && shellName().FindString(text) == text:
		v.Refuse("%s is %s, but no shell reads it; write the value in its place", v.Name(), text)
	default:
		return text, true
	}
	return "", false
}

// Text reads one line of text.
func (v Value) Text() string {
	text, _ := v.checkedLine()
	return text
}

// Word reads text that holds no spaces.
func (v Value) Word() string {
	text := v.Text()
	if strings.ContainsFunc(text, unicode.IsSpace) {
		v.Refuse("%s is one word, but %q has a space; remove it", v.Name(), text)
	}
	return text
}

// OneOf reads one of the choices, in any letter case. After a fault it returns "".
func (v Value) OneOf(choices ...string) string {
	text, ok := v.checkedLine()
	if choice := strings.ToLower(text); slices.Contains(choices, choice) {
		return choice
	}
	if ok {
		advice := yamlfile.Suggest(text, choices, "use one of "+strings.Join(choices, ", "))
		v.Refuse("%s cannot be %q%s", v.Name(), text, advice)
	}
	return ""
}

// Count reads a whole number above 0.
func (v Value) Count() int { return Parsed(v, request.ParseCount) }

// CountOrZero reads a whole number that may be 0.
func (v Value) CountOrZero() int {
	if strings.TrimSpace(v.Value.Text) == "0" {
		return 0
	}
	return v.Count()
}

// Bool reads true or false, in any of YAML's spellings.
func (v Value) Bool() bool { return Parsed(v, parseBool) }

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, fmt.Errorf("%q is neither true nor false", text)
}

// Time reads a duration above 0.
func (v Value) Time() time.Duration { return Parsed(v, ParseTime) }

// ParseTime reads a duration. Like a scheduler, it also accepts 00:60:00 and 00:90:00.
func ParseTime(text string) (time.Duration, error) {
	return request.ParseDuration(clockTime().ReplaceAllString(text, "${1}h${2}m${3}s"))
}

// Pairs reads a mapping, or a list of NAME=VALUE, and calls use for each pair in the file's order.
func (v Value) Pairs(use func(at Value, name, text string)) {
	if v.Value.Kind == yamlfile.Mapping {
		for _, entry := range v.Value.Entries {
			if text, ok := v.Child(entry).anyText(); ok {
				use(v.Child(entry), entry.Key, text)
			}
		}
		return
	}
	for _, element := range v.Value.OneOrMany() {
		at := v.part(element)
		if name, text, found := strings.Cut(element.Text, "="); found && name != "" {
			at.anyText() // for its checks
			use(at, name, text)
		} else {
			at.Refuse("%s takes names with values, as in %[1]s: {NAME: VALUE}", v.Name())
		}
	}
}

// Table reads pairs into a map. It returns nil if there are none.
func (v Value) Table() (table map[string]string) {
	v.Pairs(func(at Value, name, text string) {
		if name == "" || strings.ContainsFunc(name, func(r rune) bool { return r == '=' || r <= ' ' }) {
			at.Refuse("%q cannot be a name under %s; leave out spaces and =", name, v.Name())
		}
		if table == nil {
			table = map[string]string{}
		}
		table[name] = text
	})
	return table
}

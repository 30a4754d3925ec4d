package sitefile

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"mvdan.cc/sh/v3/syntax"

	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/site/yamlfile"
	"github.com/sortie-hpc/sortie/internal/system/lazy"
)

// value reads an entry as one type or another. After a fault, the result means nothing.
type value struct {
	file *yamlfile.File
	yamlfile.Entry
}

var (
	placeholder  = lazy.Regexp(`\{\{.*\}\}|<[A-Za-z][\w -]*>`)
	unfilled     = lazy.Regexp(`\{\{ *\w[\w ]*\}\}|<[A-Z][A-Z_]*>`)
	shellName    = lazy.Regexp(`\$\{?[A-Za-z_]\w*\}?`)
	variableName = lazy.Regexp(`^[A-Za-z_]\w*$`)
	hostName     = lazy.Regexp(`^\w[\w.-]*$`)
	quantity     = lazy.Regexp(`^(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?\d+)?$`)
)

func (v value) refuse(format string, arguments ...any) { v.file.Refuse(v.Line, format, arguments...) }

// part is an element of the value, which messages call by the value's name.
func (v value) part(element *yamlfile.Node) value {
	v.Value, v.Line = element, max(v.Line, element.Line)
	return v
}

// each reads a list, or a lone value as a list of one.
func each[T any](v value, read func(value) T) []T {
	var all []T
	for _, element := range v.Value.OneOrMany() {
		all = append(all, read(v.part(element)))
	}
	return all
}

func parsed[T any](v value, parse func(string) (T, error)) (result T) {
	text, ok := v.checkedLine()
	if !ok {
		return result
	}
	result, err := parse(text)
	if err != nil {
		v.refuse("%s: %v", v.Name(), err)
	}
	return result
}

func (v value) text() (string, bool) {
	text, ok := v.file.Text(v.Entry, v.Value)
	if strings.Contains(text, "\x00") {
		v.refuse("%s holds a NUL character, which no command can be given; remove it", v.Name())
		return "", false
	}
	if strings.Contains(text, yamlfile.NoBreakSpace) {
		v.refuse("%s holds a no-break space, as text from a web page may; retype it as a plain one", v.Name())
		return "", false
	}
	return text, ok
}

// checkedLine reads data that goes to a scheduler as it is, where a line break would start a command.
func (v value) checkedLine() (string, bool) {
	text, ok := v.text()
	text = strings.TrimSpace(text)
	switch {
	case !ok:
	case strings.ContainsFunc(text, func(r rune) bool { return r != '\t' && unicode.IsControl(r) }):
		v.refuse("%s holds a line break or a control character; write it on one line", v.Name())
	case placeholder().MatchString(text):
		v.refuse("%s still holds the placeholder %s; write the value in its place", v.Name(), placeholder().FindString(text))
	case text != "" && shellName().FindString(text) == text:
		v.refuse("%s is %s, but no shell reads it; write the value in its place", v.Name(), text)
	default:
		return text, true
	}
	return "", false
}

func (v value) line() string {
	text, _ := v.checkedLine()
	return text
}

func (v value) word() string {
	text := v.line()
	if strings.ContainsFunc(text, unicode.IsSpace) {
		v.refuse("%s is one word, but %q has a space; remove it", v.Name(), text)
	}
	return text
}

func (v value) oneOf(choices ...string) string {
	text, ok := v.checkedLine()
	if choice := strings.ToLower(text); slices.Contains(choices, choice) {
		return choice
	}
	if ok {
		v.refuse("%s cannot be %q%s", v.Name(), text, yamlfile.Suggest(text, choices, "use one of "+strings.Join(choices, ", ")))
	}
	return ""
}

func (v value) count(least int) int {
	return parsed(v, func(text string) (int, error) { return parseCount(text, least) })
}

func (v value) address() string {
	text := v.line()
	if _, err := netip.ParseAddr(text); err != nil && text != "" && !hostName().MatchString(text) {
		v.refuse("%s is a host name or an IP address, with no port; %q is neither", v.Name(), text)
	}
	return text
}

// script reads shell text, or a list of its lines.
func (v value) script() string {
	lines := each(v, func(line value) string {
		text, _ := line.text()
		return text
	})
	text := strings.TrimSpace(strings.Join(lines, "\n"))
	v.noteUnfilled(text)
	// What is left open would swallow the rest of the block's script. Of other faults, bash is the better judge.
	switch _, err := syntax.NewParser().Parse(strings.NewReader(text+"\n"), ""); {
	case err == nil || placeholder().MatchString(text):
	case syntax.IsIncomplete(err):
		v.refuse("%s is not complete shell text (its line %v); close what it opens", v.Name(), err)
	default:
		v.file.Note(v.Line, "%s may not be valid shell text (its line %v)", v.Name(), err)
	}
	return text
}

// noteUnfilled only warns, as shell text may have a use for double braces.
func (v value) noteUnfilled(text string) {
	if found := unfilled().FindString(text); found != "" {
		v.file.Note(v.Line, "%s holds %s, which goes to the shell as it is; if that is a placeholder, fill it in", v.Name(), found)
	}
}

// commandStart reads shell text that more words will follow, so it must not end its line.
func (v value) commandStart() string {
	text, _ := v.text()
	v.noteUnfilled(text)
	return strings.TrimSpace(strings.TrimSuffix(strings.ReplaceAll(text, "\\\n", ""), `\`))
}

// pairs reads a mapping, or a list of NAME=VALUE, in the file's order.
func (v value) pairs(use func(at value, name, text string)) {
	if v.Value.Kind == yamlfile.Mapping {
		for _, entry := range v.Value.Entries {
			at := value{v.file, entry}
			if text, ok := at.text(); ok {
				use(at, entry.Key, text)
			}
		}
		return
	}
	for _, element := range v.Value.OneOrMany() {
		at := v.part(element)
		if name, text, found := strings.Cut(element.Text, "="); found && name != "" {
			at.text()
			use(at, name, text)
		} else {
			at.refuse("%s takes names with values, as in %[1]s: {NAME: VALUE}", v.Name())
		}
	}
}

func (v value) table() map[string]string {
	var table map[string]string
	v.pairs(func(at value, name, text string) {
		if name == "" || strings.ContainsFunc(name, func(r rune) bool { return r == '=' || r <= ' ' }) {
			at.refuse("%q cannot be a name under %s; leave out spaces and =", name, v.Name())
		}
		if table == nil {
			table = map[string]string{}
		}
		table[name] = text
	})
	return table
}

func (v value) quantities() map[string]string {
	v.pairs(func(at value, _, text string) {
		if !quantity().MatchString(text) {
			at.refuse("%s: %q is not a Kubernetes quantity; write it as 2, 500m or 4Gi", at.Name(), text)
		}
	})
	return v.table()
}

func (v value) variables() []string {
	var variables []string
	v.pairs(func(at value, name, text string) {
		if !variableName().MatchString(name) {
			at.refuse("%q cannot name a variable; use letters, digits and underscores, with no digit first", name)
		}
		if shellName().MatchString(text) {
			v.file.Note(at.Line, "%s in %s is not expanded; to expand it, export the variable in setup", shellName().FindString(text), name)
		}
		variables = append(variables, name+"="+text)
	})
	return variables
}

func (v value) hosts() []string {
	seen := map[string]bool{}
	return each(v, func(element value) string {
		host := element.line()
		switch {
		case host == "" || host[0] == '-' || strings.ContainsAny(host, ", \t"):
			element.refuse("%q is not a host; list each as ssh takes it, as in hosts: [node1, me@node2]", host)
		case seen[host]:
			element.refuse("%s is listed twice, but a host is one block; remove one", host)
		}
		seen[host] = true
		return host
	})
}

func (v value) volume() site.Volume {
	claim, hasClaim := v.Value.Find("claim")
	path, hasPath := v.Value.Find("path")
	if !hasClaim || !hasPath || len(v.Value.Entries) > 2 {
		v.refuse("a volume has a claim and a path, as in %s: [{claim: data, path: /data}]", v.Name())
		return site.Volume{}
	}
	volume := site.Volume{Claim: value{v.file, claim}.word(), Path: value{v.file, path}.line()}
	if !strings.HasPrefix(volume.Path, "/") {
		v.file.Refuse(path.Line, "a volume cannot be mounted at %q; give a path that starts with /", volume.Path)
	}
	return volume
}

// accelerators reads a count of devices, or their ids.
func (v value) accelerators() []string {
	if v.Value.Kind == yamlfile.List {
		return each(v, value.word)
	}
	if strings.Contains(v.Value.Text, ",") {
		return strings.FieldsFunc(v.line(), func(r rune) bool { return r == ',' || r == ' ' })
	}
	var ids []string
	for id := range v.count(0) {
		ids = append(ids, strconv.Itoa(id))
	}
	return ids
}

// Package jinja renders a site file that is a Jinja template, as Globus Compute renders its
// user_config_template.yaml.j2. Start with [Render].
package jinja

import (
	"cmp"
	"errors"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/nikolalohinski/gonja/v2/parser"

	"github.com/sortie-hpc/sortie/internal/site/yamlfile"
	"github.com/sortie-hpc/sortie/internal/system/lazy"
)

var (
	// templateLine matches what cannot be plain YAML: a statement, or a value that starts with {{.
	templateLine = lazy.Regexp(`(?m)^[ \t]*(\{[%#]|(-|[\w.-]+:)[ \t]+\{\{)`)
	commentLine  = lazy.Regexp(`(?m)^[ \t]*#( .*)?\{\{.*$`)
	spacedName   = lazy.Regexp(`\{\{ *[A-Z]\w*( +[A-Z]\w*)+ *\}\}`)
	otherFile    = lazy.Regexp(`\{%-? *(include|extends|import|from)\b`)
	code         = lazy.Regexp(`(?s)\{\{.*?\}\}|\{%.*?%\}`)
	identifier   = lazy.Regexp(`\w+`)

	// The library reports these faults, and their lines, only in the text of its errors.
	undefinedName = lazy.Regexp(`Unable to evaluate name "(\w+)"`)
	faultPosition = lazy.Regexp(`(?s) \(Line: \d+ Col: \d+, near ".*?"\)`)
	faultLine     = lazy.Regexp(`(?i)line[ :=]+([1-9]\d*)`)
)

// IsTemplate reports whether a file must be rendered before it is YAML.
func IsTemplate(name, text string) bool {
	return namedTemplate(name) || templateLine().MatchString(text)
}

func namedTemplate(name string) bool {
	return slices.Contains([]string{".j2", ".jinja", ".jinja2"}, filepath.Ext(name))
}

// dropCommentedTags removes the placeholders in YAML comments, which published configs have and need not fill.
func dropCommentedTags(name, text string) string {
	if namedTemplate(name) {
		return text
	}
	return commentLine().ReplaceAllString(text, "#")
}

// Unused returns those of the variables that cannot change how a file is rendered.
func Unused(name, text string, variables []string) []string {
	if otherFile().MatchString(text) {
		return nil
	}
	used := identifier().FindAllString(strings.Join(code().FindAllString(dropCommentedTags(name, text), -1), " "), -1)
	return slices.DeleteFunc(slices.Clone(variables), func(variable string) bool {
		root, _, _ := strings.Cut(variable, ".")
		return slices.Contains(used, root)
	})
}

// Render fills in a template, and sets file.SourceLines. After a fault, the result means nothing.
func Render(file *yamlfile.File, text string, set map[string]string) string {
	text = dropCommentedTags(file.Name, text)
	for _, at := range spacedName().FindAllStringIndex(text, -1) {
		line := strings.Count(text[:at[0]], "\n") + 1
		file.Refuse(line, "the placeholder %s is not filled in; write the value in its place", text[at[0]:at[1]])
	}
	names := identifier().FindAllString(text, -1)
	for _, name := range slices.Sorted(maps.Keys(set)) {
		if root, _, _ := strings.Cut(name, "."); !slices.Contains(names, root) && !otherFile().MatchString(text) {
			advice := yamlfile.Suggest(root, names, "leave it out")
			file.Refuse(1, "--set gives %s, which the file never uses%s", name, advice)
		}
	}
	if file.Err() != nil {
		return ""
	}
	rendered := renderStrictly(file, text, variables(set))
	if file.Err() == nil {
		file.SourceLines = sourceLines(text, rendered)
	}
	return rendered
}

// renderStrictly gives each undefined variable a stand-in value and tries again, so that all are reported at once.
func renderStrictly(file *yamlfile.File, text string, values map[string]any) string {
	for {
		rendered, err := execute(file.Name, text, values)
		if err == nil {
			return rendered
		}
		line, cause := explain(err)
		undefined := undefinedName().FindStringSubmatch(err.Error())
		if undefined == nil || values[undefined[1]] != nil {
			if file.Err() == nil { // otherwise a stand-in may be to blame
				file.Refuse(line,
					"the template cannot be rendered: %s; correct the Jinja here, or the value from --set", cause)
			}
			return ""
		}
		name := undefined[1]
		used := cmp.Or(regexp.MustCompile(`\b`+name+`(\.\w+)+`).FindString(text), name)
		if regexp.MustCompile(`\b` + name + ` *\| *d(efault)?\b`).MatchString(text) {
			file.Refuse(line, "{{ %s }} has no value here, as a default holds only where it is written, "+
				"in Globus Compute too; give --set %[1]s=VALUE", used)
		} else {
			file.Refuse(line, "{{ %s }} has no value; write the value in its place, or give --set %[1]s=VALUE", used)
		}
		values[name] = `""`
	}
}

// explain finds the innermost line and cause in the library's chain of messages.
func explain(err error) (line int, cause string) {
	if syntax, ok := errors.AsType[*parser.SyntaxError](err); ok && syntax.Line > 0 {
		return syntax.Line, strings.TrimSuffix(syntax.Message, ".")
	}
	line, message := 1, err.Error()
	if lines := faultLine().FindAllStringSubmatch(message, -1); lines != nil {
		line, _ = strconv.Atoi(lines[len(lines)-1][1])
	}
	causes := strings.Split(faultPosition().ReplaceAllString(message, ""), ": ")
	return line, strings.TrimSuffix(causes[len(causes)-1], ".")
}

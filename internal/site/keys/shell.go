package keys

import (
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/sortie-hpc/sortie/internal/site/yamlfile"
	"github.com/sortie-hpc/sortie/internal/system/lazy"
)

var (
	unfilled     = lazy.Regexp(`\{\{ *\w[\w ]*\}\}|<[A-Z][A-Z_]*>`)
	variableName = lazy.Regexp(`^[A-Za-z_]\w*$`)
)

// Script reads shell text, or a list of its lines.
func (v Value) Script() string {
	lines := Each(v, func(line Value) string {
		text, _ := line.anyText()
		return text
	})
	text := strings.TrimSpace(strings.Join(lines, "\n"))
	v.noteUnfilled(text)
	// An unclosed quote or block would swallow the rest of the block's script, so it is refused.
	// Any other syntax error is only noted, because bash may accept what this parser does not.
	_, err := syntax.NewParser().Parse(strings.NewReader(text+"\n"), "")
	switch {
	case err == nil || placeholder().MatchString(text):
	case syntax.IsIncomplete(err):
		v.Refuse("%s is not complete shell text (its line %v); close what it opens", v.Name(), err)
	default:
		v.Note("%s may not be valid shell text (its line %v)", v.Name(), err)
	}
	return text
}

// noteUnfilled warns of a placeholder. It is no fault, because shell text may have a use for double braces.
func (v Value) noteUnfilled(text string) {
	if found := unfilled().FindString(text); found != "" {
		v.Note("%s holds %s, which goes to the shell as it is; if that is a placeholder, fill it in", v.Name(), found)
	}
}

// CommandStart reads the start of a shell command. More words will follow, so the text must not end its line.
func (v Value) CommandStart() string {
	text, _ := v.anyText()
	v.noteUnfilled(text)
	return strings.TrimSpace(strings.TrimSuffix(strings.ReplaceAll(text, "\\\n", ""), `\`))
}

// Variables reads environment variables, as K=V.
func (v Value) Variables() (variables []string) {
	v.Pairs(func(at Value, name, text string) {
		if !variableName().MatchString(name) {
			at.Refuse("%q cannot name a variable; use letters, digits and underscores, with no digit first", name)
		}
		if reference := shellName().FindString(text); reference != "" {
			at.Note("%s in %s is not expanded; to expand it, export the variable in setup", reference, name)
		}
		variables = append(variables, name+"="+text)
	})
	return variables
}

// Directives reads a list or a block of a scheduler's directives. Each may start with the marker, such as #SBATCH.
func (v Value) Directives(marker string) (directives []string) {
	for _, element := range v.Value.OneOrMany() {
		at := v.part(element)
		if element.Kind == yamlfile.Null {
			at.Refuse("%s has no value, and YAML reads a bare %s as a comment; "+
				"leave %[2]s out, or put quotes around the line", v.Name(), marker)
			continue
		}
		text, _ := at.anyText()
		for line := range strings.Lines(text) {
			line = strings.TrimPrefix(strings.TrimSpace(line), marker)
			line = at.part(&yamlfile.Node{Kind: yamlfile.Scalar, Text: line}).Text()
			switch {
			case line == "":
			case strings.Contains(line, `\n`):
				at.Refuse(`%s holds \n, which starts a new line only inside double quotes; use those`, v.Name())
			case !strings.HasPrefix(line, "-"):
				at.Refuse("%q is not a %s option, which starts with a dash; correct it, or move a command to setup",
					line, marker)
			default:
				if variable := shellName().FindString(line); variable != "" {
					at.Note("%s in %s is not expanded, as no shell reads a directive", variable, v.Name())
				}
				directives = append(directives, line)
			}
		}
	}
	return directives
}

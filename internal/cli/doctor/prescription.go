package doctor

import (
	"os"
	"regexp"
	"strings"

	"github.com/sortie-hpc/sortie/internal/site/yamlfile"
	"github.com/sortie-hpc/sortie/internal/system/posix"
)

// Prescription is the cure as lines to paste, with where they go. It is empty if none was found.
func (e *Exam) Prescription() string {
	if e.cure.env == nil {
		return ""
	}
	variables, exports := &yamlfile.Node{Kind: yamlfile.Mapping}, ""
	for _, variable := range e.cure.merged() {
		name, value, _ := strings.Cut(variable, "=")
		variables.Entries = append(variables.Entries, yamlfile.Entry{Key: name, Value: &yamlfile.Node{Kind: yamlfile.Scalar, Text: value}})
		exports += "export " + name + "=" + posix.Quote(value) + "\n"
	}
	env := indent("env:\n"+indent(variables.Format(), 2), 4)
	switch {
	case e.pool == nil:
		return "Put this in your shell or job script:\n\n" + indent(exports, 4) + "\nor add this to a pool of a site file:\n\n" + env
	case e.isEndpointConfig():
		return "Add this to the worker_init of " + e.Where.Site + ":\n\n" + indent(exports, 4)
	case e.pool.Env != nil:
		return "Set this in the env of pool " + e.pool.Name + ", in " + e.Where.Site + ":\n\n" + indent(variables.Format(), 6)
	default:
		return "Add this to pool " + e.pool.Name + " in " + e.Where.Site + ":\n\n" + env
	}
}

// engineKey marks a Globus Compute config, which has no env. A template of one need not be YAML yet.
var engineKey = regexp.MustCompile(`(?m)^engine\s*:`)

func (e *Exam) isEndpointConfig() bool {
	text, _ := os.ReadFile(e.Where.Site)
	return engineKey.Match(text)
}

func indent(text string, spaces int) string {
	var indented strings.Builder
	for line := range strings.Lines(text) {
		indented.WriteString(strings.Repeat(" ", spaces) + line)
	}
	return indented.String()
}

package shell

import (
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// survey holds the facts about a whole text that affect the checks in every part of it.
type survey struct {
	functions  []string
	exported   []string // functions that may run in another shell, which lacks the prelude
	background bool
	errexit    bool // it has `set -e`
	traced     bool // it has `set -x`
	noPipefail bool // it has `set +o pipefail`
	exportsAll bool // it has `set -a`, which exports functions too
	// mayDropLine says that the text has an expansion after whose failure bash would go on with the next line.
	mayDropLine bool
	// needsLines says that bash must run each line before it reads the next, or that the text wants to go on after
	// errors.
	needsLines bool
}

func newSurvey(file *syntax.File) (s survey) {
	syntax.Walk(file, func(node syntax.Node) bool {
		switch node := node.(type) {
		case *syntax.FuncDecl:
			if node.Name != nil {
				s.functions = append(s.functions, node.Name.Value)
			}
		case *syntax.DeclClause:
			s.exported = append(s.exported, functionsNamedBy(node)...)
		case *syntax.ArithmExp:
			s.mayDropLine = true
		case *syntax.ParamExp:
			s.mayDropLine = s.mayDropLine || node.Slice != nil || node.Index != nil
		case *syntax.Lit:
			s.mayDropLine = s.mayDropLine || node.Value == "failglob"
			s.needsLines = s.needsLines || node.Value == "alias"
		case *syntax.ExtGlob:
			s.needsLines = true
		case *syntax.Stmt:
			s.background = s.background || node.Background
			for _, o := range optionsOf(node) {
				s.errexit = s.errexit || o.on && (o.name == "e" || o.name == "errexit")
				s.traced = s.traced || o.on && (o.name == "x" || o.name == "xtrace")
				s.exportsAll = s.exportsAll || o.on && (o.name == "a" || o.name == "allexport")
				s.needsLines = s.needsLines || !o.on && (o.name == "e" || o.name == "errexit")
				s.noPipefail = s.noPipefail || !o.on && o.name == "pipefail"
			}
		}
		return true
	})
	return s
}

// functionsNamedBy returns the names in `export -f` or `declare -f`.
func functionsNamedBy(clause *syntax.DeclClause) (names []string) {
	if !slices.ContainsFunc(clause.Args, func(arg *syntax.Assign) bool {
		return arg.Name == nil && arg.Value != nil &&
			strings.HasPrefix(arg.Value.Lit(), "-") && strings.Contains(arg.Value.Lit(), "f")
	}) {
		return nil
	}
	for _, arg := range clause.Args {
		if arg.Name != nil {
			names = append(names, arg.Name.Value)
		} else if arg.Value != nil {
			names = append(names, arg.Value.Lit())
		}
	}
	return names
}

// managesJobs reports whether a text may wait for its background jobs, or send them signals.
func managesJobs(text string) bool {
	return slices.ContainsFunc([]string{"wait", "kill", "jobs", "$!", "${!}"}, func(word string) bool {
		return strings.Contains(text, word)
	})
}

// killedCodes returns a case pattern for the exit codes of background jobs that the text may kill itself, even from a
// trap.
func killedCodes(text string) string {
	switch {
	case !strings.Contains(text, "kill"):
		return ""
	case strings.Contains(text, "kill -9") || strings.Contains(text, "KILL"):
		return " | 143 | 137"
	default:
		return " | 143"
	}
}

package template

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// place is where a placeholder stands in shell text.
type place struct {
	quoting       quoting
	where         string // describes the place in an error, if quoting can fail there
	stripsTabs    bool   // inside <<-
	afterVariable bool   // as in $name{index}
}

func (p place) write(f field, value string) (string, error) {
	if p.quoting == inComment {
		return "{" + f.name + "}", nil
	}
	quoted, ok := p.quoting.write(value)
	if !ok {
		return "", fmt.Errorf("{%s} stands in %s, where its value %q cannot be quoted safely; "+
			"set a variable first, as in v={%[1]s}, and use that", f.name, p.where, value)
	}
	if p.stripsTabs && strings.Contains("\n"+quoted, "\n\t") {
		return "", fmt.Errorf("<<- would strip the tab from %q, the value of {%s}; use << instead", value, f.name)
	}
	return quoted, nil
}

var trailingVariable = regexp.MustCompile(`\$(\w+)$`)

// detach rewrites the text before a placeholder so that it cannot act on the value.
func (p place) detach(before string) string {
	if p.afterVariable {
		return trailingVariable.ReplaceAllString(before, "$${$1}")
	}
	if backslashes := len(before) - len(strings.TrimRight(before, `\`)); backslashes%2 == 0 {
		return before
	}
	switch p.quoting {
	case bare, bareAmbiguous:
		return before[:len(before)-1] // the backslash escaped the brace
	case inDoubleQuotes, inDollarQuotes, inDocument:
		return before + `\` // the backslash was literal
	default:
		return before
	}
}

// locate finds the place of each marker, and the here-documents that hold any.
func locate(file *syntax.File, text string, marker *regexp.Regexp, count int) ([]place, []*syntax.Redirect) {
	places := slices.Repeat([]place{{quoting: onlyWord, where: "an unusual place"}}, count)
	var documents []*syntax.Redirect
	var path []syntax.Node
	syntax.Walk(file, func(node syntax.Node) bool {
		if node == nil {
			path = path[:len(path)-1]
			return true
		}
		path = append(path, node)
		for _, match := range marker.FindAllStringSubmatch(leafText(node), -1) {
			var found place
			for depth, parent := range path[:len(path)-1] {
				child := path[depth+1]
				found = found.enter(parent, child, text)
				document, ok := parent.(*syntax.Redirect)
				if ok && child == document.Hdoc && !slices.Contains(documents, document) {
					documents = append(documents, document)
				}
			}
			number, _ := strconv.Atoi(match[1])
			places[number] = found
		}
		return true
	})
	return places, documents
}

func leafText(node syntax.Node) string {
	switch leaf := node.(type) {
	case *syntax.Lit:
		return leaf.Value
	case *syntax.SglQuoted:
		return leaf.Value
	case *syntax.Comment:
		return leaf.Text
	default:
		return ""
	}
}

// enter follows one edge of the syntax tree, on the way from the root to a marker.
func (p place) enter(parent, child syntax.Node, text string) place {
	if _, ok := child.(*syntax.Comment); ok {
		return place{quoting: inComment}
	}
	switch node := parent.(type) {
	case *syntax.Word:
		return p.enterWord(node, child, text)
	case *syntax.Redirect:
		return p.enterRedirect(node, child)
	case *syntax.ParamExp:
		switch {
		case node.Short:
			p.afterVariable = true
			return p
		case node.Exp != nil && child == node.Exp.Word:
			return p.restrict(onlyPath, "${...}")
		default:
			return p.restrict(onlyWord, "${...}")
		}
	case *syntax.CmdSubst:
		if node.Backquotes {
			return p.restrict(onlyPath, "backquotes")
		}
		if p.quoting == onlyWord {
			p.quoting = onlyPath // only the command's output is evaluated
		}
		return p.quote(bare)
	case *syntax.ProcSubst:
		return p.quote(bare)
	case *syntax.ArithmExp, *syntax.ArithmCmd, *syntax.LetClause, *syntax.CStyleLoop:
		return p.restrict(onlyWord, "arithmetic")
	case *syntax.ExtGlob:
		return p.restrict(onlyPath, "a pattern")
	case *syntax.TestClause:
		return p.quote(bareAmbiguous)
	default:
		if isEvaluated(parent, child) {
			return p.restrict(onlyWord, "a name or a number")
		}
		if call, ok := parent.(*syntax.CallExpr); ok && len(call.Args) > 0 && child == call.Args[0] {
			return p.quote(bareAmbiguous) // the value could complete a keyword
		}
		return p
	}
}

func (p place) enterWord(word *syntax.Word, part syntax.Node, text string) place {
	switch part := part.(type) {
	case *syntax.SglQuoted:
		if part.Dollar {
			return p.quote(inDollarQuotes)
		}
		return p.quote(inSingleQuotes)
	case *syntax.DblQuoted:
		return p.quote(inDoubleQuotes)
	default:
		end := int(word.End().Offset())
		if p.quoting == bare && end < len(text) && (text[end] == '<' || text[end] == '>') {
			return p.quote(bareAmbiguous)
		}
		return p
	}
}

func (p place) enterRedirect(redirect *syntax.Redirect, child syntax.Node) place {
	switch {
	case child == redirect.Hdoc:
		p.stripsTabs = p.stripsTabs || redirect.Op == syntax.DashHdoc
		if delimiter := redirect.Word.Lit(); delimiter == "" || strings.Contains(delimiter, `\`) {
			return p.quote(inQuotedDocument)
		}
		return p.quote(inDocument)
	case child == redirect.N || redirect.Op == syntax.Hdoc || redirect.Op == syntax.DashHdoc:
		return p.restrict(onlyWord, "a name or a number")
	case redirect.Op == syntax.DplOut:
		return p.restrict(onlyPath, "the target of >&") // bash expands that word twice
	default:
		return p
	}
}

// isEvaluated reports whether bash reads the child as a name or as arithmetic, quoted or not.
func isEvaluated(parent, child syntax.Node) bool {
	switch node := parent.(type) {
	case *syntax.Assign:
		return child == node.Index || child == node.Name
	case *syntax.ArrayElem:
		return child == node.Index
	case *syntax.WordIter:
		return child == node.Name
	case *syntax.FuncDecl:
		return child == node.Name
	case *syntax.DeclClause:
		return slices.ContainsFunc(node.Args, func(option *syntax.Assign) bool {
			return option.Naked && option.Value != nil &&
				strings.HasPrefix(option.Value.Lit(), "-") && strings.ContainsAny(option.Value.Lit(), "in")
		})
	case *syntax.UnaryTest:
		return node.Op == syntax.TsVarSet || node.Op == syntax.TsRefVar
	case *syntax.BinaryTest:
		return slices.Contains([]syntax.BinTestOperator{
			syntax.TsEql, syntax.TsNeq, syntax.TsLeq, syntax.TsGeq, syntax.TsLss, syntax.TsGtr,
		}, node.Op)
	default:
		return false
	}
}

// quote changes the quoting, unless an outer construct has ruled all quoting out.
func (p place) quote(inner quoting) place {
	if p.quoting < onlyPath {
		p.quoting = inner
	}
	return p
}

func (p place) restrict(limit quoting, where string) place {
	if limit > p.quoting {
		p.quoting, p.where = limit, where
	}
	return p
}

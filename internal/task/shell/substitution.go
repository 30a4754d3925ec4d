package shell

import (
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// expansions checks the substitutions in a node's words. The caller checks the exit code of sole, if there is one.
func (r *rewriter) expansions(node syntax.Node, at place, sole *syntax.CmdSubst) {
	afterPipeline, nearDocument := r.afterPipeline, r.nearDocument
	defer func() { r.nearDocument = nearDocument }()
	syntax.Walk(node, func(node syntax.Node) bool {
		switch node := node.(type) {
		case *syntax.ParamExp:
			if afterPipeline && node.Param != nil && node.Param.Value == "PIPESTATUS" {
				r.replace(node.Param, "_sortie_codes")
			}
		case *syntax.CmdSubst:
			r.nearDocument = r.dialect == Bash && hasDocument(node)
			r.commandSubstitution(node, at, node == sole)
			return false
		case *syntax.ProcSubst:
			r.nearDocument = r.dialect == Bash && hasDocument(node)
			inside := at.within()
			inside.piped = at.piped || node.Op == syntax.CmdIn
			r.unread(node.Stmts, inside)
			return false
		}
		return true
	})
}

// passesCodeOn reports whether any code but 0 from a substitution is a failure.
func passesCodeOn(substitution *syntax.CmdSubst) bool {
	stmts := substitution.Stmts
	return len(stmts) == 0 || isSimple(stmts[len(stmts)-1]) || isPipeline(stmts[len(stmts)-1])
}

func (r *rewriter) commandSubstitution(node *syntax.CmdSubst, at place, sole bool) {
	at = place{tested: at.tested, inner: at.inner}
	start, end := startOf(node), endOf(node)
	oneCommand := len(node.Stmts) == 1 && isSimple(node.Stmts[0]) && !node.Stmts[0].Background
	switch {
	case len(node.Stmts) == 0:
	case node.Backquotes && strings.Contains(r.text[start:end], `\`):
		// Bash removes backslashes before it parses this, so the places of its commands are not known.
		if !at.tested {
			r.enter(start + 1)
			r.insert(start+1, "{ ")
			r.insert(end-1, "; "+r.check(r.number(node), "-")+"; }")
		}
	case sole && oneCommand:
		r.inside(node.Stmts[0], at) // with no check after it, bash needs one process less
	case sole && passesCodeOn(node):
		r.statements(node.Stmts, at)
	case oneCommand && node.Stmts[0].Cmd == nil && !at.tested:
		// $(< file) prints the file only while nothing is beside it.
		stmt := node.Stmts[0]
		r.enter(startOf(stmt))
		number := r.number(stmt)
		r.open(stmt, number)
		r.insert(startOf(stmt), "command -p cat ")
		r.close(stmt, r.check(number, "-"))
	default:
		r.unread(node.Stmts, at)
	}
}

// unread checks the statements of a subshell whose exit code nothing reads.
func (r *rewriter) unread(stmts []*syntax.Stmt, at place) {
	if len(stmts) == 0 {
		return
	}
	at.inner = true
	r.enter(int(stmts[0].Pos().Offset()))
	lone, codeUnread := r.lone, r.codeUnread
	r.lone, r.codeUnread = false, true
	r.statements(stmts, at)
	r.lone, r.codeUnread = lone, codeUnread
}

func (r *rewriter) markInner() string {
	if r.errexit && !r.uses.errexit {
		return "_sortie_inner=1; set +e" // or the subshell would exit before its check
	}
	return "_sortie_inner=1"
}

// enter marks the start of a subshell whose exit code nothing reads.
func (r *rewriter) enter(at int) {
	if r.lone {
		r.edits = append(r.edits, edit{start: at, text: "; ", prelude: true})
	}
	r.insert(at, " "+r.aside(r.markInner())+"; ")
}

package shell

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// place describes the context of a statement, which decides how the statement's failure is treated.
type place struct {
	tested   bool // the text tests the exit code of the statement, or of a statement around it
	piped    bool // its output goes to a reader that may stop early
	question bool // the statement stands before &&, and may ask a question
	last     bool // the statement ends the text, so bash may exec it
	decides  bool // if the answer to the question is no, that is the text's exit code
	inner    bool // it is in a substitution or a function
}

// within returns the place of the statements inside this statement.
func (p place) within() place { return place{tested: p.tested, piped: p.piped, inner: p.inner} }

func (p place) asTested() place { return place{tested: true, piped: p.piped, inner: p.inner} }

// flags returns the flags for the prelude's functions.
func (p place) flags() string {
	flags := []byte("-")
	for i, set := range []bool{p.tested, p.piped, p.question && !p.decides} {
		if set {
			flags = append(flags, "tpq"[i])
		}
	}
	return string(flags)
}

// rewriter walks a text in order, and notes the edits that add its checks.
type rewriter struct {
	*Script
	survey
	dialect Dialect
	// lone is set if the text is one simple command. Bash execs such a command only if nothing stands beside it, so
	// each of its substitutions gets a prelude of its own.
	lone bool
	// afterPipeline is set after a pipeline, whose check has overwritten PIPESTATUS.
	afterPipeline bool
	// nearDocument is set in a $(...) that has a here-document. Bash 5.2 loses the next semicolon after the document,
	// unless a redirection comes in between.
	nearDocument bool
	// unwaited is set in a subshell that does not wait for its background jobs. No other shell can wait for them
	// either.
	unwaited bool
	// codeUnread is set in a substitution whose exit code nothing reads, so no test can depend on that code.
	codeUnread bool
}

func newRewriter(s *Script, dialect Dialect, file *syntax.File) *rewriter {
	r := &rewriter{Script: s, survey: newSurvey(file), dialect: dialect}
	s.uses = parts{
		jobs: r.background && managesJobs(s.text), killed: killedCodes(s.text), traced: r.traced && dialect == Bash,
		errexit: r.errexit && dialect == Bash && !strings.Contains(s.text, "ERR"),
	}
	return r
}

func (r *rewriter) rewrite(file *syntax.File) {
	if len(file.Stmts) == 0 {
		return
	}
	first, last := file.Stmts[0], file.Stmts[len(file.Stmts)-1]
	r.lone = first == last && isSimple(first) && !first.Background && soleSubstitution(first) == nil
	if r.lone {
		r.inside(first, place{tested: first.Negated})
		return
	}
	joint := "; "
	if isList(first) && !first.Background {
		joint = " && " // bash execs the b of `a && b`, but not that of `prelude; a && b`
	}
	r.edits = append(r.edits, edit{start: int(first.Pos().Offset()), text: joint, prelude: true})
	others := file.Stmts[:len(file.Stmts)-1]
	// After an error in arithmetic, bash skips the rest of the line and goes on. In braces, all lines count as one.
	joined := len(others) > 0 && r.mayDropLine && !r.needsLines
	if joined {
		r.insert(int(first.Pos().Offset()), "{ ")
	}
	r.statements(others, place{})
	if joined {
		r.insert(int(last.Pos().Offset()), " }; ")
	}
	switch {
	case r.uses.jobs:
		r.statement(last, place{})
		if end := r.quietly("_sortie_end $? && :"); last.Background {
			r.insert(int(last.Semicolon.Offset())+1, end)
		} else {
			r.insert(endOf(last), "; "+end)
		}
	case r.background:
		r.statement(last, place{})
	case r.mayExec(last):
		r.insert(endOf(others[len(others)-1]), "; "+r.reach(last)) // bash 4.4 execs only what has a line to itself
		r.inside(last, place{})
	default:
		r.statement(last, place{last: true})
	}
}

func (r *rewriter) insert(at int, text string) {
	r.edits = append(r.edits, edit{start: at, text: text})
}

func (r *rewriter) replace(node syntax.Node, text string) {
	r.edits = append(r.edits, edit{start: startOf(node), end: endOf(node), text: text})
}

// number gives a command the number by which reports name it.
func (r *rewriter) number(command syntax.Node) int {
	r.commands = append(r.commands, command)
	return len(r.commands) - 1
}

func (r *rewriter) quietly(commands string) string {
	if r.uses.traced {
		return "{ " + commands + "; }" + quiet
	}
	return commands
}

// aside returns text that runs a command between two of the user's commands, and preserves $? and $_. The && keeps an
// ERR trap from firing twice.
func (r *rewriter) aside(command string) string {
	const save, restore = `_sortie_was=$? _sortie_word=${_-}; `, `; _sortie_keep $_sortie_was && : "$_sortie_word"`
	return r.quietly(save + command + restore)
}

// check returns the text of the check that follows a command. It preserves $? and $_ too.
func (r *rewriter) check(number int, flags string) string {
	return r.quietly(fmt.Sprintf(`_sortie_check $? %d %s "${_-}" && : "$_"`, number, flags))
}

// open starts a group around a statement. Number is that of the statement's first command.
func (r *rewriter) open(stmt *syntax.Stmt, number int) {
	r.insert(startOf(stmt), " { ")
	if r.uses.errexit {
		r.insert(startOf(stmt), r.aside(fmt.Sprint("_sortie_at=", number))+"; ")
	}
	if r.nearDocument {
		r.insert(startOf(stmt), "{ ")
	}
}

// close ends the group with a check.
func (r *rewriter) close(stmt *syntax.Stmt, check string) {
	if r.nearDocument {
		r.insert(endOf(stmt), "; } 1>&1")
	}
	r.insert(endOf(stmt), "; "+check+"; } ")
}

func (r *rewriter) statements(stmts []*syntax.Stmt, at place) {
	for _, stmt := range stmts {
		r.statement(stmt, at)
	}
}

func (r *rewriter) statement(stmt *syntax.Stmt, at place) {
	if stmt.Negated {
		at = at.asTested()
	}
	if !stmt.Background || at.tested {
		r.foreground(stmt, at)
		return
	}
	r.insert(int(stmt.Pos().Offset()), " { ")
	if !r.uses.jobs || r.unwaited { // nothing will read the job's exit code, and the job may outlast the shell
		r.enter(int(stmt.Pos().Offset()))
		r.foreground(stmt, place{piped: at.piped, inner: true})
		r.insert(endOf(stmt), "; } ")
		return
	}
	if isSimple(stmt) {
		r.inside(stmt, at.within()) // $! must stay the program's own id
	} else {
		r.foreground(stmt, at.within())
	}
	r.insert(int(stmt.Semicolon.Offset())+1, " "+r.quietly(fmt.Sprint("_sortie_job ", r.number(stmt)))+"; }; ")
}

func (r *rewriter) foreground(stmt *syntax.Stmt, at place) {
	_, isSubshell := stmt.Cmd.(*syntax.Subshell)
	switch {
	case isPipeline(stmt):
		r.pipeline(stmt, at)
	case isList(stmt):
		r.list(stmt.Cmd.(*syntax.BinaryCmd), at)
	case isSimple(stmt):
		r.simple(stmt, at)
		r.afterPipeline = false
	case at.tested:
		r.inside(stmt, at)
	case isSubshell:
		number := r.number(stmt)
		r.open(stmt, number)
		r.inside(stmt, at.within())
		r.close(stmt, r.check(number, at.flags()))
	case len(stmt.Redirs) > 0:
		r.redirected(stmt, at)
	default:
		r.inside(stmt, at.within())
	}
}

// list handles && and ||. A command before && must succeed, unless it asks a question.
func (r *rewriter) list(list *syntax.BinaryCmd, at place) {
	left, right := at.within(), at
	if list.Op == syntax.OrStmt {
		left.tested, right.last = true, false
	}
	left.question, left.decides = true, right.last || at.decides && !left.tested
	r.beforeAnd(list.X, left)
	if right.last && r.mayExec(list.Y) {
		r.insert(startOf(list.Y), r.reach(list.Y)+" && ")
		r.inside(list.Y, at.within())
		return
	}
	right.last = false
	r.beforeAnd(list.Y, right)
}

func (r *rewriter) beforeAnd(stmt *syntax.Stmt, at place) {
	at.question = at.question && (isList(stmt) || asks(stmt))
	if at.question && !isList(stmt) && !isSimple(stmt) && !isPipeline(stmt) {
		at.tested = true
	}
	r.statement(stmt, at)
}

// redirected checks the redirections of a compound command, as in `while ...; done < missing`.
func (r *rewriter) redirected(stmt *syntax.Stmt, at place) {
	number := r.number(stmt.Redirs[0])
	r.open(stmt, number)
	r.insert(startOf(stmt), "{ ")
	r.compound(stmt.Cmd, at.within())
	r.insert(endOf(stmt.Cmd), "; "+r.quietly("_sortie_ran=$?; _sortie_keep $_sortie_ran && :")+"; } ")
	for _, redirect := range stmt.Redirs {
		r.expansions(redirect, at.within(), nil)
	}
	r.close(stmt, r.check(number, "-"))
}

func (r *rewriter) mayExec(stmt *syntax.Stmt) bool {
	return len(wordsOf(stmt)) > 0 && !stmt.Negated && !calls(stmt, "set", "exit") && !calls(stmt, r.functions...)
}

// reach returns text which reports that the last command starts. No check may follow the last command, or bash would
// not exec it.
func (r *rewriter) reach(stmt *syntax.Stmt) string {
	tell := fmt.Sprint("_sortie_tell ", reached, " 0 ", r.number(stmt))
	if r.uses.errexit {
		tell += "; trap - ERR" // bash would not exec the command with a trap set either
	}
	return " { " + r.aside(tell) + "; }"
}

func (r *rewriter) simple(stmt *syntax.Stmt, at place) {
	inside := at.within()
	inside.tested = at.tested || at.question
	switch {
	case calls(stmt, "set"):
		r.set(stmt, at)
	case calls(stmt, "wait") && r.uses.jobs:
		r.replace(stmt.Cmd.(*syntax.CallExpr).Args[0], fmt.Sprint("_sortie_wait ", r.number(stmt), " ", at.flags()))
		r.inside(stmt, inside)
	case calls(stmt, "exit") && !at.tested && (at.inner || r.uses.jobs) && !r.uses.traced:
		r.uses.exit = true
		r.replace(stmt.Cmd.(*syntax.CallExpr).Args[0], fmt.Sprint("_sortie_exit ", r.number(stmt)))
		r.inside(stmt, inside)
	case at.tested || calls(stmt, "exit", "return", "break", "continue"):
		r.inside(stmt, inside)
	default:
		// In x=$(test -f a && echo b), the commands inside are checked, and code 1 is only the test's answer.
		sole := soleSubstitution(stmt)
		at.question = at.question || sole != nil && !passesCodeOn(sole)
		number := r.number(stmt)
		r.open(stmt, number)
		r.command(stmt, inside, sole)
		r.close(stmt, r.check(number, at.flags()))
	}
}

// offVariables are set while an option is off.
var offVariables = map[string]string{"e": "_sortie_lax", "errexit": "_sortie_lax", "pipefail": "_sortie_last"}

// set handles the `set` builtin. The text turns the checks off and on with the same options that it would use in bash.
func (r *rewriter) set(stmt *syntax.Stmt, at place) {
	var changes []string
	number := r.number(stmt)
	r.open(stmt, number)
	for _, o := range optionsOf(stmt) {
		if variable := offVariables[o.name]; variable != "" && o.on {
			changes = append(changes, variable+"=")
		} else if variable != "" {
			changes = append(changes, variable+"=l")
		}
		if o.name == "pipefail" && r.dialect == Sh {
			r.replace(o.word, "ignoreeof") // sh may lack the option, and this one does nothing in a script
		}
	}
	r.inside(stmt, at.within())
	r.close(stmt, r.quietly(strings.Join(append([]string{r.check(number, at.flags())}, changes...), "; ")))
}

func (r *rewriter) pipeline(stmt *syntax.Stmt, at place) {
	all := members(stmt)
	first, flags := len(r.commands), make([]string, len(all))
	for i, member := range all {
		r.number(member)
		own := at
		own.question = at.question && asks(member)
		flags[i] = own.flags()
		if i < len(all)-1 {
			flags[i] += "pm"
		}
	}
	// In `if a | grep -q b` only grep's answer counts, whatever happened to a.
	checked := !at.tested || !asks(stmt) || (r.dialect == Bash && filters(all[len(all)-1]))
	if checked {
		r.open(stmt, first)
	}
	for i, member := range all {
		inside := at.within()
		inside.piped = at.piped || i < len(all)-1
		if r.dialect == Bash || i == len(all)-1 || at.tested {
			r.inSubshell(member, func() { r.inside(member, inside) })
			continue
		}
		r.open(member, first+i)
		r.insert(startOf(member), r.aside(r.markInner())+"; ")
		r.inside(member, inside)
		r.close(member, r.check(first+i, flags[i]))
	}
	switch {
	case !checked:
	case r.dialect == Bash:
		r.uses.pipelines = true
		r.close(stmt, r.quietly(fmt.Sprintf("_sortie_pipe %d %s && :", first, strings.Join(flags, " "))))
	case at.tested && !r.noPipefail && !r.codeUnread:
		r.refusal = cmp.Or(r.refusal, "there is no bash here, and sh cannot tell the text whether "+r.where(first)+
			" fails in its pipeline; install bash, "+
			"or start the text with `set +o pipefail` to test only the last command")
	default:
		r.close(stmt, r.check(first+len(all)-1, flags[len(all)-1]))
	}
	r.afterPipeline = checked && r.dialect == Bash
}

// inSubshell checks a part of the text that runs in its own process, and so has its own background jobs.
func (r *rewriter) inSubshell(part syntax.Node, check func()) {
	outer := r.unwaited
	r.unwaited = r.uses.killed == "" && !managesJobs(r.text[startOf(part):endOf(part)])
	check()
	r.unwaited = outer
}

// inside checks what is in a statement, and leaves the statement's own exit code to the caller.
func (r *rewriter) inside(stmt *syntax.Stmt, at place) {
	if isSimple(stmt) {
		r.command(stmt, at, nil)
		return
	}
	r.compound(stmt.Cmd, at)
	for _, redirect := range stmt.Redirs {
		r.expansions(redirect, at, nil)
	}
}

// command checks a simple command's substitutions. If the command calls a function of the text, it also tells that
// function how it is being called.
func (r *rewriter) command(stmt *syntax.Stmt, at place, sole *syntax.CmdSubst) {
	// Sh would keep a variable that is set for a builtin such as eval.
	mayCall := calls(stmt, r.functions...) || len(r.functions) > 0 && r.dialect == Bash && calls(stmt, "", "eval")
	if mayCall && at.tested {
		r.insert(startOf(stmt), " _sortie_tested=t ")
	} else if mayCall && at.piped {
		r.insert(startOf(stmt), " _sortie_piped=p ")
	}
	r.expansions(stmt, at, sole)
}

func (r *rewriter) compound(command syntax.Command, at place) {
	switch command := command.(type) {
	case *syntax.Block:
		r.statements(command.Stmts, at)
	case *syntax.Subshell:
		r.inSubshell(command, func() { r.statements(command.Stmts, at) })
	case *syntax.IfClause:
		for branch := command; branch != nil; branch = branch.Else {
			r.statements(branch.Cond, at.asTested())
			r.statements(branch.Then, at)
		}
	case *syntax.WhileClause:
		r.statements(command.Cond, at.asTested())
		r.statements(command.Do, at)
	case *syntax.ForClause:
		r.expansions(command.Loop, at, nil)
		r.statements(command.Do, at)
	case *syntax.CaseClause:
		r.expansions(command.Word, at, nil)
		for _, item := range command.Items {
			r.statements(item.Stmts, at)
		}
	case *syntax.TimeClause:
		if command.Stmt != nil {
			r.statement(command.Stmt, at)
		}
	case *syntax.FuncDecl:
		if command.Name != nil && !r.exportsAll && !slices.Contains(r.exported, command.Name.Value) {
			r.inside(command.Body, place{inner: true})
		}
	}
}

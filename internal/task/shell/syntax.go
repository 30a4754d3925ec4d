package shell

import (
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// startOf is where a node starts. For a statement, that is after any `!`.
func startOf(node syntax.Node) int {
	stmt, ok := node.(*syntax.Stmt)
	if !ok {
		return int(node.Pos().Offset())
	}
	start := endOf(stmt)
	if binary, ok := stmt.Cmd.(*syntax.BinaryCmd); ok && isPipeline(stmt) {
		start = startOf(binary.X)
	} else if stmt.Cmd != nil {
		start = startOf(stmt.Cmd)
	}
	for _, redirect := range stmt.Redirs {
		start = min(start, startOf(redirect))
	}
	return start
}

// endOf is where a node's words end, which is before any `;`, `&` or body of a here-document.
func endOf(node syntax.Node) int {
	switch node := node.(type) {
	case *syntax.Stmt:
		end := 0
		if node.Cmd != nil {
			end = endOf(node.Cmd)
		}
		for _, redirect := range node.Redirs {
			end = max(end, endOf(redirect.Word))
		}
		return end
	case *syntax.BinaryCmd:
		return endOf(node.Y)
	case *syntax.FuncDecl:
		return endOf(node.Body)
	case *syntax.CoprocClause:
		return endOf(node.Stmt)
	case *syntax.TimeClause:
		if node.Stmt != nil {
			return endOf(node.Stmt)
		}
	}
	return int(node.End().Offset())
}

func isPipeline(stmt *syntax.Stmt) bool {
	binary, ok := stmt.Cmd.(*syntax.BinaryCmd)
	return ok && (binary.Op == syntax.Pipe || binary.Op == syntax.PipeAll)
}

func isList(stmt *syntax.Stmt) bool {
	_, ok := stmt.Cmd.(*syntax.BinaryCmd)
	return ok && !isPipeline(stmt)
}

// isSimple reports whether a statement is one command, with no other commands inside it except in substitutions.
func isSimple(stmt *syntax.Stmt) bool {
	switch stmt.Cmd.(type) {
	case nil, *syntax.CallExpr, *syntax.DeclClause, *syntax.TestClause, *syntax.ArithmCmd, *syntax.LetClause:
		return true
	default:
		return false
	}
}

func hasDocument(root syntax.Node) (found bool) {
	syntax.Walk(root, func(node syntax.Node) bool {
		redirect, ok := node.(*syntax.Redirect)
		found = found || ok && (redirect.Op == syntax.Hdoc || redirect.Op == syntax.DashHdoc)
		return !found
	})
	return found
}

// members returns the commands of a pipeline. For any other statement, it returns just that statement.
func members(stmt *syntax.Stmt) []*syntax.Stmt {
	if !isPipeline(stmt) {
		return []*syntax.Stmt{stmt}
	}
	binary := stmt.Cmd.(*syntax.BinaryCmd)
	return append(members(binary.X), members(binary.Y)...)
}

// wordsOf returns the words of a simple command, with "" for each that is quoted or expanded.
func wordsOf(stmt *syntax.Stmt) (words []string) {
	if call, ok := stmt.Cmd.(*syntax.CallExpr); ok {
		for _, word := range call.Args {
			words = append(words, word.Lit())
		}
	}
	return words
}

func calls(stmt *syntax.Stmt, names ...string) bool {
	words := wordsOf(stmt)
	return len(words) > 0 && slices.Contains(names, words[0])
}

// questions are the commands that are run for their answer, and say no with code 1.
var questions = []string{
	"test", "[", "grep", "egrep", "fgrep", "zgrep", "rg", "pgrep", "cmp", "diff", "which", "type", "hash",
}

// asks reports whether a statement, or the last member of a pipeline, is a question.
func asks(stmt *syntax.Stmt) bool {
	switch command := stmt.Cmd.(type) {
	case *syntax.TestClause, *syntax.ArithmCmd:
		return true
	case *syntax.BinaryCmd:
		return asks(command.Y) && (isPipeline(stmt) || asks(command.X))
	case *syntax.Block:
		return len(command.Stmts) == 1 && asks(command.Stmts[0])
	case *syntax.Subshell:
		return len(command.Stmts) == 1 && asks(command.Stmts[0])
	}
	words := append(wordsOf(stmt), "", "")
	return slices.Contains(questions, path.Base(words[0])) ||
		slices.Contains([]string{"command -v", "kill -0"}, words[0]+" "+words[1])
}

// filters reports whether a question is run for its output, as in `grep -v "^#"` or `grep x > found`.
func filters(stmt *syntax.Stmt) bool {
	toFile := func(r *syntax.Redirect) bool {
		return (r.Op == syntax.RdrOut || r.Op == syntax.AppOut) && r.N == nil && r.Word.Lit() != "/dev/null"
	}
	return slices.ContainsFunc(stmt.Redirs, toFile) ||
		(slices.Contains(wordsOf(stmt), "-v") && !slices.Contains(wordsOf(stmt), "-q"))
}

// option is a shell option that a `set` command turns on or off.
type option struct {
	name string // a letter, or the word after -o
	on   bool
	word *syntax.Word
}

func optionsOf(stmt *syntax.Stmt) (options []option) {
	if !calls(stmt, "set") {
		return nil
	}
	args := stmt.Cmd.(*syntax.CallExpr).Args
	for i := 1; i < len(args); i++ {
		letters := args[i].Lit()
		if len(letters) < 2 || letters == "--" || !strings.ContainsAny(letters[:1], "+-") {
			break
		}
		for _, letter := range letters[1:] {
			name := string(letter)
			if letter == 'o' && i+1 < len(args) {
				i++
				name = args[i].Lit()
			}
			options = append(options, option{name, letters[0] == '-', args[i]})
		}
	}
	return options
}

// soleSubstitution returns the $(...) that decides the exit code of a statement such as x=$(...), or nil.
func soleSubstitution(stmt *syntax.Stmt) *syntax.CmdSubst {
	call, ok := stmt.Cmd.(*syntax.CallExpr)
	if !ok || len(call.Args) > 0 {
		return nil
	}
	var found []*syntax.CmdSubst
	syntax.Walk(stmt, func(node syntax.Node) bool {
		substitution, ok := node.(*syntax.CmdSubst)
		if ok {
			found = append(found, substitution)
		}
		return !ok
	})
	if len(found) != 1 {
		return nil
	}
	return found[0]
}

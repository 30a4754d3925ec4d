package provider

import (
	"fmt"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/sortie-hpc/sortie/internal/system/posix"
)

// watchSetup makes bash list each failed command in $sortie_failed, except the commands inside a sourced file.
// For a function such as module, bash names the last command inside the function, so the line of the script is
// quoted instead. Other shells have no such trap, and stop at the first failure.
const watchSetup = `sortie_failed=
[ -n "${BASH_VERSION:-}" ] || set -e
[ -z "${BASH_VERSION:-}" ] || eval 'sortie_depth=${#BASH_SOURCE[@]}'
[ -z "${BASH_VERSION:-}" ] || trap 'sortie_code=$? sortie_at=$LINENO sortie_command=$BASH_COMMAND; ` +
	`((${#BASH_SOURCE[@]} > sortie_depth || ${#sortie_failed} > 1000)) || {
  sortie_line=$(sed -n "${sortie_at}s/^ *//p" "${BASH_SOURCE:-}" 2>/dev/null) || sortie_line=
  [[ -z $sortie_line || $sortie_line == *"$sortie_command"* ]] || sortie_command=$sortie_line
  sortie_failed+="${sortie_command:0:200} (exit code $sortie_code); "; }' ERR
`

// judgeSetup exits after a failure, because tasks would otherwise run with other software than the user asked for.
const judgeSetup = `
if [ -n "${BASH_VERSION:-}" ]; then trap - ERR; else set +e; fi
if [ -n "$sortie_failed" ]; then
  printf "sortie: the pool's setup failed at %scorrect it, or add '|| true' if it may fail\n" "$sortie_failed" >&2
  exit 1
fi
`

// guardedSetup is shell text that runs a pool's setup, and exits if any of it failed.
func guardedSetup(setup string) string { return watchSetup + watchLists(setup) + "\n" + judgeSetup }

// watchLists adds a check after each line such as `module load python && . env/bin/activate`. A shell treats
// the left side of && as a condition, so neither the trap nor `set -e` notices when that side fails.
func watchLists(setup string) string {
	file, err := syntax.NewParser().Parse(strings.NewReader(setup), "")
	if err != nil {
		return setup // the site file's reader has refused what is not shell text
	}
	for _, statement := range slices.Backward(file.Stmts) {
		list, ok := statement.Cmd.(*syntax.BinaryCmd)
		if !ok || list.Op != syntax.AndStmt || statement.Background || hasCondition(list) {
			continue
		}
		end := list.End().Offset()
		text := setup[list.Pos().Offset():end]
		if strings.Contains(text, "<<") { // nothing may follow a here-document on its last line
			continue
		}
		quoted := posix.Quote(fmt.Sprintf("%.200s", text))
		note := ` || sortie_failed="$sortie_failed"` + quoted + `" (exit code $?); "`
		setup = setup[:end] + note + setup[end:]
	}
	return setup
}

// conditions are the commands whose failure is only an answer, as in `[ -d env ] && . env/bin/activate`.
var conditions = []string{"[", "test", "command", "type", "which", "hash", "grep"}

// hasCondition reports whether such a command comes before the last && of a list.
func hasCondition(list *syntax.BinaryCmd) (found bool) {
	syntax.Walk(list.X, func(node syntax.Node) bool {
		switch node := node.(type) {
		case *syntax.TestClause, *syntax.ArithmCmd:
			found = true
		case *syntax.Stmt:
			found = found || node.Negated
		case *syntax.CallExpr:
			found = found || (len(node.Args) > 0 && slices.Contains(conditions, node.Args[0].Lit()))
			return false
		}
		return true
	})
	return found
}

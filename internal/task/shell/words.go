package shell

import (
	"slices"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/pattern"
	"mvdan.cc/sh/v3/syntax"

	"github.com/sortie-hpc/sortie/internal/system/lazy"
)

// Command is a simple command, as far as its text shows. A word that only running the text would give is empty.
type Command struct {
	// Words are none if the redirections belong to a compound command.
	Words []string
	// Stdin and Writes are the files that it is redirected from and to.
	Stdin  string
	Writes []string
	// Patterns are the glob patterns among its words, or among those of a for loop, that need no variable.
	Patterns []string
}

// Commands lists the commands of a text in their order. It fills in the variables of an environment, and those that the
// text itself assigns.
func Commands(text string, env []string) (commands []Command) {
	file, err := syntax.NewParser().Parse(strings.NewReader(text), "")
	if err != nil {
		return nil
	}
	env = slices.Clip(env)
	config := &expand.Config{Env: expand.ListEnviron(env...)}
	syntax.Walk(file, func(node syntax.Node) bool {
		switch node := node.(type) {
		case *syntax.Assign:
			if node.Name != nil && node.Value != nil {
				env = append(env, node.Name.Value+"="+literal(config, node.Value))
				config.Env = expand.ListEnviron(env...)
			}
		case *syntax.Stmt:
			commands = append(commands, commandOf(config, node))
		}
		return true
	})
	return commands
}

// FirstPrograms lists the commands that a text is sure to look up in the PATH that it starts with. Those are the plain
// names in its first command or pipeline.
func FirstPrograms(text string) (names []string) {
	file, err := parse(text)
	if err != nil || len(file.Stmts) == 0 {
		return nil
	}
	for _, member := range members(file.Stmts[0]) {
		call, ok := member.Cmd.(*syntax.CallExpr)
		if ok && len(call.Assigns) == 0 && plainName().MatchString(call.Args[0].Lit()) {
			names = append(names, call.Args[0].Lit())
		}
	}
	return names
}

var plainName = lazy.Regexp(`^\w[\w.-]*$`)

func commandOf(config *expand.Config, statement *syntax.Stmt) (command Command) {
	if call, ok := statement.Cmd.(*syntax.CallExpr); ok {
		for _, argument := range call.Args {
			command.Words = append(command.Words, literal(config, argument))
		}
		command.Patterns = patternsAmong(call.Args)
	}
	if loop, ok := statement.Cmd.(*syntax.ForClause); ok {
		if list, ok := loop.Loop.(*syntax.WordIter); ok {
			command.Patterns = patternsAmong(list.Items)
		}
	}
	for _, redirection := range statement.Redirs {
		switch redirection.Op {
		case syntax.RdrIn:
			command.Stdin = literal(config, redirection.Word)
		case syntax.RdrOut, syntax.RdrAll:
			command.Writes = append(command.Writes, literal(config, redirection.Word))
		}
	}
	return command
}

func patternsAmong(words []*syntax.Word) (patterns []string) {
	for _, word := range words {
		isFixed := true
		syntax.Walk(word, func(node syntax.Node) bool {
			switch node.(type) {
			case nil, *syntax.Word, *syntax.Lit, *syntax.SglQuoted, *syntax.DblQuoted:
			default:
				isFixed = false
			}
			return isFixed
		})
		if !isFixed {
			continue
		}
		if text, err := expand.Pattern(&expand.Config{}, word); err == nil && pattern.HasMeta(text, 0) {
			patterns = append(patterns, text)
		}
	}
	return patterns
}

func literal(config *expand.Config, word *syntax.Word) string {
	runsCommand := false
	syntax.Walk(word, func(node syntax.Node) bool {
		switch node.(type) {
		case *syntax.CmdSubst, *syntax.ProcSubst:
			runsCommand = true
		}
		return !runsCommand
	})
	if runsCommand {
		return ""
	}
	text, _ := expand.Literal(config, word)
	return text
}

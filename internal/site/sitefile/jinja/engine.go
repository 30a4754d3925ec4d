package jinja

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/nikolalohinski/gonja/v2/builtins"
	"github.com/nikolalohinski/gonja/v2/config"
	"github.com/nikolalohinski/gonja/v2/exec"
	"github.com/nikolalohinski/gonja/v2/loaders"

	"github.com/sortie-hpc/sortie/internal/system/lazy"
	"github.com/sortie-hpc/sortie/internal/system/posix"
)

// execute renders once. The files that a template includes or extends lie beside it.
func execute(path, text string, values map[string]any) (rendered string, err error) {
	defer func() { // the library panics on some wrong types, as in 1 % 0
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	beside, err := loaders.NewFileSystemLoader(filepath.Dir(path))
	if err != nil {
		return "", err
	}
	loader, err := loaders.NewShiftedLoader(path, strings.NewReader(unpackTuples(text)), beside)
	if err != nil {
		return "", err
	}
	settings := config.New()
	settings.StrictUndefined, settings.KeepTrailingNewline = true, true
	ours := exec.NewFilterSet(map[string]exec.FilterFunction{
		"default": orDefault, "d": orDefault, "shell_escape": shellEscape,
	})
	template, err := exec.NewTemplate(path, settings, loader, &exec.Environment{
		Context:           exec.EmptyContext().Update(builtins.GlobalFunctions),
		Filters:           exec.NewFilterSet(map[string]exec.FilterFunction{}).Update(builtins.Filters).Update(ours),
		Tests:             builtins.Tests,
		ControlStructures: builtins.ControlStructures,
		Methods:           builtins.Methods,
	})
	if err != nil {
		return "", cmp.Or(errors.Unwrap(err), err) // the outer message quotes the whole template
	}
	return template.ExecuteToString(exec.NewContext(values))
}

var tupleSet = lazy.Regexp(`(\{%-?) *set +(\w+(?: *, *\w+)+) *=(.*?)(-?%\})`)

// unpackTuples rewrites {% set a, b = pair %}, which the library lacks. The result stays on the same line.
func unpackTuples(text string) string {
	return tupleSet().ReplaceAllStringFunc(text, func(statement string) string {
		parts := tupleSet().FindStringSubmatch(statement)
		statements := []string{parts[1] + " set _tuple =" + parts[3]}
		for i, name := range strings.Split(parts[2], ",") {
			statements = append(statements, fmt.Sprintf("{%% set %s = _tuple[%d] ", name, i))
		}
		return strings.Join(statements, "%}") + parts[4]
	})
}

// orDefault is the library's filter default. As in Jinja, its argument may be left out, which means an empty text.
func orDefault(e *exec.Evaluator, in *exec.Value, arguments *exec.VarArgs) *exec.Value {
	if len(arguments.Args) == 0 {
		arguments.Args = append(arguments.Args, exec.AsValue(""))
	}
	builtin, _ := builtins.Filters.Get("default")
	return builtin(e, in, arguments)
}

// shellEscape quotes a text for the shell. A text from --set is in JSON quotes, and stays in them.
func shellEscape(_ *exec.Evaluator, in *exec.Value, _ *exec.VarArgs) *exec.Value {
	var text string
	if in.IsError() || !in.IsString() {
		return in
	}
	if err := json.Unmarshal([]byte(in.String()), &text); err != nil {
		text = in.String()
	}
	return exec.AsValue(quoteJSON(posix.Quote(text)))
}

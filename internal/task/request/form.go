package request

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/task/template"
)

// form reads options. It collects their mistakes, so that the user sees all of them at once.
type form struct {
	Context
	options Options
	faults  []error
	notices []string
}

func newForm(options Options, ctx Context) *form {
	f := &form{Context: ctx, options: options}
	for _, name := range slices.Sorted(maps.Keys(options)) {
		position := slices.IndexFunc(Flags, func(flag Flag) bool { return flag.Name == name })
		switch {
		case position < 0:
			f.refuse(name, "%s is not a task option%s", f.spell(name), f.suggest(name))
		case len(options[name]) > 1 && !Flags[position].Repeat:
			f.refuse(name, "%s is given %d times; give it once", f.spell(name), len(options[name]))
		case slices.Contains(options[name], ""):
			f.refuse(name, "%s is empty; give it a value, or leave it out", f.spell(name))
		}
	}
	return f
}

func (f *form) suggest(misspelt string) string {
	if nearest, found := template.Nearest(Underscored(misspelt), keys()); found {
		return "; did you mean " + f.spell(strings.ReplaceAll(nearest, "_", "-")) + "?"
	}
	return ""
}

func (f *form) has(flag string) bool { return len(f.options[flag]) > 0 }

// given picks the flags that have a value.
func (f *form) given(flags ...string) []string {
	return slices.DeleteFunc(slices.Clone(flags), func(flag string) bool { return !f.has(flag) })
}

func (f *form) text(flag string) string {
	if !f.has(flag) {
		return ""
	}
	return f.options[flag][0]
}

// read parses a flag into a variable. The variable keeps its default if the flag is missing or wrong.
func read[T any](f *form, flag string, into *T, parse func(string) (T, error)) {
	if !f.has(flag) {
		return
	}
	value, err := parse(f.text(flag))
	if err != nil {
		f.blame(flag, err)
		return
	}
	*into = value
}

func (f *form) isTrue(flag string) (value bool) {
	read(f, flag, &value, parseBool)
	return value
}

// fail records a mistake that belongs to no single flag.
func (f *form) fail(err error) { f.faults = append(f.faults, err) }

// blame records a mistake in a flag, and puts the flag's name before the error's text.
func (f *form) blame(flag string, err error) { f.refuse(flag, "%s: %w", f.spell(flag), err) }

// refuse records a mistake in a flag, with a text that names the flag itself.
func (f *form) refuse(flag, format string, arguments ...any) {
	f.faults = append(f.faults, &FlagError{Flag: flag, Err: fmt.Errorf(format, arguments...)})
}

func (f *form) notify(format string, arguments ...any) {
	f.notices = append(f.notices, fmt.Sprintf(format, arguments...))
}

func (f *form) err() error { return errors.Join(f.faults...) }

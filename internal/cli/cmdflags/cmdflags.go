// Package cmdflags adds three things to cobra's flags: flags that parse their own text ([Add]), headings over the flags
// in the help ([GroupInHelp]), and an error for a flag that is given twice ([RefuseRepeats]).
package cmdflags

import (
	"fmt"
	"strconv"

	"github.com/spf13/pflag"
)

// Func returns a flag value that hands its text to set. The placeholder stands for the value in the help.
func Func(placeholder string, set func(string) error) pflag.Value { return funcValue{placeholder, set} }

type funcValue struct {
	placeholder string
	set         func(string) error
}

func (f funcValue) Set(text string) error { return f.set(text) }
func (f funcValue) Type() string          { return f.placeholder }
func (funcValue) String() string          { return "" }

// Add defines a flag whose text is parsed into a variable.
func Add[T any](flags *pflag.FlagSet, into *T, parse func(string) (T, error), name, placeholder, usage string) {
	flags.Var(Func(placeholder, func(text string) (err error) {
		*into, err = parse(text)
		return err
	}), name, usage)
}

// Between returns a parser of whole numbers. Its result is a pointer, so that a given 0 differs from no value.
func Between(least, most int) func(string) (*int, error) {
	return func(text string) (*int, error) {
		n, err := strconv.Atoi(text)
		if err != nil || n < least || n > most {
			return nil, fmt.Errorf("give a whole number from %d to %d", least, most)
		}
		return &n, nil
	}
}

package provider

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/sortie-hpc/sortie/internal/system/lazy"
)

// plainValue matches what both sbatch and qsub read as one word without quotes.
var plainValue = lazy.Regexp(`^[\w./:@%+=,\[\]-]+$`)

// Directives collects the directives at the top of a batch script.
type Directives struct {
	Marker string   // starts each line, as #SBATCH does
	Omit   []string // the names of the directives to leave out

	text strings.Builder
	err  error
}

// Flag adds a directive that has no value.
func (d *Directives) Flag(name, flag string) {
	if !slices.Contains(d.Omit, name) {
		d.Line(flag)
	}
}

// Value adds a directive, unless its value is empty. The value stays one word, whatever it holds.
func (d *Directives) Value(name, flag, value string) {
	switch {
	case value == "" || slices.Contains(d.Omit, name):
	case strings.ContainsAny(value, `"\`) || strings.ContainsFunc(value, unicode.IsControl):
		d.err = fmt.Errorf("the %s %q cannot go in a batch script; "+
			"remove its double quotes, backslashes and line breaks", name, value)
	case plainValue().MatchString(value):
		d.Line(flag + value)
	default:
		d.Line(flag + `"` + value + `"`)
	}
}

// Line adds a directive as it stands.
func (d *Directives) Line(line string) {
	if strings.ContainsAny(line, "\n\r\x00") {
		d.err = fmt.Errorf("the directive %q is more than one line; give each line as a directive of its own", line)
	}
	d.text.WriteString(d.Marker + " " + line + "\n")
}

// Script puts the directives before a body.
func (d *Directives) Script(body string) (string, error) {
	if d.err != nil {
		return "", d.err
	}
	return "#!/bin/bash\n" + d.text.String() + "\n" + body, nil
}

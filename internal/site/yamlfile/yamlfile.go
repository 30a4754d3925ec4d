// Package yamlfile reads the YAML that users write, into a tree that keeps each value's line and
// spelling. Start with [File.Parse]. Readers go on after a fault, so that the user sees all at once.
package yamlfile

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/sortie-hpc/sortie/internal/task/template"
)

// File collects the faults and notes about one file.
type File struct {
	Name string
	// LastKeyWins makes a repeated key a note instead of a fault.
	LastKeyWins bool
	// SourceLines maps each line of the parsed text to a line of the file, if the text came from a template.
	SourceLines []int

	faults, notes []Remark
}

// Remark is something said about a line.
type Remark struct {
	File string
	Line int
	Text string
}

func (r Remark) String() string { return fmt.Sprintf("%s:%d: %s", r.File, r.Line, r.Text) }

// Refuse records a fault.
func (f *File) Refuse(line int, format string, arguments ...any) {
	f.faults = append(f.faults, Remark{f.Name, f.sourceLine(line), fmt.Sprintf(format, arguments...)})
}

// Note records something that does not stop the file from being used.
func (f *File) Note(line int, format string, arguments ...any) {
	f.notes = append(f.notes, Remark{f.Name, f.sourceLine(line), fmt.Sprintf(format, arguments...)})
}

// Err has a line for each fault, in the form "FILE:LINE: ...".
func (f *File) Err() error {
	var faults []error
	for _, fault := range inOrder(f.faults) {
		faults = append(faults, errors.New(fault.String()))
	}
	return errors.Join(faults...)
}

// Notes are in the order of their lines.
func (f *File) Notes() []Remark { return inOrder(f.notes) }

func inOrder(remarks []Remark) []Remark {
	byLine := func(a, b Remark) int { return cmp.Compare(a.Line, b.Line) }
	return slices.Compact(slices.SortedStableFunc(slices.Values(remarks), byLine))
}

func (f *File) sourceLine(line int) int {
	if line >= 1 && line <= len(f.SourceLines) {
		return f.SourceLines[line-1]
	}
	return line
}

// Text reads a key's value, or one element of it, and refuses what is not text.
func (f *File) Text(owner Entry, value *Node) (string, bool) {
	text, ok := value.AsText()
	switch {
	case value.Kind == Null:
		f.Refuse(owner.Line, "%s has no value; give it one, in quotes if it is empty, ~ or null", owner.Name())
	case !ok:
		f.Refuse(owner.Line, "%s takes text here, not a list or a mapping; put quotes around it", owner.Name())
	}
	return text, ok
}

// Suggest returns the end of a message: the name that the user probably meant, or else other advice.
func Suggest(misspelt string, names []string, otherwise string) string {
	if nearest, found := template.Nearest(misspelt, names); found {
		return "; did you mean " + nearest + "?"
	}
	return "; " + otherwise
}

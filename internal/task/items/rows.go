package items

import (
	"fmt"
	"slices"

	"github.com/sortie-hpc/sortie/internal/task"
)

// ReadRows makes an item of each row below the header of a CSV file. Wanted lists the columns that the command uses,
// which helps to tell the header from a title above it.
func ReadRows(file File, wanted []string) (*List, error) {
	if err := file.checkOneEncoding(); err != nil {
		return nil, err
	}
	file = file.UTF8()
	layout, text, err := findLayout(file, wanted)
	if err != nil {
		return nil, err
	}
	list := &List{Name: file.Name}
	header := layout.header
	if header.misquoted {
		return nil, misquoted(file, header)
	}
	list.Columns, err = columnNames(file, header)
	if err != nil {
		return nil, err
	}
	width := len(list.Columns)
	for row := range layout.records(text) {
		switch {
		case row.line <= header.line:
			continue
		case row.misquoted:
			return nil, misquoted(file, row)
		case !row.fits(header):
			return nil, ragged(file, layout, row)
		}
		cells := append(row.cells, make([]string, max(width-len(row.cells), 0))...)
		if err := list.add(row.line, cells[:width]...); err != nil {
			return nil, err
		}
	}
	list.dropEmptyColumns()
	return list, nil
}

func columnNames(file File, header record) ([]string, error) {
	var names []string
	positions := map[string]int{}
	for i, cell := range header.cells {
		name := columnName(cell)
		if first, found := positions[name]; found && name != "" {
			return nil, fmt.Errorf("%s:%d: columns %d and %d are both named %q; rename one, "+
				"or add a header if this row is data",
				file.Name, header.line, first+1, i+1, name)
		}
		positions[name] = i
		names = append(names, name)
	}
	return names, nil
}

func misquoted(file File, row record) error {
	return fmt.Errorf("%s:%d: a value starts with a quote but does not end with one; "+
		`close it, and write a quote inside it as ""`, file.Name, row.line)
}

func ragged(file File, layout layout, row record) error {
	cells := len(row.cells)
	advice := "add the missing values, which may be empty"
	if cells > layout.header.width() {
		advice = fmt.Sprintf("put double quotes around a value that holds %q", layout.delimiter)
	}
	return fmt.Errorf("%s:%d: this row has %s, but the header on line %d has %s; %s", file.Name, row.line,
		task.Plural(cells, "value"), layout.header.line, task.Plural(layout.header.width(), "column"), advice)
}

// dropEmptyColumns removes the columns with no name and no values, which spreadsheets leave behind.
func (l *List) dropEmptyColumns() {
	if !slices.Contains(l.Columns, "") {
		return
	}
	used := make([]bool, len(l.Columns))
	for _, cells := range [][]string{l.Columns, l.Values} {
		for i, cell := range cells {
			used[i%len(used)] = used[i%len(used)] || isFilled(cell)
		}
	}
	keepUsed := func(cells []string) []string {
		kept := cells[:0]
		for i, cell := range cells {
			if used[i%len(used)] {
				kept = append(kept, cell)
			}
		}
		return kept
	}
	l.Columns, l.Values = keepUsed(l.Columns), keepUsed(l.Values)
}

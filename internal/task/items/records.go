package items

import (
	"bufio"
	"encoding/csv"
	"errors"
	"iter"
	"slices"
	"strings"
)

// record is a row of a CSV file that is not empty.
type record struct {
	line      int
	cells     []string
	misquoted bool // a quoted cell is not closed where it should be
}

// dialect is how a file separates its cells.
type dialect struct {
	delimiter rune
	spaced    bool // a space follows each delimiter, and belongs to no value
}

// records yields a text's rows, without the empty ones.
func (d dialect) records(text string) iter.Seq[record] {
	return func(yield func(record) bool) {
		// Lazy quotes admit the inch mark in `5" disk`, but also let an open quote swallow the rows
		// after it. So rows with quotes are read again strictly, to tell the two apart.
		reader := d.reader(bufio.NewReader(strings.NewReader(text)))
		reader.LazyQuotes = true
		buffer := bufio.NewReader(nil)
		for {
			start := reader.InputOffset()
			cells, err := reader.Read()
			if err != nil {
				return // a lazy reader of a string fails only at its end
			}
			if !slices.ContainsFunc(cells, isFilled) {
				continue
			}
			row := record{cells: cells}
			row.line, _ = reader.FieldPos(0)
			if raw := strings.Trim(text[start:reader.InputOffset()], "\n"); strings.Contains(raw, `"`) {
				buffer.Reset(strings.NewReader(raw))
				_, err := d.reader(buffer).Read()
				row.misquoted = errors.Is(err, csv.ErrQuote) || err != nil && strings.Contains(raw, "\n")
			}
			if !yield(row) {
				return
			}
		}
	}
}

func (d dialect) reader(source *bufio.Reader) *csv.Reader {
	reader := csv.NewReader(source)
	reader.Comma = d.delimiter
	reader.TrimLeadingSpace = d.spaced
	reader.FieldsPerRecord = -1
	return reader
}

// width counts the cells up to the last one that is filled.
func (r record) width() int {
	width := len(r.cells)
	for width > 0 && isBlank(r.cells[width-1]) {
		width--
	}
	return width
}

// fits reports whether a row has a cell for each of the header's names. Empty cells at the row's end do not matter. The
// row may fill a column that has no name only if the header has an empty cell for that column.
func (r record) fits(header record) bool {
	named := header.width()
	return !r.misquoted && len(r.cells) >= named && (r.width() <= named || len(r.cells) == len(header.cells))
}

func isFilled(cell string) bool { return !isBlank(cell) }

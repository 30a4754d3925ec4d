package term

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/sortie-hpc/sortie/internal/task"
)

// alignedRows bounds how many rows a table holds in memory in order to align them.
const alignedRows = 10_000

// Table prints aligned columns. It reports no failed write: [Stdout] does that.
type Table struct {
	writer *tabwriter.Writer
	rows   int
}

// NewTable starts a table with its headings. The caller must call [Table.Flush] after the last row.
func NewTable(out io.Writer, headings ...any) *Table {
	t := &Table{writer: tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)}
	t.Row(headings...)
	return t
}

// Row adds a row. An empty cell shows as a dash, unless it is the last of its row.
func (t *Table) Row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = task.Plain(fmt.Sprint(cell))
		if texts[i] == "" && i < len(cells)-1 {
			texts[i] = "-"
		}
	}
	fmt.Fprintln(t.writer, strings.Join(texts, "\t"))
	t.rows++
	if t.rows%alignedRows == 0 {
		t.Flush()
	}
}

// Flush prints the rows that are held.
func (t *Table) Flush() { _ = t.writer.Flush() }

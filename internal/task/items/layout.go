package items

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sortie-hpc/sortie/internal/task/template"
)

// sampleRows is how many rows are examined to decide the layout. A title and notes above a header take far fewer.
const sampleRows = 50

// layout is one way to read a file, and the evidence for it.
type layout struct {
	dialect
	header  record // has no cells when the file has no rows
	matches int    // how many wanted names the header has
	regular bool   // the sampled rows fit the header
}

// delimiterLine is Excel's way for a file to state its delimiter.
var delimiterLine = regexp.MustCompile(`(?i)^"?sep=([[:punct:]\t ])"?[,;\t ]*(?m:$)`)

// findLayout picks the delimiter and the header. It returns the text without its sep= line.
func findLayout(file File, wanted []string) (layout, string, error) {
	if stated := delimiterLine.FindStringSubmatch(file.Text); stated != nil && stated[1] != `"` {
		text := file.Text[len(stated[0]):]
		return tryLayout(text, rune(stated[1][0]), wanted), text, nil
	}
	var layouts []layout
	for _, delimiter := range ",;\t" {
		layouts = append(layouts, tryLayout(file.Text, delimiter, wanted))
	}
	if layouts[0].header.cells == nil || layouts[1].header.cells == nil {
		return layout{}, "", nil // nothing but delimiters
	}
	slices.SortStableFunc(layouts, func(a, b layout) int { return b.compare(a) })
	best, second := layouts[0], layouts[1]
	if best.isTable() && best.compare(second) == 0 {
		return layout{}, "", fmt.Errorf("%s:%d: the columns could be separated by %q or by %q; "+
			"say which in a first line such as sep=%c",
			file.Name, best.header.line, best.delimiter, second.delimiter, second.delimiter)
	}
	return best, file.Text, nil
}

func (l layout) isTable() bool { return len(l.header.cells) > 1 }

// compare is positive when l is the more likely reading. Readings with only one column tie, so the comma wins. A comma
// in such a file is then reported as an error, because it may be a mistake.
func (l layout) compare(other layout) int {
	order := cmp.Or(cmp.Compare(l.matches, other.matches), compareBools(l.isTable(), other.isTable()))
	if order != 0 || !l.isTable() {
		return order
	}
	return cmp.Or(
		compareBools(l.regular, other.regular),
		cmp.Compare(other.header.line, l.header.line),
		cmp.Compare(l.header.width(), other.header.width()),
	)
}

func compareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	default:
		return -1
	}
}

func tryLayout(text string, delimiter rune, wanted []string) layout {
	tried := layout{dialect: dialect{delimiter: delimiter}}
	rows := tried.findHeader(text, wanted)
	tight := func(row record) bool {
		return len(row.cells) > 1 && row.cells[1] != "" && !strings.HasPrefix(row.cells[1], " ")
	}
	spacedHeader := delimiter != '\t' && tried.isTable() && strings.HasPrefix(tried.header.cells[1], " ")
	if spacedHeader && !slices.ContainsFunc(rows, tight) {
		tried.spaced = true
		rows = tried.findHeader(text, wanted)
	}
	tried.regular = !slices.ContainsFunc(rows, func(row record) bool { return !row.fits(tried.header) })
	return tried
}

// findHeader sets the header, and returns the sampled rows below it. The header is the row with most of the wanted
// names. If no row has any of them, the header is the first row after the title.
func (l *layout) findHeader(text string, wanted []string) []record {
	var sample []record
	for row := range l.records(text) {
		sample = append(sample, row)
		if len(sample) == sampleRows {
			break
		}
	}
	if len(sample) == 0 {
		return nil
	}
	position := titleRows(sample)
	l.matches = countMatches(sample[position], wanted)
	for i, row := range sample {
		matches := countMatches(row, wanted)
		// A title may happen to equal a column's name, but a title is narrower than the header.
		wider := sample[position].width() == 1 && row.width() > 1
		if matches > l.matches || matches > 0 && matches == l.matches && wider {
			position, l.matches = i, matches
		}
	}
	l.header = sample[position]
	return sample[position+1:]
}

// titleRows counts the one-cell rows at the top, if what follows them looks like a header.
func titleRows(sample []record) int {
	first := slices.IndexFunc(sample, func(row record) bool { return row.width() > 1 })
	if first < 0 || slices.ContainsFunc(sample[first].cells, isNumber) {
		return 0
	}
	if slices.ContainsFunc(sample[first:], func(row record) bool { return len(row.cells) == 1 }) {
		return 0 // the file may just as well have one column, with a delimiter in some values
	}
	return first
}

func isNumber(cell string) bool {
	_, err := strconv.ParseFloat(strings.TrimSpace(cell), 64)
	return err == nil
}

func countMatches(row record, wanted []string) int {
	matches := 0
	for _, name := range wanted {
		isName := func(cell string) bool { return template.SameName(columnName(cell), name) }
		if slices.ContainsFunc(row.cells, isName) {
			matches++
		}
	}
	return matches
}

// columnName drops the spaces around a header cell, and joins one that was wrapped over lines.
func columnName(cell string) string {
	return strings.ReplaceAll(strings.TrimSpace(cell), "\n", " ")
}

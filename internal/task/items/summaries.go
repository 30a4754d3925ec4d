package items

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/sortie-hpc/sortie/internal/system/lazy"
)

// summaryRows is how many rows at the end of a table may be summaries, such as a total, a mean and a deviation.
const summaryRows = 4

var (
	// figure matches numbers as people write them, and dates and times too.
	figure = lazy.Regexp(`^[-+−<>~(\p{Sc} ]*[.,]?\d[\d.,:/'’ \x{a0}\x{202f}-]*([eEdD][-+]?\d+)?[ \x{a0}]*[%)\p{Sc}]?$`)
	// missing matches what people write in a column of numbers where a number is missing.
	missing = lazy.Regexp(`(?i)^[(\[]?([-–—?.]*|#?n[./]?[ad]\.?|nan|[-+]?inf(inity)?|none|null|nil|auto|default|` +
		`unknown|missing|tbd|all|any|off|on|no|yes|true|false|min|max|control|blank|ref)[)\]]?$`)
	unitSymbol = lazy.Regexp(`^([fpnuµμmcdhkMGT]?(m|g|s|l|L|K|A|V|W|J|N|Pa|Hz|M|mol|eV|bar|Da|` +
		`bp|b|B|iB|T|cal|Wh|Ω|ohm|rad)|` +
		`(?i:[cfåh]|min|hr|d|yr|deg[cfk]?|atm|psi|torr|rpm|pp[mb]|ft|in|lb|au|wt|usd|eur|yyyy|yy|mm|dd|hh|ss|` +
		`(sec|second|minute|hour|day|week|month|year|degree|percent|count|step|core|byte|unit|` +
		`kelvin|celsius|angstrom|` +
		`(nano|micro|milli|centi|kilo)?(met(er|re)|gram|lit(er|re)))s?))$`)
	letters    = lazy.Regexp(`\pL+`)
	totalLabel = lazy.Regexp(`(?i)^((grand|sub|overall)[ -]?)?(totals?|totale|totaal|sum|summe|gesamt|somme|suma|` +
		`σ|合計|合计|总计|итого)( ?\(.*\))?:?$`)
	meanLabel = lazy.Regexp(`(?i)^(mean|average|avg|mittelwert|moyenne):?$`)
	formula   = lazy.Regexp(`(?i)^=(sum|subtotal|average)\w*\(`)
)

// CheckData refuses a table that has a row of units under its header, a second header, or totals or a note at its end.
// Such a row might be data after all, so the caller should add to the error how the user can keep it.
func (l *List) CheckData() error {
	count := len(l.Lines)
	if count < 2 {
		return nil
	}
	if l.cell(count-1, 0) == "```" {
		return l.notData(count-1, "a Markdown fence")
	}
	if l.startsWithUnits() {
		return l.notData(0, "units")
	}
	for position := max(count-summaryRows, 1); position < count; position++ {
		if l.sumsUp(position) {
			return l.notData(position, "totals")
		}
		if l.isNote(position) {
			return l.notData(position, "a note")
		}
	}
	for position := range count {
		if l.repeatsHeader(position) {
			return l.notData(position, "a second header")
		}
	}
	return nil
}

func (l *List) notData(position int, what string) error {
	return fmt.Errorf("%s:%d: this row (%.80s) looks like %s, not like a task; delete the line",
		l.Name, l.Lines[position], strings.Join(l.row(position), ","), what)
}

func (l *List) row(position int) []string {
	width := len(l.Columns)
	return l.Values[position*width : (position+1)*width]
}

func (l *List) cell(position, column int) string { return strings.TrimSpace(l.row(position)[column]) }

// holdsFigures reports whether most filled cells of a column are numbers, in a sample of the rows in [from, to).
func (l *List) holdsFigures(column, from, to int) bool {
	balance := 0
	for position := from; position < min(to, from+sampleRows); position++ {
		if cell := l.cell(position, column); figure().MatchString(cell) {
			balance++
		} else if !missing().MatchString(cell) {
			balance--
		}
	}
	return balance > 0
}

// startsWithUnits looks for a first row that has no number, above columns of numbers. A word in that row could also be
// a typing mistake or a setting. So the word must read as a unit, or else the row must lack the names that other rows
// have.
func (l *List) startsWithUnits() bool {
	var figures, units, named, unnamed bool
	for column := range l.Columns {
		cell := l.cell(0, column)
		switch {
		case figure().MatchString(cell):
			return false
		case l.holdsFigures(column, 1, len(l.Lines)):
			figures = true
			units = units || isUnit(cell)
		case isVoid(cell) || isUnit(cell):
			unnamed = unnamed || !isVoid(l.cell(1, column)) && !isUnit(l.cell(1, column))
		default:
			named = true
		}
	}
	return units || figures && (unnamed && !named || isVoid(strings.Join(l.row(0), "")))
}

func isVoid(cell string) bool { return strings.Trim(cell, "-–—()[] ") == "" }

// repeatsHeader finds the header of a second file that was appended. With only one column of text, the same word may
// well be a value.
func (l *List) repeatsHeader(position int) bool {
	same := func(cell, name string) bool { return strings.TrimPrefix(columnName(cell), "\ufeff") == name }
	return slices.EqualFunc(l.row(position), l.Columns, same) &&
		!slices.ContainsFunc(l.Columns, figure().MatchString) &&
		(len(l.Columns) > 1 || l.holdsFigures(0, 0, len(l.Lines)))
}

// isNote reports whether a row has only a first cell, of several words, where the rows above have numbers.
func (l *List) isNote(position int) bool {
	first := l.cell(position, 0)
	if !strings.Contains(first, " ") || slices.ContainsFunc(l.row(position)[1:], isFilled) {
		return false
	}
	for column := 1; column < len(l.Columns); column++ {
		if l.filledAbove(position, column) && l.holdsFigures(column, 0, position) {
			return strings.Count(first, " ") > strings.Count(l.cell(0, 0), " ")
		}
	}
	return false
}

// HeaderHasNumbers reports whether a header may be a row of data, as it has a number over a column of numbers.
func (l *List) HeaderHasNumbers() bool {
	for column, name := range l.Columns {
		if figure().MatchString(name) && l.holdsFigures(column, 0, len(l.Lines)) {
			return true
		}
	}
	return false
}

func isUnit(cell string) bool {
	if cell != "min" && missing().MatchString(cell) {
		return false
	}
	if strings.IndexAny(cell, "([") == 0 || strings.ContainsAny(cell, "°℃%‰$€£") {
		return true
	}
	words := letters().FindAllString(cell, -1)
	if strings.ContainsAny(cell, "/^²³") { // one known part is enough, as in cells/ml
		return slices.ContainsFunc(words, unitSymbol().MatchString)
	}
	unknown := func(word string) bool { return !unitSymbol().MatchString(word) }
	return len(words) > 0 && !slices.ContainsFunc(words, unknown)
}

// sumsUp reports whether a row gives the sums or the means of the rows above it. A label such as "total" is not enough,
// because a sample may have that name. A sum alone is not enough either, as rows 1, 2 and 3 show.
func (l *List) sumsUp(position int) bool {
	var total, mean bool
	for column := range l.Columns {
		cell := l.cell(position, column)
		labelled := totalLabel().MatchString(cell) || meanLabel().MatchString(cell)
		if formula().MatchString(cell) && !formula().MatchString(l.cell(0, column)) ||
			labelled && l.holdsFigures(column, 0, position) {
			return true
		}
		total, mean = total || totalLabel().MatchString(cell), mean || meanLabel().MatchString(cell)
	}
	nameless := l.cell(position, 0) == "" && l.filledAbove(position, 0)
	if position < 2 && (!total || position < len(l.Lines)-1) { // any row may happen to equal the one above it
		return false
	}
	if !total && !mean && !nameless {
		return false
	}
	var sums, nearSums, means, others int
	for column := range l.Columns {
		value, isNumber := parseNumber(l.cell(position, column))
		if !isNumber {
			continue
		}
		sum, count := l.sumAbove(position, column)
		switch {
		case sum != 0 && near(value, sum, 1e-6):
			sums++
		case sum != 0 && near(value, sum, 0.1): // a total that was typed goes stale as rows are corrected
			nearSums++
		case count > 1 && near(value, sum/float64(count), 0.01) && l.cell(position, column) != l.cell(0, column):
			means++
		default:
			others++
		}
	}
	switch {
	case total:
		return sums+nearSums > 0 || nameless
	case mean:
		return means > 0 || nameless
	default:
		return sums > 0 && nearSums+means+others == 0
	}
}

func (l *List) filledAbove(position, column int) bool {
	for above := range position {
		if l.cell(above, column) == "" {
			return false
		}
	}
	return true
}

// sumAbove leaves out what is not a number, as a spreadsheet does.
func (l *List) sumAbove(position, column int) (sum float64, count int) {
	for above := range position {
		if value, isNumber := parseNumber(l.cell(above, column)); isNumber {
			sum += value
			count++
		}
	}
	return sum, count
}

func near(a, b, share float64) bool { return math.Abs(a-b) <= share*math.Abs(b) }

var grouped = lazy.Regexp(`^-?\d{1,3}(,\d{3})+(\.\d*)?$`)

// parseNumber reads a cell only to compare it with a sum. So a wrong guess at the meaning of a comma changes no value.
func parseNumber(cell string) (float64, bool) {
	cell = strings.Trim(cell, "$€£% ")
	if strings.Contains(cell, ",") && grouped().MatchString(cell) {
		cell = strings.ReplaceAll(cell, ",", "")
	} else if strings.Contains(cell, ",") {
		cell = strings.ReplaceAll(strings.ReplaceAll(cell, ".", ""), ",", ".")
	}
	value, err := strconv.ParseFloat(cell, 64)
	return value, err == nil && !math.IsNaN(value) && !math.IsInf(value, 0)
}

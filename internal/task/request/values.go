package request

import (
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/system/lazy"
	"github.com/sortie-hpc/sortie/internal/task"
)

var (
	// localNumber matches 1,5 and 1,200.5 and 1.200,5, and thousands that a spreadsheet separates by a no-break space.
	localNumber      = lazy.Regexp(`^[-+]?\d[\d.]*[,\x{a0}\x{202f}][\d.,\x{a0}\x{202f}]*\d(?:[eE][-+]?\d+)?$`)
	spreadsheetError = lazy.Regexp(`^#(?:N/A|[A-Z/0]+[!?])$`)
)

// checkValues warns of the first value of each kind that a program may silently misread. Such a value may be intended,
// so it is still passed on unchanged.
func (f *form) checkValues(input Input) {
	point := func(remark string, suspect func(value string) bool) {
		first := slices.IndexFunc(input.list.Values, suspect)
		if first >= 0 {
			row := first / max(len(input.list.Columns), 1)
			f.notify("%s: the value %.60q %s", input.where(row), input.list.Values[first], remark)
		}
	}
	point("has space around it, which its task gets too; delete that unless it is meant", func(value string) bool {
		return value != strings.TrimSpace(value)
	})
	if input.source != task.Rows {
		return
	}
	point("is passed as typed, and most programs read only its first digits; if it is a number, write it as in 1234.5",
		func(value string) bool {
			return strings.ContainsAny(value, ",\u00a0\u202f") && localNumber().MatchString(value)
		})
	point("is a spreadsheet's error, and is passed as typed; correct that cell", func(value string) bool {
		return strings.HasPrefix(value, "#") && spreadsheetError().MatchString(value)
	})
}

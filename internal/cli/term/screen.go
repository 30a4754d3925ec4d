package term

import (
	"fmt"
	"os"
	"slices"
	"strings"

	xterm "golang.org/x/term"
	"golang.org/x/text/width"
)

// Frame is one picture of a [Screen]. The lines of Table are cut at the screen's edge, and the other lines wrap.
type Frame struct{ Head, Table, Notes []string }

// Screen draws each frame over the previous one, on the terminal that is stdout.
type Screen struct{ cleared bool }

// ScreenWidth counts the columns that a line on stdout may fill.
func ScreenWidth() int {
	columns, _ := screenSize()
	return columns
}

// Fits reports whether a line fits in so many columns.
func Fits(line string, columns int) bool { return fitting(line, columns) == len(line) }

// screenSize leaves out the last column and the last line, because writing there would scroll the screen.
func screenSize() (columns, height int) {
	columns, height, err := xterm.GetSize(int(os.Stdout.Fd()))
	if err != nil || columns < 10 || height < 5 { // a terminal that does not know its size reports zeros
		columns, height = 80, 24
	}
	return columns - 1, height - 1
}

// Draw shows a frame. The last frame is not cut to the screen's height, so that all of it can be read.
func (s *Screen) Draw(f Frame, last bool) error {
	columns, height := screenSize()
	if last {
		height = 1 << 20
	}
	text := "\x1b[H"
	if !s.cleared {
		text, s.cleared = "\x1b[H\x1b[2J", true
	}
	for _, line := range f.fit(columns, height) {
		text += line + "\x1b[K\n"
	}
	_, err := fmt.Fprint(Stdout, text, "\x1b[J")
	return err
}

// fit divides the screen's lines between the table and the notes, if there is no room for both in full.
func (f Frame) fit(columns, height int) []string {
	head, notes := wrap(f.Head, columns), wrap(f.Notes, columns)
	head = head[:min(len(head), height/2)]
	height -= len(head)
	table := slices.Clone(f.Table)
	if room := max(height-len(notes), height/2, 2); len(table) > room {
		table = append(table[:room-1], fmt.Sprintf("… and %d more", len(table)-room+1))
	}
	for i := range table {
		table[i] = table[i][:fitting(table[i], columns)]
	}
	return slices.Concat(head, table, notes[:min(len(notes), max(height-len(table), 0))])
}

// wrap breaks lines between words where it can.
func wrap(lines []string, columns int) (wrapped []string) {
	const indent = "  "
	for _, line := range lines {
		for end := fitting(line, columns); end < len(line); end = fitting(line, columns) {
			if space := strings.LastIndexByte(line[:end+1], ' '); space > end/2 {
				end = space
			}
			wrapped, line = append(wrapped, line[:end]), indent+strings.TrimLeft(line[end:], " ")
		}
		wrapped = append(wrapped, line)
	}
	return wrapped
}

// fitting counts the bytes of a line that fit in so many columns.
func fitting(line string, columns int) int {
	for i, r := range line {
		if kind := width.LookupRune(r).Kind(); kind == width.EastAsianWide || kind == width.EastAsianFullwidth {
			columns--
		}
		columns--
		if columns < 0 {
			return i
		}
	}
	return len(line)
}

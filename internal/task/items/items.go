// Package items reads the files that tasks are made from: lists with [ReadLines], and CSV files with [ReadRows]. A file
// that was saved by a spreadsheet or on Windows gives the same items as a clean file. If a file could be read in two
// ways, the error names the line and says how to fix it.
package items

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sortie-hpc/sortie/internal/task"
)

// Stdin is the path that stands for standard input.
const Stdin = "-"

// File is a file's text, with no byte order mark, and with "\n" as its only line ending.
type File struct {
	Name string // for messages
	Text string
	Path string // absolute, and empty if the file cannot be read a second time
}

// List is the items of one file.
type List struct {
	Name    string   // of the file, for messages
	Columns []string // empty for lines, and for a CSV file with no header
	Values  []string // row after row
	Lines   []int    // the line on which each item starts, from 1
}

// Open reads a path relative to dir, or stdin. Bytes that are not UTF-8 pass unchanged, as file
// names may hold them.
func Open(path, dir string, stdin io.Reader) (File, error) {
	if path == Stdin {
		if stdin == nil {
			return File{}, errors.New("there is no standard input to read; name a file")
		}
		return read("stdin", stdin)
	}
	if dir == "" {
		dir, _ = os.Getwd() // if this fails, the path stays relative
	}
	resolved := path
	if !filepath.IsAbs(path) && dir != "" {
		resolved = dir + string(filepath.Separator) + path // Join would resolve ".." across a link
	}
	file, err := os.Open(resolved)
	if err != nil {
		return File{}, unreadable(path, err)
	}
	defer file.Close()
	opened, err := read(path, file)
	if canReopen(resolved) {
		opened.Path = resolved
	}
	return opened, err
}

// Reopen reads the file of an origin again.
func Reopen(origin *task.Origin) (File, error) {
	if !canReopen(origin.Path) { // opening a pipe would wait for a writer
		_, err := os.Stat(origin.Path)
		return File{}, unreadable(origin.Path, cmp.Or(err, fs.ErrNotExist))
	}
	file, err := Open(origin.Path, "", nil)
	file.Name = origin.Name
	return file, err
}

// canReopen reports whether a path will mean the same file to another process. /dev/stdin, for example, will not.
func canReopen(path string) bool {
	info, err := os.Stat(path)
	ofProcess := path == "/dev/stdin" || strings.HasPrefix(path, "/dev/fd/") || strings.HasPrefix(path, "/proc/")
	return err == nil && info.Mode().IsRegular() && filepath.IsAbs(path) && !ofProcess
}

// Digest changes with the file's text.
func (f File) Digest() string { return fmt.Sprintf("%.16x", sha256.Sum256([]byte(f.Text))) }

// Origin records the file, with the lines on which its items start.
func (f File) Origin(lines []int) *task.Origin {
	return &task.Origin{Name: f.Name, Path: f.Path, Digest: f.Digest(), Lines: task.RangeOf(lines)}
}

// UTF8 reads text that is not valid UTF-8 as Windows-1252, in which Excel saves CSV.
func (f File) UTF8() File {
	if !utf8.ValidString(f.Text) {
		f.Text, _ = charmap.Windows1252.NewDecoder().String(f.Text) // every byte has a character
	}
	return f
}

// checkOneEncoding refuses a file that mixes UTF-8 with another encoding, because either reading would garble a part.
func (f File) checkOneEncoding() error {
	if utf8.ValidString(f.Text) {
		return nil
	}
	lines := strings.Split(f.Text, "\n")
	other := slices.IndexFunc(lines, func(line string) bool { return !utf8.ValidString(line) })
	accented := slices.IndexFunc(lines, func(line string) bool {
		return utf8.ValidString(line) && utf8.RuneCountInString(line) < len(line)
	})
	if accented < 0 {
		return nil
	}
	return fmt.Errorf("%s:%d is not UTF-8, but line %d is; "+
		`correct its accented letters, and save the file as "CSV UTF-8"`, f.Name, other+1, accented+1)
}

var lineEndings = strings.NewReplacer("\r\n", "\n", "\r", "\n")

func read(name string, source io.Reader) (File, error) {
	decoded := transform.NewReader(source, unicode.BOMOverride(transform.Nop))
	data, err := io.ReadAll(io.LimitReader(decoded, task.MaxSubmission+1))
	if err != nil {
		return File{}, unreadable(name, err)
	}
	if kind := workbookKind(data); kind != "" {
		return File{}, fmt.Errorf(`%s is %s, not text; open it, choose File > Save As with the type "CSV UTF-8" `+
			`or "Text CSV", and give that file`, name, kind)
	}
	text := lineEndings.Replace(string(data))
	if before, _, found := strings.Cut(text, "\x00"); found {
		return File{}, fmt.Errorf("%s:%d: a NUL byte shows that this is not plain text; save it as UTF-8 text or CSV, "+
			"one item to a line", name, strings.Count(before, "\n")+1)
	}
	if len(data) > task.MaxSubmission {
		return File{}, fmt.Errorf("%s is over %s; split it into several jobs",
			name, task.FormatBytes(task.MaxSubmission))
	}
	return File{Name: name, Text: text}, nil
}

func unreadable(name string, err error) error {
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		err = failure.Err
	}
	return fmt.Errorf("cannot read %s: %w", name, err)
}

// ReadLines makes an item of each line that is not blank. Spaces at a line's start and end are kept.
func ReadLines(file File) (*List, error) {
	list := &List{Name: file.Name}
	number := 0
	for line := range strings.SplitSeq(file.Text, "\n") {
		number++
		if isBlank(line) {
			continue
		}
		if err := list.add(number, line); err != nil {
			return nil, err
		}
	}
	return list, nil
}

func (l *List) add(line int, values ...string) error {
	for _, value := range values {
		if len(value) > task.MaxCommandBytes {
			return fmt.Errorf("%s:%d: a value of %s is over Linux's limit of %s for an argument; pass it in a file",
				l.Name, line, task.FormatBytes(int64(len(value))), task.FormatBytes(task.MaxCommandBytes))
		}
	}
	l.Values = append(l.Values, values...)
	l.Lines = append(l.Lines, line)
	return nil
}

func isBlank(text string) bool { return strings.TrimSpace(text) == "" }

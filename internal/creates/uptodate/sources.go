package uptodate

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/creates/notestore"
	"github.com/sortie-hpc/sortie/internal/system/filestate"
	"github.com/sortie-hpc/sortie/internal/system/lazy"
)

// Shared holds the listings of the files that many tasks use. Goroutines may share it.
type Shared struct{ listings lazy.Map[listing] }

type listing struct {
	files *filestate.Files
	err   error
}

func (s *Shared) list(path string, list func() (*filestate.Files, error)) (*filestate.Files, error) {
	if s == nil {
		return list()
	}
	known := s.listings.Get(path, func() listing {
		files, err := list()
		return listing{files, err}
	})
	return known.files, known.err
}

// describe makes a record of the task's command and inputs as they are now.
func (t *Task) describe() (record notestore.Record, err error) {
	record.Command, record.Upstream, record.OnNode = t.commandDigest(), t.Upstream.Digest, t.OnNode
	record.Programs, record.OwnEnv = t.Programs(), t.OwnEnv
	record.Reads, err = t.Reads()
	return record, err
}

// DigestOnNode sums up those of a node's files that count. They are given as digests of their contents, by path.
func DigestOnNode(contents map[string]string, counts func(path string) bool) string {
	var text []byte
	for _, path := range slices.Sorted(maps.Keys(contents)) {
		if counts(path) {
			text = fmt.Appendln(text, path, contents[path])
		}
	}
	if text == nil {
		return ""
	}
	return filestate.Digest(text)
}

// Reads returns the state of each --reads path. The error names one that is missing.
func (t *Task) Reads() (sources []notestore.Source, _ error) {
	for position, read := range t.Command.Reads {
		files, err := t.ListRead(position)
		if err != nil {
			return nil, err
		}
		sources = append(sources, notestore.Source{Path: read.Path, State: files.State()})
	}
	return sources, nil
}

// CheckReads names a --reads path that is missing, and reads none.
func (t *Task) CheckReads() error {
	for position := range t.Command.Reads {
		if _, err := t.ListRead(position); err != nil {
			return err
		}
	}
	return t.checkFinished()
}

// Shares reports whether the read at a position is the same for all the tasks of the step.
func (t *Task) Shares(position int) bool {
	return slices.Contains(t.Step.Reads, t.Command.Reads[position].Path) && t.Command.Cwd == t.Step.Cwd
}

// ListRead lists the files of the read at a position. Its error says why in words for the user.
func (t *Task) ListRead(position int) (*filestate.Files, error) {
	read := t.Command.Reads[position]
	path := t.Files.Absolute(read.Path)
	shared := t.Shared
	if !t.Shares(position) {
		shared = nil
	}
	// Each step leaves its own results out of a listing.
	return shared.list(t.Step.Name+"\x00"+path, func() (*filestate.Files, error) {
		files, err := filestate.Of(path, t.IsOutput)
		if filestate.Missing(err) && read.Pattern != "" {
			files, err = filestate.OfPattern(t.Files.RealDir(), read.Pattern, t.IsOutput)
		}
		switch {
		case filestate.Missing(err) && read.Pattern != "":
			return nil, fmt.Errorf("no file matches its input %s", read.Path)
		case filestate.Missing(err):
			return nil, fmt.Errorf("its input %s is missing", read.Path)
		case err != nil:
			return nil, fmt.Errorf("its input %s cannot be read: %w", read.Path, err)
		}
		return files, nil
	})
}

// partialEnding matches what follows a result's path in that of a partial result, or of a file in one.
var partialEnding = lazy.Regexp(`^\` + notestore.PartialSuffix + `(\.\d+)?(/|$)`)

// IsOutput reports whether a path is written by the task itself or by sortie, and so is no input of the task.
func (t *Task) IsOutput(path string) bool {
	path = filepath.Clean(path)
	matches := func(output string) bool {
		rest, found := strings.CutPrefix(path, filepath.Clean(t.Files.Absolute(output)))
		return found && (rest == "" || partialEnding().MatchString(rest))
	}
	outputs := append([]string{t.Command.Stdout, t.Command.Stderr}, t.Command.Creates...)
	return notestore.IsOwn(path) || slices.ContainsFunc(outputs, func(o string) bool { return o != "" && matches(o) })
}

// checkFinished refuses an input that a task of an earlier run has left half made.
func (t *Task) checkFinished() error {
	inputs := &notestore.Files{Dir: t.Files.Dir}
	for _, read := range t.Command.Reads {
		if note, _ := inputs.Note(read.Path); note != nil && note.Abandoned(inputs) {
			return fmt.Errorf("its input %s is unfinished, as the task that was making it did not succeed; "+
				"run that task again first", read.Path)
		}
	}
	return nil
}

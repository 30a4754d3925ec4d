package origin

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/creates/notestore"
	"github.com/sortie-hpc/sortie/internal/system/filestate"
	"github.com/sortie-hpc/sortie/internal/system/filetree"
	"github.com/sortie-hpc/sortie/internal/system/program"
)

// Inputs lists what the attempt is given. If it has results, its claim must have begun. The cluster's directory is left
// out of any folder that holds it.
func (s *Side) Inputs(clusterDir string) (inputs api.TaskInputs, err error) {
	paths, err := s.inputPaths()
	if err == nil {
		err = s.checkPatterns(paths)
	}
	if err != nil {
		return inputs, err
	}
	inputs.Dir = s.task.Files.RealDir()
	clusterDir = (&notestore.Files{Dir: clusterDir}).RealDir()
	options := filetree.Options{
		Ignore: func(path string) bool { return s.task.IsOutput(path) || path == clusterDir }, MarkUnreadable: true,
	}
	count := 0
	for _, path := range paths {
		entries, err := filetree.List(s.Path(path), options)
		if err != nil {
			return inputs, fmt.Errorf("its input %s cannot be sent: %w", path, err)
		}
		count += len(entries)
		if count > filetree.MaxEntries {
			return inputs, fmt.Errorf("it reads over %d files; pack them into an archive", filetree.MaxEntries)
		}
		inputs.Reads = append(inputs.Reads, api.FileTree{Path: path, Entries: entries})
	}
	results, _ := Outputs(s.task.Command)
	for _, path := range results {
		if program.CheckDirectory(s.Path(filepath.Dir(path))) == nil {
			inputs.Folders = append(inputs.Folders, filepath.Dir(path))
		}
	}
	inputs.Earlier, err = s.earlier()
	return inputs, err
}

// inputPaths are sorted so that a folder comes before what is in it.
func (s *Side) inputPaths() ([]string, error) {
	if err := s.task.CheckReads(); err != nil {
		return nil, err
	}
	paths := s.task.ProgramPaths()
	paths = append(paths, s.modulesOf(paths)...)
	for _, read := range s.task.Command.Reads {
		_, err := os.Stat(s.Path(read.Path))
		if read.Pattern == "" || !filestate.Missing(err) {
			paths = append(paths, read.Path)
			continue
		}
		base, matches, err := filestate.Glob(s.task.Files.RealDir(), read.Pattern)
		if err != nil {
			return nil, err
		}
		for _, match := range matches {
			path := filepath.Join(base, match)
			if _, err := os.Lstat(s.Path(path)); err == nil && !s.task.IsOutput(s.Path(path)) {
				paths = append(paths, path)
			}
		}
	}
	for i := range paths {
		paths[i] = filepath.Clean(paths[i])
	}
	slices.SortFunc(paths, func(a, b string) int { return cmp.Compare(s.Path(a), s.Path(b)) })
	return slices.Compact(paths), nil
}

// checkPatterns refuses a command with a pattern whose matches are sent only in part, as it would succeed with too few
// files. A pattern with no match that is sent is for files that the task makes, or else the task fails by itself.
func (s *Side) checkPatterns(sent []string) error {
	patterns := s.task.Patterns()
	if len(patterns) == 0 || len(sent) == 0 {
		return nil
	}
	isSent := coveredBy(sent)
	for _, pattern := range patterns {
		if pattern == "*" || pattern == "./*" { // the usual way to name all that is in the task's folder
			continue
		}
		// For bash, ** is the same as *. A pattern that only bash understands has no matches here.
		base, matches, _ := filestate.Glob(s.task.Files.RealDir(), strings.ReplaceAll(pattern, "**", "*"))
		someSent, unsent := false, ""
		for _, match := range matches {
			switch path := filepath.Join(base, match); {
			case isSent(path):
				someSent = true
			case !s.task.IsOutput(s.Path(path)):
				unsent = cmp.Or(unsent, path)
			}
		}
		if someSent && unsent != "" {
			return fmt.Errorf("%s in its command matches %s, which the task would not get; "+
				"name the pattern with --reads, or make it match only the files that the task needs", pattern, unsent)
		}
	}
	return nil
}

// coveredBy returns a test of whether a clean path is one of some paths, is inside one, or is a folder above one.
func coveredBy(paths []string) func(path string) bool {
	named, above := map[string]bool{}, map[string]bool{}
	for _, path := range paths {
		named[path] = true
		for ; path != "."; path = filepath.Dir(path) {
			above[path] = true
		}
	}
	return func(path string) bool {
		found := above[path] || named["."]
		for ; path != "." && !found; path = filepath.Dir(path) {
			found = named[path]
		}
		return found
	}
}

// earlier lists what the claim has left at the attempt's paths, which a task that ran here would find there.
func (s *Side) earlier() (trees []api.FileTree, _ error) {
	paths, outputFiles := Outputs(s.task.Command)
	if s.attempt.Again && s.attempt.Step.Resumes() {
		paths = append(paths, outputFiles...)
	}
	for _, path := range paths {
		entries, err := s.listOutput(s.Path(path))
		if err != nil {
			return nil, fmt.Errorf("the earlier %s cannot be sent: %w", path, err)
		}
		if entries != nil {
			trees = append(trees, api.FileTree{Path: path, Entries: entries})
		}
	}
	return trees, nil
}

// listOutput leaves out the output files that are inside a result, which travel by themselves. It returns nil for a
// path that is missing.
func (s *Side) listOutput(top string) ([]api.FileEntry, error) {
	if _, err := os.Stat(top); filestate.Missing(err) {
		return nil, nil
	}
	_, outputFiles := Outputs(s.task.Command)
	isOutputFile := func(path string) bool {
		return slices.ContainsFunc(outputFiles, func(output string) bool { return s.Path(output) == path })
	}
	return filetree.List(top, filetree.Options{Ignore: isOutputFile})
}

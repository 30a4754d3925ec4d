package origin

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"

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
	if err != nil {
		return inputs, err
	}
	inputs.Dir = s.task.Files.RealDir()
	clusterDir = (&notestore.Files{Dir: clusterDir}).RealDir()
	options := filetree.Options{
		Ignore: func(path string) bool { return s.task.IsOutput(path) || path == clusterDir }, SkipUnreadable: true,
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
			if _, err := os.Stat(s.Path(path)); err == nil && !s.task.IsOutput(s.Path(path)) {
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

// earlier lists what the claim has left at the attempt's paths, which a task that ran here would find there.
func (s *Side) earlier() (trees []api.FileTree, _ error) {
	paths, streams := Outputs(s.task.Command)
	if s.attempt.Again && s.attempt.Step.Resumes() {
		paths = append(paths, streams...)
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

// listOutput leaves out the streams that are inside a result, which travel by themselves. It returns nil for a path
// that is missing.
func (s *Side) listOutput(top string) ([]api.FileEntry, error) {
	if _, err := os.Stat(top); filestate.Missing(err) {
		return nil, nil
	}
	_, streams := Outputs(s.task.Command)
	isStream := func(path string) bool {
		return slices.ContainsFunc(streams, func(stream string) bool { return s.Path(stream) == path })
	}
	return filetree.List(top, filetree.Options{Ignore: isStream})
}

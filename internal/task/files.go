package task

import (
	"slices"
	"strings"
)

// OutputFiles are where a task writes its streams. An empty path means that the server keeps that stream.
type OutputFiles struct {
	Stdout string `json:"stdout"`
	Stderr string `json:"stderr"`
}

// Sources says where to read the whole output: in the files, and for a stream with no file, in the place that kept
// names.
func (f OutputFiles) Sources(kept string) string {
	files := slices.DeleteFunc([]string{f.Stdout, f.Stderr}, func(path string) bool { return path == "" })
	sources := slices.Compact(files)
	if f.Stdout == "" || f.Stderr == "" {
		sources = append(sources, kept)
	}
	return strings.Join(sources, " and ")
}

// Routes completes the sentence "the task writes ...". It is empty if the server keeps both streams.
func (f OutputFiles) Routes() string {
	switch {
	case f == OutputFiles{}:
		return ""
	case f.Stdout == f.Stderr:
		return "its output to " + f.Stdout
	case f.Stderr == "":
		return "its stdout to " + f.Stdout
	case f.Stdout == "":
		return "its stderr to " + f.Stderr
	default:
		return "its stdout to " + f.Stdout + " and its stderr to " + f.Stderr
	}
}

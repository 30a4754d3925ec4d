package core

import (
	"cmp"
	"fmt"
	"path/filepath"

	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/template"
)

// Command fills in the task's values. It returns its command as shell text, and the files that it writes.
// All is empty if the values do not suit the step, which the task's attempt reports.
func (v *TaskView) Command() (text string, files task.OutputFiles) {
	compiled, err := template.Compile(v.Step)
	if err != nil {
		return "", files
	}
	command, err := compiled.Expand(v.Item)
	if err != nil {
		return "", files
	}
	resolve := func(path string) string {
		switch {
		case path == "" || path == "/dev/stdout" || path == "/dev/stderr": // the server keeps these
			return ""
		case filepath.IsAbs(path):
			return path
		case filepath.IsAbs(command.Cwd):
			return filepath.Join(command.Cwd, path)
		default:
			return filepath.Join(cmp.Or(v.Step.JobCwd, v.JobCwd), command.Cwd, path)
		}
	}
	text = cmp.Or(command.Shell, template.Command{Argv: command.Argv}.String())
	return text, task.OutputFiles{Stdout: resolve(command.Stdout), Stderr: resolve(command.Stderr)}
}

// whereOutputIs is the advice to read a task's output, for which `sortie logs` takes some arguments.
func (s *State) whereOutputIs(j *job, o task.Ordinal, arguments string) string {
	logs, view := fmt.Sprintf("`sortie logs %s`", arguments), s.TaskView(task.ID{Job: j.ID, Ordinal: o})
	if _, files := view.Command(); files != (task.OutputFiles{}) {
		return "for its output, read " + files.Sources(logs)
	}
	return logs + " prints its output"
}

// whereAllOutputIs speaks for a whole job, by the first task that writes to a file.
func (s *State) whereAllOutputIs(j *job) string {
	for _, b := range j.Batches {
		if step := j.Steps[b.Step]; b.Count == 0 || step.Stdout+step.Stderr == "" {
			continue
		}
		id := task.ID{Job: j.ID, Ordinal: task.Ordinal(b.First)}
		if _, files := new(s.TaskView(id)).Command(); files != (task.OutputFiles{}) {
			return fmt.Sprintf("read its files: task %s wrote %s; `sortie logs %d` prints only what went to no file", s.TaskName(id), files.Routes(), j.ID)
		}
	}
	return fmt.Sprintf("`sortie logs %d` prints the output", j.ID)
}

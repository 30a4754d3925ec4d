// Package workflow reads workflow files. Start with [Load]. A workflow is named steps, whose keys are the task flags,
// and each step may wait for other steps. All the mistakes in a file are reported together, each with its line.
package workflow

import (
	"path/filepath"
	"slices"

	"github.com/sortie-hpc/sortie/internal/site/yamlfile"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/items"
	"github.com/sortie-hpc/sortie/internal/task/request"
)

// Workflow is the steps of one job. Each comes after those that it waits for, and has one batch.
type Workflow struct {
	Name    string // empty unless the file gives one
	Notify  string
	Steps   []task.Step
	Batches []task.Batch
	Origin  *task.Origin
}

// Load reads a workflow file, and runs [request.Preflight] on its steps. Every path, including the file's own, is
// relative to ctx.Cwd. The error has a line for each mistake, in the form "FILE:LINE: ...".
func Load(path string, ctx request.Context) (*Workflow, error) {
	file, err := items.Open(path, ctx.Cwd, ctx.Stdin)
	if err != nil {
		return nil, err
	}
	if path == items.Stdin {
		ctx.Stdin = nil
	}
	return Parse(file, ctx)
}

// Parse is [Load] for a file that has been read.
func Parse(file items.File, ctx request.Context) (*Workflow, error) {
	ctx.Spell = request.Underscored
	l := &loader{File: &yamlfile.File{Name: file.Name}, ctx: ctx}
	root := l.Parse(file.UTF8().Text)
	if root == nil {
		return nil, l.Err()
	}
	workflow := &Workflow{Origin: file.Origin(nil)}
	steps := l.readFile(root, workflow)
	steps = l.order(steps)
	for position, step := range steps {
		step.position = position
		l.findMakersByTask(step)
		step.built, step.batch = l.build(step)
		l.refuseLaterMaker(step)
		l.built = append(l.built, step)
		workflow.Steps, workflow.Batches = append(workflow.Steps, step.built), append(workflow.Batches, step.batch)
	}
	runsAfterFailure := slices.ContainsFunc(workflow.Steps, func(step task.Step) bool { return len(step.AfterAny) > 0 })
	for i := range workflow.Steps {
		workflow.Steps[i].HideUnfinished = runsAfterFailure
		workflow.Steps[i].ReadsFrom = readsFrom(workflow.Steps, &workflow.Steps[i])
	}
	if l.Err() == nil {
		inputs := request.NewInputs(workflow.Steps, workflow.Batches, ctx)
		for position, step := range steps {
			l.blame(step, inputs.Check(position))
			for _, name := range inputs.Unread(position) {
				l.Note(step.lines["reads"], "step %s: reads names nothing that step %s creates, so it will not run "+
					"again when that changes; add those files to reads, or leave reads out", step.name, name)
			}
		}
	}
	if err := l.Err(); err != nil {
		return nil, err
	}
	if ctx.Notify != nil {
		for _, note := range l.Notes() {
			ctx.Notify(note.String())
		}
	}
	return workflow, nil
}

// loader reads one workflow file. The embedded File collects the mistakes.
type loader struct {
	results request.Results
	*yamlfile.File
	ctx   request.Context
	built []*step
}

// readsFrom gives [task.Step.ReadsFrom]. Only results with relative paths count, and not the step's own list of tasks.
func readsFrom(steps []task.Step, step *task.Step) string {
	if len(step.Reads) > 0 {
		return ""
	}
	for _, position := range step.Waits() {
		if position >= len(steps) { // the file has a mistake, which is reported
			continue
		}
		maker := &steps[position]
		mayBeRead := func(path string) bool {
			path = filepath.Clean(path)
			isList := step.Late != nil && filepath.Join(maker.Cwd, path) == filepath.Clean(step.Late.File)
			return !filepath.IsAbs(path) && !isList
		}
		if !filepath.IsAbs(maker.Cwd) && slices.ContainsFunc(maker.Creates, mayBeRead) {
			return maker.Name
		}
	}
	return ""
}

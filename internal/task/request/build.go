package request

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/system/lazy"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/shell"
	"github.com/sortie-hpc/sortie/internal/task/template"
)

// Build makes a step and its batch from flags and a command. It reads the file that the flags name, and the command's
// program if that is a script. Several mistakes are returned as one joined error, with a line for each.
func Build(options Options, command []string, ctx Context) (task.Step, task.Batch, error) {
	// These mistakes can be reported without waiting for stdin.
	f := newForm(options, ctx)
	f.checkCommand(command)
	if f.err() != nil {
		return task.Step{}, task.Batch{}, f.err()
	}
	input, err := ReadInput(options, command, ctx)
	if err != nil {
		return task.Step{}, task.Batch{}, err
	}
	return input.Build(options, command, ctx)
}

// Build is like the function [Build], for an input that has been read.
func (in Input) Build(options Options, command []string, ctx Context) (task.Step, task.Batch, error) {
	f := newForm(options, ctx)
	f.checkCommand(command)
	if f.err() != nil {
		return task.Step{}, task.Batch{}, f.err()
	}
	step := task.Step{Source: in.source, Columns: in.columns(), Axes: len(in.grid.names)}
	if step.Source == task.Rows && len(in.list.Columns) == 0 {
		// An empty file has no header to contradict the placeholders.
		inGrid := func(name string) bool { return slices.Contains(in.grid.names, template.WithoutModifier(name)) }
		wanted := slices.DeleteFunc(wantedColumns(options, command), inGrid)
		step.Columns = slices.Concat(wanted, []string{"index"}, in.grid.names)
	}
	if f.isTrue("shell") {
		step.Shell = strings.Join(command, " ")
	} else if len(command) > 0 {
		step.Argv = slices.Clone(command)
	}
	batch := f.finish(&step, in)
	if batch.NeedsOf != nil || in.Len() == 0 {
		step.Resources = f.resources()
	}
	if f.err() == nil {
		f.checkIntent(&step, in)
	}
	if f.err() != nil {
		return task.Step{}, task.Batch{}, f.err()
	}
	if ctx.Notify != nil {
		for _, text := range f.notices {
			ctx.Notify(text)
		}
	}
	return step, batch, nil
}

// BuildFor makes a step of Calls or Commands for an executor, and a batch that has its Needs but
// no items yet. It touches no file.
func BuildFor(source task.Source, options Options, ctx Context) (task.Step, task.Batch, error) {
	if source != task.Calls && source != task.Commands {
		return task.Step{}, task.Batch{}, fmt.Errorf("an executor makes steps of calls or commands, not of %q", source)
	}
	f := newForm(options, ctx)
	for _, flag := range f.given(itemFlags...) {
		f.refuse(flag, "%s makes tasks, which an executor does not need; call submit, map or shell for each item",
			f.spell(flag))
	}
	if f.has("shell") {
		f.refuse("shell", "%s is not an option of an executor; call its shell method", f.spell("shell"))
	}
	if f.err() != nil {
		return task.Step{}, task.Batch{}, f.err()
	}
	step := task.Step{Source: source}
	batch := f.finish(&step, Input{})
	return step, batch, f.err()
}

// SetOnlyStep checks a step that [Build] has made, and makes it the whole of a submission's job. Later says that the
// job does not run yet, so its program need not exist yet.
func SetOnlyStep(submission *task.Submission, step task.Step, batch task.Batch, ctx Context, later bool) error {
	LiftToJob(&step, submission.Job)
	submission.Steps, submission.Batches = []task.Step{step}, []task.Batch{batch}
	check := Preflight
	if later {
		check = CheckItems
	}
	if err := check(&step, &batch, ctx); err != nil {
		return err
	}
	noteSharedDirectory(&step, &batch, ctx)
	return NewInputs(submission.Steps, submission.Batches, ctx).Check(0)
}

// LiftToJob moves the flags that describe a whole job out of the step that was built from them.
func LiftToJob(step *task.Step, job *task.Job) {
	job.Name, job.Priority, job.MaxRunning = step.Name, step.Priority, step.MaxRunning
	step.Name, step.Priority, step.MaxRunning = "", 0, 0
	job.Notify, step.Notify = step.Notify, ""
}

func (f *form) checkCommand(command []string) {
	switch {
	case f.has("commands") && len(command) > 0:
		f.refuse("commands", "%s takes its commands from the file; drop the command, or use %s to pass each line to it",
			f.spell("commands"), f.spell("each-line"))
	case !f.has("commands") && (len(command) == 0 || strings.TrimSpace(command[0]) == ""):
		f.fail(errors.New("there is no command to run; put it after --, as in: sortie run -- hostname"))
	}
}

// finish adds the flags to a step that has its source and its command, and returns the step's batch.
func (f *form) finish(step *task.Step, input Input) task.Batch {
	f.readSettings(step)
	f.checkPlaceholders(step)
	batch := task.Batch{Range: input.numbers, Values: input.list.Values, Grid: input.grid.axes}
	f.readNeeds(step, &batch, input)
	batch.Origin = f.originOf(input, &batch)
	if f.has("all-rows") && step.Source != task.Rows {
		f.refuse("all-rows", "%s is for a CSV file; add %s, or leave it out", f.spell("all-rows"), f.spell("each-row"))
	}
	return batch
}

func (f *form) readSettings(step *task.Step) {
	step.Name, step.Cwd = f.text("name"), f.text("cwd")
	step.Creates, step.Reads = slices.Clone(f.options["creates"]), slices.Clone(f.options["reads"])
	step.Force, step.Scratch = f.isTrue("force"), f.isTrue("scratch")
	step.Stdout, step.Stderr = f.text("stdout"), f.text("stderr")
	for _, flag := range f.given("cwd", "stdout", "stderr", "creates", "reads") {
		if slices.ContainsFunc(f.options[flag], func(path string) bool { return strings.HasPrefix(path, "~/") }) {
			f.blame(flag, errors.New("only a shell knows what ~ means; write the path in full"))
		}
	}
	step.LostRetries = task.DefaultLostRetries
	step.Service = f.isTrue("service")
	if step.Service {
		step.Retries = task.DefaultServiceRetries
		if f.has("creates") {
			f.refuse("creates", "%s is for tasks that end, and a service stays up; leave it out", f.spell("creates"))
		}
	}
	read(f, "retries", &step.Retries, between(0, task.MaxCount))
	read(f, "lost-retries", &step.LostRetries, between(0, task.MaxCount))
	step.OwnLostRetries = f.has("lost-retries")
	step.Checkpoint, _ = ParseCheckpoint(f.text("checkpoint")) // parseNeeds reports a mistake
	if strings.Contains(f.text("checkpoint"), "{") {
		f.refuse("checkpoint", "%s is the same for every task, and takes no placeholder", f.spell("checkpoint"))
	}
	read(f, "priority", &step.Priority, between(-task.MaxPriority, task.MaxPriority))
	read(f, "max-running", &step.MaxRunning, between(0, task.MaxTasks))
	step.Container = f.text("container")
	read(f, "notify", &step.Notify, ParseNotify)
	read(f, "mpi", &step.Launcher, task.ParseLauncher)
	read(f, "startup-time", &step.Startup, ParseDuration)
	read(f, "silence", &step.Silence, ParseDuration)
	read(f, "max-output", &step.MaxOutput, ParseBytes)
	step.CleanEnv = f.isTrue("clean-env")
	step.Env = slices.Clone(f.options["env"])
	f.checkVariables(step.Env)
}

// ParseNotify checks the shell text of a notification, whose mistakes would otherwise show only when the job has ended.
func ParseNotify(text string) (string, error) {
	if mailAddress().MatchString(text) {
		return "", fmt.Errorf("%.80s is an address, not a command; for a mail, write 'mail -s sortie %[1]s'", text)
	}
	return text, shell.CheckSyntax(text)
}

var mailAddress = lazy.Regexp(`^[\w.+-]+@[\w.-]+$`)

func (f *form) checkVariables(variables []string) {
	earlier := map[string]string{}
	for _, variable := range variables {
		name, _, hasValue := strings.Cut(variable, "=")
		switch first := earlier[name]; {
		case name == "" || !hasValue:
			f.blame("env", fmt.Errorf("%q is not NAME=VALUE; give the value too, as in OMP_NUM_THREADS=4", variable))
		case first != "" && first != variable:
			f.refuse("env", "%s is given twice, as %q and as %q; give each name once", f.spell("env"), first, variable)
		}
		earlier[name] = variable
	}
}

// splitColumn finds a placeholder that the user's shell has cut apart at the spaces in its name.
func splitColumn(step *task.Step) string {
	for _, name := range template.Names(strings.Join(step.Argv, " ")) {
		placeholder := "{" + name + "}"
		whole := slices.ContainsFunc(step.Argv, func(word string) bool { return strings.Contains(word, placeholder) })
		text, _ := template.CompileText(step, placeholder)
		if !whole && text.Varies() {
			return name
		}
		if meant := template.Resembles(name, step.Columns); !whole && meant != "" {
			return meant
		}
	}
	return ""
}

// checkPlaceholders compiles each flag separately from the command, so that an error can name its flag.
func (f *form) checkPlaceholders(step *task.Step) {
	command := task.Step{
		Source: step.Source, Columns: step.Columns, Axes: step.Axes, Argv: step.Argv, Shell: step.Shell,
	}
	if _, err := template.Compile(&command); err != nil {
		f.fail(err)
	}
	if name := splitColumn(&command); name != "" {
		f.fail(fmt.Errorf("the column {%s} is split over several arguments; "+
			"put quotes around it, as in '{%[1]s}'", name))
	}
	for _, flag := range []string{"env", "cwd", "stdout", "stderr", "creates", "reads", "container"} {
		for _, text := range f.options[flag] {
			if _, err := template.CompileText(step, text); err != nil {
				f.blame(flag, err)
			}
		}
	}
}

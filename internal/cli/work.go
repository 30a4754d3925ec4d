package cli

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/client/cluster"
	"github.com/sortie-hpc/sortie/internal/system/inherit"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/request"
	"github.com/sortie-hpc/sortie/internal/task/template"
	"github.com/sortie-hpc/sortie/internal/task/workflow"
)

// work is what `run` and `submit` are asked to do.
type work struct {
	options request.Options
	file    string
	after   []string
	dryRun  bool
	stays   bool // with the job, as `run` does
	// elsewhere reports whether tasks may find programs and directories that this machine lacks.
	elsewhere func() bool
}

func (w *work) addFlags(command *cobra.Command) {
	w.options = request.Options{}
	addTaskFlags(command, w.options)
	flags := command.Flags()
	flags.StringVar(&w.file, "file", "", "run the workflow in this `FILE`")
	flags.StringSliceVar(&w.after, "after", nil, "start when this `JOB` has succeeded, or while its service is ready")
	flags.BoolVar(&w.dryRun, "dry-run", false, "print the commands, and run none")
	flags.SetInterspersed(false) // what follows the program is the program's
	command.Args = func(command *cobra.Command, argv []string) error {
		for _, word := range argv {
			flag, _, _ := strings.Cut(word, "=")
			if command.ArgsLenAtDash() != 0 && slices.Contains([]string{"--array", "--each-line", "--each-row"}, flag) {
				return fmt.Errorf("%s stands after the command; put it before, or if it is the program's own, put -- before the program", flag)
			}
		}
		return nil
	}
}

func (w *work) given(argv []string) bool {
	return len(argv) > 0 || w.file != "" || w.options.HasInput()
}

// taskFlag names a given flag that describes tasks, or is empty. A name also serves to find a job.
func (w *work) taskFlag() string {
	for _, flag := range slices.Sorted(maps.Keys(w.options)) {
		if flag != "name" {
			return flag
		}
	}
	return ""
}

func submitter() (request.Context, error) {
	cwd, err := os.Getwd()
	if err != nil {
		err = usagef("the current directory cannot be found (%w); cd to one that exists", err)
	}
	notify := func(text string) { notice("%s", text) }
	return request.Context{Cwd: cwd, Env: os.Environ(), Stdin: os.Stdin, Notify: notify}, err
}

// build reads and checks everything that can be before a task runs.
func (w *work) build(argv []string) (*task.Submission, error) {
	from, err := submitter()
	if err != nil {
		return nil, err
	}
	input := &watchedReader{Reader: from.Stdin}
	from.Elsewhere, from.Stdin = w.elsewhere, input
	job := &task.Job{Cwd: from.Cwd, Env: from.Env, Settings: inherit.Own()}
	submission := &task.Submission{Client: rand.Text(), Job: job}
	if w.file != "" {
		err = w.buildWorkflow(submission, argv, from)
	} else {
		err = w.buildCommand(submission, argv, from)
	}
	if err == nil {
		err = submission.Validate(nil, 0)
	}
	if err != nil {
		return nil, usageError{err}
	}
	if !slices.ContainsFunc(submission.Steps, func(step task.Step) bool { return !step.CleanEnv }) {
		job.Env = nil // it may hold secrets, and would go into the journal
	}
	if !input.used {
		job.Stdin = describeStdin(submission, w.stays)
	}
	job.Fingerprint = fingerprint(submission)
	return submission, nil
}

func (w *work) buildCommand(submission *task.Submission, argv []string, from request.Context) error {
	step, batch, err := request.Build(w.options, argv, from)
	if err != nil {
		return err
	}
	check := request.Preflight
	if w.after != nil || w.dryRun { // the program need not exist yet
		check = request.CheckItems
	}
	if err := check(&step, &batch, from); err != nil {
		return err
	}
	request.LiftToJob(&step, submission.Job)
	submission.Steps, submission.Batches = []task.Step{step}, []task.Batch{batch}
	return nil
}

func (w *work) buildWorkflow(submission *task.Submission, argv []string, from request.Context) error {
	if len(argv) > 0 {
		return fmt.Errorf("--file has its own commands; leave out %s", argv[0])
	}
	for _, flag := range slices.Sorted(maps.Keys(w.options)) {
		if flag != "name" && flag != "priority" && flag != "max-running" {
			return fmt.Errorf("--%s does not go with --file; set %s in the steps of %s", flag, request.Underscored(flag), w.file)
		}
	}
	whole, _, err := request.BuildFor(task.Commands, w.options, from)
	if err != nil {
		return err
	}
	loaded, err := workflow.Load(w.file, from)
	if err != nil {
		return err
	}
	request.LiftToJob(&whole, submission.Job)
	submission.Job.Name = cmp.Or(submission.Job.Name, loaded.Name)
	submission.Job.Workflow = loaded.Origin
	submission.Steps, submission.Batches = loaded.Steps, loaded.Batches
	return nil
}

// send submits the job, after the jobs that --after names. Far is nil unless the cluster is behind ssh.
func (w *work) send(ctx context.Context, c *client.Client, far *cluster.Remote, submission *task.Submission) (task.JobID, error) {
	if far != nil {
		if err := far.Adopt(ctx, submission.Job); err != nil {
			return 0, err
		}
	}
	for _, name := range w.after {
		earlier, err := c.Job(ctx, name)
		if err != nil {
			return 0, err
		}
		submission.Job.After = append(submission.Job.After, earlier.ID)
	}
	return c.Submit(ctx, *submission)
}

// size counts a submission's tasks, and about how many cores they could use at once.
func size(submission *task.Submission) (tasks, cores int) {
	for i := range submission.Batches {
		batch := &submission.Batches[i]
		count := batch.Len(&submission.Steps[batch.Step])
		tasks += count
		cores += min(count, cmp.Or(submission.Job.MaxRunning, count)) * batch.Needs[0].Width()
	}
	return tasks, cores
}

func printCommands(submission *task.Submission) error {
	out := bufio.NewWriter(os.Stdout)
	for i := range submission.Batches {
		batch := &submission.Batches[i]
		step := &submission.Steps[batch.Step]
		compiled, err := template.Compile(step)
		if err != nil {
			return err
		}
		if step.Name != "" {
			fmt.Fprintln(out, "# step", strconv.Quote(step.Name))
		}
		items := batch.Items(step)
		for position := range batch.Len(step) {
			command, err := compiled.Expand(items.At(position))
			if err != nil {
				return err
			}
			if _, err := fmt.Fprintln(out, command); err != nil {
				return err
			}
		}
	}
	return out.Flush()
}

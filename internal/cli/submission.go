package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/sortie-hpc/sortie/internal/cli/exit"
	"github.com/sortie-hpc/sortie/internal/cli/plan"
	"github.com/sortie-hpc/sortie/internal/cli/resume"
	"github.com/sortie-hpc/sortie/internal/cli/term"
	"github.com/sortie-hpc/sortie/internal/client/stdin"

	"github.com/spf13/cobra"

	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/client/cluster"
	"github.com/sortie-hpc/sortie/internal/system/inherit"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/request"
	"github.com/sortie-hpc/sortie/internal/task/workflow"
)

// jobFlags are the flags by which `run` and `submit` describe a job.
type jobFlags struct {
	options         request.Options
	file            string
	after, afterAny []string
	dryRun          bool
	forcedSteps     []string
	// otherFiles reports whether the tasks may run where this machine's files are not.
	otherFiles func() bool
	behindSSH  bool
	// passesStdin says that the command stays with its job, and so can pass its standard input to an only task.
	passesStdin bool
}

// inputFileFlags are the task flags that name a file of items.
var inputFileFlags = []string{task.Rows.Flag(), task.Lines.Flag(), task.Commands.Flag()}

func (j *jobFlags) add(command *cobra.Command) {
	j.options = request.Options{}
	addTaskFlags(command, j.options)
	flags := command.Flags()
	flags.StringVar(&j.file, "file", "",
		"Run the workflow (pipeline) in this YAML `FILE`, whose steps can wait for each other.")
	flags.StringSliceVar(&j.after, "after", nil,
		"Start only after this `JOB` has succeeded. If that job is a service, run while it is ready.")
	flags.StringSliceVar(&j.afterAny, "after-any", nil,
		"Start only after this `JOB` has ended, whether it succeeded, failed or was canceled.")
	flags.StringSliceVar(&j.forcedSteps, "force-step", nil,
		"Run this `STEP` of a workflow and all the steps that follow from it, even if their results are up to date.")
	flags.BoolVar(&j.dryRun, "dry-run", false,
		"Print the command of each task that would run, with the reason why it is not up to date, and run nothing.")
	flags.SetInterspersed(false) // flags after the program's name belong to the program
	command.Args = func(command *cobra.Command, argv []string) error {
		for _, word := range argv {
			flag, _, _ := strings.Cut(word, "=")
			makesTasks := flag == "--array" || flag == "--each-line" || flag == "--each-row" || flag == "--grid"
			if makesTasks && command.ArgsLenAtDash() != 0 {
				return fmt.Errorf("%s comes after the command; put it before the command, "+
					"or if it is meant for the program, "+
					"put -- before the program", flag)
			}
		}
		return nil
	}
}

func (j *jobFlags) hasCommand(argv []string) bool {
	return len(argv) > 0 || j.file != "" || j.options.HasInput()
}

func (j *jobFlags) waitsForJobs() bool { return j.after != nil || j.afterAny != nil }

// taskFlag returns the name of a given flag that describes tasks, or "". It skips --name, which also finds a job.
func (j *jobFlags) taskFlag() string {
	for _, flag := range slices.Sorted(maps.Keys(j.options)) {
		if flag != "name" {
			return flag
		}
	}
	return ""
}

// submitter describes this process as the origin of a job.
func submitter() (request.Context, error) {
	cwd, err := os.Getwd()
	if err != nil {
		err = exit.Usagef("the current directory cannot be found (%w); cd to one that exists", err)
	}
	notify := func(text string) { term.Notice("%s", text) }
	return request.Context{Cwd: cwd, Env: os.Environ(), Stdin: os.Stdin, Notify: notify}, err
}

// build makes the submission, and checks everything that can be checked before a task runs.
func (j *jobFlags) build(argv []string, where cluster.Options) (*task.Submission, error) {
	from, err := submitter()
	if err != nil {
		return nil, err
	}
	input := &watchedReader{Reader: from.Stdin}
	from.Stdin = input
	from.Elsewhere = func() bool { return cluster.PreparesNodes(where) }
	j.otherFiles = sync.OnceValue(func() bool { return cluster.HasOtherFiles(where) })
	j.behindSSH = cluster.BehindSSH(where)
	from.InputsComeLater = func() bool { return j.waitsForJobs() || j.behindSSH }
	from.OtherFiles = j.otherFiles
	job := &task.Job{Cwd: from.Cwd, Env: from.Env, Settings: inherit.Own()}
	submission := &task.Submission{Client: rand.Text(), Job: job}
	if j.file != "" {
		err = j.buildWorkflow(submission, argv, from)
	} else {
		err = j.buildCommand(submission, argv, from)
	}
	if err == nil {
		err = workflow.Force(submission.Steps, j.forcedSteps)
	}
	if err == nil && job.Notify != "" && !j.otherFiles() {
		err = checkNotifyPrograms(job.Notify)
	}
	if err == nil {
		err = submission.Validate(nil, 0)
	}
	if err != nil {
		return nil, exit.Usage(err)
	}
	if !slices.ContainsFunc(submission.Steps, func(step task.Step) bool { return !step.CleanEnv }) {
		job.Env = nil // the environment may hold secrets, and would be written to the journal
	}
	switch tasks, _ := size(submission); {
	case input.used:
	case tasks == 1 && j.passesStdin && lateSteps(submission.Steps) == nil:
		job.Stdin = stdin.ForLoneTask()
	default:
		job.Stdin = stdin.ForOtherTasks()
	}
	job.Fingerprint = resume.Fingerprint(submission)
	return submission, nil
}

func (j *jobFlags) buildCommand(submission *task.Submission, argv []string, from request.Context) error {
	step, batch, err := request.Build(j.options, argv, from)
	if err == nil {
		err = checkUnquotedPattern(step.Reads, argv)
	}
	if err != nil {
		return err
	}
	return request.SetOnlyStep(submission, step, batch, from, j.waitsForJobs() || j.dryRun)
}

func (j *jobFlags) buildWorkflow(submission *task.Submission, argv []string, from request.Context) error {
	if len(argv) > 0 {
		return fmt.Errorf("the workflow of --file has its own commands; leave out %s", argv[0])
	}
	for _, flag := range slices.Sorted(maps.Keys(j.options)) {
		if !slices.Contains([]string{"name", "priority", "max-running", "force", "notify"}, flag) {
			return fmt.Errorf("--%s does not go with --file; set %s in the steps of %s",
				flag, request.Underscored(flag), j.file)
		}
	}
	whole, _, err := request.BuildFor(task.Commands, j.options, from)
	if err != nil {
		return err
	}
	loaded, err := workflow.Load(j.file, from)
	if err != nil {
		return err
	}
	request.LiftToJob(&whole, submission.Job)
	submission.Job.Name = cmp.Or(submission.Job.Name, loaded.Name)
	submission.Job.Notify = cmp.Or(submission.Job.Notify, loaded.Notify)
	submission.Job.Workflow = loaded.Origin
	submission.Steps, submission.Batches = loaded.Steps, loaded.Batches
	for i := range submission.Steps {
		submission.Steps[i].Force = submission.Steps[i].Force || whole.Force
	}
	return nil
}

// send submits the job, to run after the jobs that its flags name. Remote is nil unless the cluster is behind ssh.
func (j *jobFlags) send(
	ctx context.Context, c *client.Client, remote *cluster.Remote, submission *task.Submission,
) (task.JobID, error) {
	if remote != nil {
		if err := remote.Adopt(ctx, submission.Job); err != nil {
			return 0, err
		}
	}
	if remote == nil {
		submission.Job.Sources = resume.Sources(submission)
	}
	if slices.ContainsFunc(submission.Steps, hasResults) && remote == nil {
		if err := plan.Apply(submission, j.setting()); err != nil {
			return 0, err
		}
	}
	for _, text := range submission.Job.Outdated {
		term.Notice("%s", text)
	}
	after, err := c.JobIDs(ctx, j.after)
	if err != nil {
		return 0, err
	}
	afterAny, err := c.JobIDs(ctx, j.afterAny)
	if err != nil {
		return 0, err
	}
	submission.Job.After, submission.Job.AfterAny = after, afterAny
	return c.Submit(ctx, *submission)
}

func hasResults(step task.Step) bool { return len(step.Creates) > 0 }

// size counts a submission's tasks, and about how many cores they could use at once.
func size(submission *task.Submission) (tasks, cores int) {
	for _, batch := range submission.Batches {
		count := batch.Len(&submission.Steps[batch.Step])
		tasks += count
		cores += min(count, cmp.Or(submission.Job.MaxRunning, count)) * batch.Needs[0].Width()
	}
	return tasks, cores
}

// lateSteps names the steps whose tasks are not known until an earlier step has made their list.
func lateSteps(steps []task.Step) (names []string) {
	for _, step := range steps {
		if step.Late != nil {
			names = append(names, step.Name)
		}
	}
	return names
}

// printPlan is the dry run.
func (j *jobFlags) printPlan(submission *task.Submission) error {
	return plan.Print(os.Stdout, submission, j.setting(), j.behindSSH)
}

func (j *jobFlags) setting() plan.Setting {
	return plan.Setting{AfterJobs: j.waitsForJobs(), OtherFiles: j.otherFiles()}
}

// watchedReader notes whether a list or a workflow was read from the standard input, which leaves none for the tasks.
type watchedReader struct {
	io.Reader
	used bool
}

func (r *watchedReader) Read(into []byte) (int, error) {
	r.used = true
	return r.Reader.Read(into)
}

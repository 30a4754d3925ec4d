package cli

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/client/cluster"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/correction"
	"github.com/sortie-hpc/sortie/internal/task/template"
)

const (
	// cancelPatience is how long an interrupted run waits for its tasks to be ended.
	cancelPatience = 8 * time.Second
	// lastLines lets a job that was about to end do so when its reader has had enough.
	lastLines = 200 * time.Millisecond
)

// run is one `sortie run`.
type run struct {
	work
	where     cluster.Options
	keepOrder bool
	failedToo bool
	// ignoredVariables may differ from those of the job that is resumed.
	ignoredVariables []string
	// wholeOutput says that a resumed job is printed from its start.
	wholeOutput bool
	session     *cluster.Session
}

func runCommand() *cobra.Command {
	r := run{work: work{stays: true}}
	command := &cobra.Command{
		Use:   "run [flags] [--] COMMAND [ARGUMENT...]",
		Short: "Run tasks, print their output and wait for them",
		Long: `Run tasks, print their output and wait for them.

Inside a Slurm allocation the tasks use all of its nodes. Elsewhere they use the standing
cluster if its server is up, or else blocks from the pools of --site, or else this machine.

The exit code is 0 when all tasks are done, a lone task's own when it fails, 2 for bad
usage or input, and otherwise 1.`,
		Example: `  sortie run --array 1-1000 -- ./simulate --seed {index}
  ls *.fastq | sortie run --each-line - --cpus 4 --stdout {.}.sam -- align {}
  sortie run --each-row params.csv --ranks 8 -- ./solver --temperature {temperature}
  sortie run --shell --array 1-9 'gzip -c in/{index} > out/{index}.gz'`,
		RunE: func(command *cobra.Command, argv []string) error {
			r.where.Dir, r.where.Notices = givenDir(command), os.Stderr
			r.where.Resume = r.where.Resume || r.failedToo
			r.wholeOutput = r.where.Resume && needsWholeOutput() // before any notice, which may go to the same file
			return r.execute(command.Context(), argv)
		},
	}
	r.addFlags(command)
	command.Flags().BoolVar(&r.keepOrder, "keep-order", false, "print the output in the tasks' order")
	command.Flags().BoolVar(&r.where.Resume, "resume", false, "go on with an interrupted job: this one, or with no command the last")
	command.Flags().BoolVar(&r.failedToo, "resume-failed", false, "like --resume, and run its failed tasks again too")
	command.Flags().StringSliceVar(&r.ignoredVariables, "ignore-env", nil, "resume although these `variables` have changed")
	addClusterFlags(command, &r.where.Flags)
	return command
}

func (r *run) execute(ctx context.Context, argv []string) (err error) {
	var submission *task.Submission
	if r.given(argv) || !r.where.Resume {
		r.elsewhere = func() bool { return cluster.PreparesNodes(r.where) }
		if submission, err = r.build(argv); err != nil {
			return err
		}
		if r.dryRun {
			return printCommands(submission)
		}
		tasks, cores := size(submission)
		if tasks == 0 {
			notice("the input is empty, so there is nothing to run")
			return nil
		}
		submission.Job.Attached, r.where.Demand, r.where.Fingerprint = true, cores, submission.Job.Fingerprint
	} else if r.dryRun {
		return usagef("--dry-run needs a command")
	} else if flag := r.taskFlag(); flag != "" {
		return usagef("--%s has no effect without a command; repeat the job's command with it, or leave it out", flag)
	}

	if r.where.Resume && submission != nil {
		if err := r.findKeptRun(ctx, submission); err != nil {
			return err
		}
	}

	ctx, interrupt := untilSignal(ctx)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // so that a write to a closed pipe returns its error
	if r.session, err = cluster.Open(ctx, r.where); err == nil {
		err = r.attend(ctx, interrupt, submission)
		if failure := r.session.Close(); failure != nil {
			return failure
		}
	}
	if cause, ok := errors.AsType[interrupted](context.Cause(ctx)); ok && err != nil {
		return cause.code()
	}
	return err
}

// attend starts the job and stays with it, to its end or to an interruption.
func (r *run) attend(ctx context.Context, interrupt context.CancelCauseFunc, submission *task.Submission) error {
	c, began := r.session.Client, time.Now()
	id, cursor, err := r.begin(ctx, submission)
	if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Status == http.StatusUnprocessableEntity {
		return usagef("%w; %s", err, r.fitAdvice())
	} else if err != nil {
		return err
	}
	// Following goes on through an interruption, so that what has finished is still printed.
	following, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	go func() { _ = c.Attach(following, id) }() // the follower reports any failure of the server
	go watchPipe(interrupt)
	finishStdin := serveStdin(following, c, id, submission)

	f := newFollower(c, id, cursor, r.keepOrder)
	f.attached, f.retries = true, submission != nil && submission.Steps[0].Retries > 0 && !submission.Steps[0].Service
	if cursor > 0 && r.wholeOutput {
		f.repetition = &repetition{cursor, map[task.Ordinal]task.Instant{}}
	}
	followed := make(chan error, 1)
	go func() { followed <- f.follow(following, ctx.Done()) }()
	select {
	case err = <-followed:
		if errors.Is(err, syscall.EPIPE) {
			interrupt(interrupted{syscall.SIGPIPE})
		} else if err == nil {
			if f.job.State != task.Done || f.job.Skipped > 0 {
				f.stderr.endLine()
			}
			if err := cmp.Or(r.conclude(following, f.job), f.outcome(), finishStdin()); err != nil || !r.session.Embedded {
				return err
			}
			return judgeSubmitted(ctx, c, id, began)
		}
		followed <- nil
	case <-ctx.Done():
	}

	patience, giveUp := context.WithTimeout(following, cancelPatience)
	defer giveUp()
	job, failure := cancelAndWait(patience, c, id, "its run was interrupted")
	select {
	case <-followed: // only its last output is wanted; the job says how things stand
	case <-patience.Done():
	}
	f.progress.stop()
	cause, _ := errors.AsType[interrupted](context.Cause(ctx))
	switch {
	case failure == nil && job.State == task.Done && (err == nil || cause.signal == 0): // nothing is left to resume
		return err
	case failure == nil && cause.signal != syscall.SIGPIPE:
		f.stderr.endLine()
		notice("interrupted: %s", summary(job.Counts))
	case failure != nil && r.session.Remote != nil:
		notice("cannot cancel job %d now (%v); it goes on for an hour, or until `sortie cancel %[1]d --dir %[3]s`", id, failure, template.Quote(r.session.String()))
	case failure != nil && !r.session.Embedded:
		notice("cannot cancel job %d now (%v); the server cancels it soon after it is back", id, failure)
	}
	if cause.signal != syscall.SIGPIPE {
		r.offerResume(id)
	}
	return cmp.Or(err, context.Cause(ctx))
}

// begin submits the job or reopens it, and returns where its new results start.
func (r *run) begin(ctx context.Context, submission *task.Submission) (id task.JobID, cursor int, err error) {
	c := r.session.Client
	if r.where.Resume {
		var job *api.Job
		var revision correction.Revision
		if submission == nil {
			job, err = r.findInterrupted(ctx)
		} else {
			job, revision, err = r.findSame(ctx, c, submission)
		}
		if err == nil && submission == nil && r.failedToo {
			revision, err = new(retryInput).read(ctx, c, job)
		}
		if err == nil && job != nil && submission != nil {
			job, err = r.keepIfSame(ctx, job, submission)
		}
		if err != nil {
			return 0, 0, err
		}
		if job != nil {
			cursor, err = r.reopen(ctx, job, r.newLimits(submission), revision)
			return job.ID, cursor, err
		}
		notice("no earlier job has this command, input and directory, so it starts from the beginning")
		if r.failedToo {
			notice("a run on this machine alone keeps its state only if it is started with --resume")
		}
	}
	id, err = r.send(ctx, c, r.session.Remote, submission)
	return id, 0, err
}

// fitAdvice is the next step after a refusal of a task that fits no worker.
func (r *run) fitAdvice() string {
	switch {
	case r.options["needs"] != nil:
		return "ask for less, or check --needs against the labels that `sortie worker --label` gives"
	case r.where.Site != "" || os.Getenv("SORTIE_SITE") != "":
		return "ask for less, or change the pools of the site file"
	case r.session.Allocated():
		return "ask for less, or for a larger allocation"
	default:
		return "ask for less, or size the workers with --local-cpus, --local-gpus, --local-mem and --local-workers"
	}
}

func cancelAndWait(ctx context.Context, c *client.Client, id task.JobID, reason string) (job api.Job, err error) {
	_, err = c.Cancel(ctx, id, api.Cancel{Reason: reason})
	for err == nil && !job.State.Final() {
		job, err = c.Await(ctx, id)
	}
	return job, err
}

func (r *run) conclude(ctx context.Context, job api.Job) error {
	err := verdict(ctx, r.session.Client, job, true)
	if job.Counts.Failed > failuresInFull && !r.session.Kept && r.session.Embedded {
		notice("this run kept no state; start one with --resume, and --resume-failed can later run only its failed tasks")
	}
	if err != nil && r.session.Kept {
		r.session.Keep()
		if job.Counts.Failed > 0 || job.Advice == "" {
			notice("for more: sortie tasks %d --state failed --dir %s", job.ID, template.Quote(r.session.String()))
		} else {
			notice("next: %s", plain(job.Advice))
		}
		if job.Counts.Failed > job.Unplaced {
			r.offerRerun()
		}
		if job.Unplaced > 0 && r.session.Embedded {
			r.offerResume(job.ID)
		}
	}
	return err
}

// watchPipe interrupts when the reader of our output has gone, even if no task prints again.
func watchPipe(interrupt context.CancelCauseFunc) {
	if info, err := os.Stdout.Stat(); err != nil || info.Mode()&os.ModeNamedPipe == 0 {
		return
	}
	for stdout := []unix.PollFd{{Fd: int32(syscall.Stdout)}}; stdout[0].Revents == 0; {
		_, _ = unix.Poll(stdout, -1)
	}
	time.Sleep(lastLines)
	interrupt(interrupted{syscall.SIGPIPE})
}

package cli

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/client/cluster"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/correction"
	"github.com/sortie-hpc/sortie/internal/task/items"
	"github.com/sortie-hpc/sortie/internal/task/template"
	"github.com/sortie-hpc/sortie/internal/transport/codec"
)

// commandDigits is the length of a fingerprint's first part.
const commandDigits = 12

// fingerprint covers what the tasks do, and not what they are given to do it with. Its first part
// leaves out their lines and rows, so that a job can be found after those were corrected.
func fingerprint(submission *task.Submission) string {
	command, values := sha256.New(), sha256.New()
	command.Write(codec.Encode([]string{submission.Job.Cwd, submission.Job.Name}))
	for _, s := range submission.Steps {
		command.Write(codec.Encode([]any{s.Name, s.Columns, s.Argv, s.Shell, s.Env, s.Cwd, s.Stdout, s.Stderr}))
	}
	for _, b := range submission.Batches {
		command.Write(codec.Encode(b.Range))
		values.Write(codec.Encode(b.Values))
	}
	return fmt.Sprintf("%x%x", command.Sum(nil)[:commandDigits/2], values.Sum(nil)[:6])
}

func (r *run) reopen(ctx context.Context, job *api.Job, change task.Change, revision correction.Revision) (int, error) {
	request := api.Retry{Canceled: true, Failed: r.failedToo, Attach: true, Change: change}
	revision.AddTo(&request)
	retried, err := r.session.Client.Retry(ctx, job.ID, request)
	if err != nil {
		return 0, err
	}
	counts := job.Counts
	counts.Failed, counts.Waiting = counts.Failed-job.Unplaced, counts.Waiting+job.Unplaced // they never ran
	notice("resuming job %d: %s", job.ID, summary(counts))
	if counts.Done > 0 && !r.wholeOutput {
		notice("what the done tasks printed is not repeated; for all of it: sortie logs %d --dir %s", job.ID, template.Quote(r.session.String()))
	}
	if retried.Corrected > 0 {
		notice("%s", describeRetried(retried, job.ID))
	}
	new(retryInput).explain(revision, retried)
	if counts.Failed > 0 && !r.failedToo {
		notice("its %s will stay so; --resume-failed runs what failed again", task.Plural(counts.Failed, "failed task"))
	}
	return retried.Cursor, nil
}

// newLimits is what a resumed job's tasks are given, when the command says the same for all of them.
func (r *run) newLimits(submission *task.Submission) task.Change {
	if submission == nil || len(submission.Batches) != 1 || len(submission.Batches[0].Needs) != 1 {
		return task.Change{}
	}
	needs := submission.Batches[0].Needs[0]
	noGPUs := needs.GPUs == 0 && (r.options["gpus"] != nil || r.options["gpus-per-rank"] != nil)
	return task.Change{CPUs: needs.CPUs, Mem: needs.Mem, GPUs: needs.GPUs, NoGPUs: noGPUs, Time: needs.Time}
}

// findKeptRun points the options at the kept run that the submission corrects, unless one has its very items.
func (r *run) findKeptRun(ctx context.Context, submission *task.Submission) error {
	if cluster.KeptRuns(r.where.Dir, submission.Job.Fingerprint) != nil {
		return nil
	}
	for _, dir := range cluster.KeptRuns(r.where.Dir, submission.Job.Fingerprint[:commandDigits]) {
		if !dir.Exists() {
			continue
		}
		c, _, err := cluster.Inspect(ctx, dir, io.Discard) // one that is going on counts too, and is then refused
		if err != nil {
			return err
		}
		job, _, err := r.findSame(ctx, c, submission)
		if c.Close(); err != nil {
			return err
		} else if job != nil {
			r.where.Fingerprint = job.Fingerprint
			break
		}
	}
	return nil
}

// findSame returns the newest job of the same work, or else the newest of which the submission corrects some items.
func (r *run) findSame(
	ctx context.Context, c *client.Client, submission *task.Submission,
) (_ *api.Job, none correction.Revision, _ error) {
	status, err := c.Status(ctx)
	if err != nil {
		return nil, none, err
	}
	fingerprint, standing := submission.Job.Fingerprint, status.Server.PID != 0 && !status.Server.Embedded
	var same, alike []api.Job
	for _, job := range slices.Backward(status.Jobs) {
		switch {
		case job.Executor || !strings.HasPrefix(job.Fingerprint, fingerprint[:commandDigits]):
		case job.Fingerprint == fingerprint:
			same = append(same, job)
		case standing && !job.State.Final() && job.Counts.Failed == 0: // it is going well, with a list of its own
		case job.Counts.Done > 0:
			alike = append(alike, job)
		}
	}
	var conflict error
	for _, job := range append(same, alike...) {
		revised, err := correctable(ctx, c, &job).Revise(submission)
		if err != nil || revised.Conflict == nil {
			return &job, revised, err
		}
		// Running everything again is too dear a guess at what was meant.
		if conflict == nil && revised.Related && r.failedToo && job.Counts.Failed > 0 {
			conflict = usagef("%w. To run every task anew, leave out --resume-failed", revised.Conflict)
		}
	}
	return nil, none, conflict
}

// findInterrupted returns the job that --name gives, or else the newest that was canceled.
func (r *run) findInterrupted(ctx context.Context) (*api.Job, error) {
	status, err := r.session.Client.Status(ctx)
	if err != nil {
		return nil, err
	}
	name := r.options["name"]
	for _, job := range slices.Backward(status.Jobs) {
		switch {
		case job.Executor:
		case name != nil && job.Name != name[0] && fmt.Sprint(job.ID) != name[0]:
		case name == nil && (job.State == task.Done || (job.State == task.Failed && job.Counts.Canceled+job.Unplaced == 0 && len(status.Jobs) > 1)):
		default:
			return &job, nil
		}
	}
	return nil, usagef("there is no interrupted job to resume; name its directory with --dir, or give the command")
}

func (r *run) offerResume(id task.JobID) {
	if !r.session.Kept {
		return
	}
	r.session.Keep()
	command := "sortie run --resume --dir " + template.Quote(r.session.String())
	if id > 1 {
		command += fmt.Sprint(" --name ", id)
	}
	if r.where.Given() {
		command += " " + r.where.String()
	}
	notice("to go on with it: %s", command)
}

// offerRerun says how to run only the failed tasks again.
func (r *run) offerRerun() {
	what, how := "mend the cause", "repeat this command with --resume-failed"
	for _, source := range []task.Source{task.Rows, task.Lines, task.Commands} {
		if path := r.options[source.Flag()]; path != nil && path[0] != items.Stdin {
			what += " or correct " + path[0]
		}
	}
	if r.failedToo {
		how = "repeat this command"
	}
	notice("next: %s, and %s, which runs only what is not done", what, how)
}

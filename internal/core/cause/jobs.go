package cause

import (
	"time"

	"github.com/sortie-hpc/sortie/internal/task"
)

// How a job as a whole stands. Executor says that the job belongs to a Python executor that holds its results.
type (
	// JobCanceled is a job that was canceled as a whole. Its tasks are still being stopped unless it is Over.
	JobCanceled struct {
		Job            task.JobID
		Reason         string
		Over, Executor bool
	}
	// SomeCanceled is a job that ended with no failure, after some of its tasks were canceled on request.
	SomeCanceled struct {
		Job      task.JobID
		Canceled int
		Executor bool
	}
	// JobDone is a job whose tasks all succeeded. Output is that of its first task that wrote to a file.
	JobDone struct {
		Job    task.JobID
		Tasks  int
		Took   time.Duration
		Output *Output
	}
	// JobFailed is a job that ended with failed tasks. Skipped counts the tasks that depended on them.
	JobFailed struct {
		Job                    task.JobID
		Tasks, Failed, Skipped int
	}
	// JobIncomplete is a job that ended with no failure, but with tasks that did not run to their end.
	JobIncomplete struct {
		Job            task.JobID
		Tasks, Missing int
	}
	// JobBusy is a job with running tasks. Example explains the running Task, or else the next waiting task.
	JobBusy struct {
		Running, Waiting int
		Task             string
		Example          Cause
	}
)

// Why the server starts none of a job's tasks.
type (
	// NoServer says that no server runs. Resumable says that the job belonged to a `sortie run`.
	NoServer struct {
		Running   int
		Resumable bool
	}
	// AwaitingWorkers says that the server has restarted, and that workers have yet to report.
	AwaitingWorkers struct{ Workers int }
)

// Notices about a job.
type (
	// Doubtful is a task that is done, while an earlier attempt of it was never seen to end.
	Doubtful struct{ Task string }
	// MoreDoubtful stands for the doubtful tasks that are too many to name.
	MoreDoubtful struct{ Job task.JobID }
	// Remakes counts the calls that run again, as their values were lost.
	Remakes struct{ Calls int }
	// MoreStayed stands for the tasks whose files have stayed on their nodes, and that are too many to name.
	MoreStayed struct{}
	// Restarted is a task that starts again after its checkpoint signal.
	Restarted struct {
		Task     Task
		Attempts int
		Reason   string
	}
)

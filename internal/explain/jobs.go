package explain

import (
	"fmt"

	"github.com/sortie-hpc/sortie/internal/core/cause"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// CallAgain is the advice for the failed calls of a Python executor, which `sortie retry` refuses to run.
const CallAgain = "their futures have the results, so fix the cause and submit the calls again"

// manyAttempts is when a task that checkpoints again and again is worth a look. It is not a limit, because only the
// user can tell a long run from a run that starts over in each block.
const manyAttempts = 10

func tasks(count int) string { return task.Plural(count, "task") }

// describeJob words the causes that concern a whole job, or the server that should run it.
func describeJob(c cause.Cause) (reason, advice string) {
	switch c := c.(type) {
	case cause.JobCanceled:
		if !c.Over {
			return c.Reason, "its tasks are being stopped; " + command("wait %d", c.Job) + " waits for them to end"
		}
		return c.Reason, either(c.Executor, CallAgain, command("retry %d --canceled", c.Job)+" runs what is left of it")
	case cause.SomeCanceled:
		return fmt.Sprintf("it ended with %s canceled on request, and none failed", tasks(c.Canceled)),
			either(c.Executor, "if the program did not mean to cancel those calls, submit them again",
				command("retry %d --canceled", c.Job)+" runs the canceled tasks")
	case cause.JobDone:
		return fmt.Sprintf("it finished its %s in %s", tasks(c.Tasks), task.FormatDuration(c.Took)), jobOutput(c)
	case cause.JobFailed:
		skipped := when(c.Skipped > 0, ", which canceled "+task.Plural(c.Skipped, "dependent task"))
		return fmt.Sprintf("%s failed, out of %s%s", tasks(c.Failed), tasks(c.Tasks), skipped),
			command("retry %d", c.Job) + " runs the failed tasks again"
	case cause.JobIncomplete:
		return fmt.Sprintf("%d of its %s did not finish, because some were canceled", c.Missing, tasks(c.Tasks)),
			command("retry %d --canceled", c.Job) + " runs the canceled tasks"
	case cause.JobBusy:
		reason, advice = Describe(c.Example)
		example := either(c.Task != "", "; as for task "+c.Task, " and "+tasks(c.Waiting)+" waiting; as for the next")
		return fmt.Sprintf("it has %s running%s, %s", tasks(c.Running), example, reason), advice

	case cause.NoServer:
		stopped := fmt.Sprintf("its server stopped with %s under way, and no server runs it now", tasks(c.Running))
		return either(c.Running > 0, stopped, "no server runs it"),
			either(c.Resumable, "repeat its `sortie run` with --resume", "start a server with `sortie up`")
	case cause.AwaitingWorkers:
		return fmt.Sprintf("the server has restarted, and waits up to %s for %s to report",
				protocol.SilenceTimeout, task.Plural(c.Workers, "worker")),
			"the job then goes on by itself; `sortie workers` shows which workers are absent"

	case cause.Doubtful:
		return fmt.Sprintf("task %s is done, but an earlier attempt of it was not seen to end, "+
				"and may have written to its results too", c.Task),
			"to be sure of the results, delete them and run it again"
	case cause.MoreDoubtful:
		return "the same holds for more tasks, as " + command("tasks %d", c.Job) + " shows", ""
	case cause.Remakes:
		return "it has to repeat " + task.Plural(c.Calls, "call") + " to replace lost values", ""
	case cause.MoreStayed:
		return "more tasks have left files on their nodes in the same way", ""
	case cause.Restarted:
		return fmt.Sprintf("task %s starts again, after attempt %d: %s", c.Task.Name, c.Attempts, c.Reason),
			when(c.Attempts >= manyAttempts,
				"sortie cannot tell whether it makes progress, so see "+command("logs %s", argumentsFor(c.Task)))
	}
	return "", ""
}

func jobOutput(c cause.JobDone) string {
	logs := command("logs %d", c.Job)
	if c.Output == nil {
		return logs + " prints the output"
	}
	return fmt.Sprintf("read its files: task %s wrote %s; %s prints only what went to no file",
		c.Output.Task.Name, c.Output.Files.Routes(), logs)
}

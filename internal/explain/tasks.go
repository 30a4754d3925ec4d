package explain

import (
	"cmp"
	"fmt"

	"github.com/sortie-hpc/sortie/internal/core/cause"
	"github.com/sortie-hpc/sortie/internal/task"
)

// describeTask words the causes of a task that is on a worker or has ended.
func describeTask(c cause.Cause) (reason, advice string) {
	switch c := c.(type) {
	case cause.Running:
		reason = fmt.Sprintf("it has run for %s on %s", task.FormatDuration(c.For), location(c.Where))
		reason += when(c.Limit > 0, ", and its time limit is "+task.FormatDuration(c.Limit))
		reason += when(c.Awaits != nil, fmt.Sprintf("; it waits for %s, and lends its cores meanwhile", c.Awaits))
		reason += when(c.AwaitsReader, "; it waits for its stream to be read, and lends its cores meanwhile")
		reason += when(c.AwaitsTask && !c.AwaitsReader, "; it waits for a stream or an actor")
		stacks := command("stacks %s", argumentsFor(c.Output.Task))
		return reason, fmt.Sprintf("%s, and %s shows what it is doing", output(c.Output, " --follow"), stacks)
	case cause.Unresponsive:
		return fmt.Sprintf("it was sent to %s, which does not answer", c.Worker),
			fmt.Sprintf("check that node; in %s the attempt counts as lost, "+
				"and --lost-retries decides whether the task runs again", task.FormatDuration(c.Left))
	case cause.Stopping:
		return "it is being stopped on " + location(c.Where), output(c.Output, " --follow")
	case cause.AwaitsHolder:
		return fmt.Sprintf("it waits for room on %s, which has %s of its input", c.Worker, task.FormatBytes(c.Bytes)),
			"wait; it starts elsewhere once it has waited as long as moving the input would take"
	case cause.SentAhead:
		return fmt.Sprintf("it has been sent to %s, and starts there after task %s", location(c.Where), c.Behind),
			"wait; if that task is slow, this task is taken back and started elsewhere"

	case cause.ActorRunning:
		return either(c.Ready, "the actor takes calls on ", "the actor is making its object on ") + location(c.Where),
			output(c.Output, " --follow")
	case cause.NeedsActor:
		return either(c.Ended, "it takes the actor "+c.Actor.Name+", which has ended",
				"it waits for the actor "+c.Actor.Name+" to be ready"),
			command("why %s", argumentsFor(c.Actor)) + " says more about the actor"
	case cause.ServiceReady:
		return "the service is ready at " + c.Address, command("cancel %s", argumentsFor(c.Task)) + " stops it"
	case cause.ServiceNotReady:
		if c.Name == "" {
			return "the service is not ready: " + reasonFor(c.Why), output(c.Output, " --follow")
		}
		return fmt.Sprintf("service %s is not ready: %s", c.Name, reasonFor(c.Why)),
			output(c.Output, "") + "; a service must listen on $SORTIE_PORT"
	case cause.NotListening:
		backOff := fmt.Sprintf("it has failed %s in a row, and starts again after %s",
			task.Plural(c.Failures, "time"), c.BackOff)
		return cmp.Or(
			when(c.Stopping, "it is being stopped"),
			when(c.Actor, "the actor is making its object"),
			when(c.Closed, "it has closed the port in $SORTIE_PORT"),
			when(c.BackOff > 0, backOff),
			"it has not yet opened the port in $SORTIE_PORT",
		), ""

	case cause.TaskDone:
		return cmp.Or(reasonFor(c.Detail), "it succeeded"), output(c.Output, "")
	case cause.TaskCanceled:
		return c.Reason, command("retry %d --canceled", c.Job) + " runs it"
	}
	return "", ""
}

func location(where cause.Location) string {
	return where.Host + when(where.Nodes > 0, " and "+task.Plural(where.Nodes, "other node"))
}

// output says how to read a task's output. The flags are those for `sortie logs`.
func output(o cause.Output, flags string) string {
	logs := command("logs %s%s", argumentsFor(o.Task), flags)
	if o.Files == (task.OutputFiles{}) {
		return logs + " prints its output"
	}
	return "for its output, read " + o.Files.Sources(logs)
}

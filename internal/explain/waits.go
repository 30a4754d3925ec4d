package explain

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/sortie-hpc/sortie/internal/core/cause"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// describeWait words the causes of a task that has not started.
func describeWait(c cause.Cause) (reason, advice string) {
	switch c := c.(type) {
	case cause.Dependency:
		return dependency(c)
	case cause.List:
		return list(c)
	case cause.BegunAfterEnd:
		return fmt.Sprintf("%s has already started after the earlier end of this job, and is not repeated", c.Job),
			"if it needs the new results, submit it again"
	case cause.AwaitsEnd:
		return fmt.Sprintf("it waits for %s to end", c.Job), either(c.Services,
			"that is a service, which stays up until its time limit or "+command("cancel %d", c.Job.ID),
			command("why %d", c.Job.ID)+" shows how far that has come")
	case cause.AboutToStart:
		return "it is about to start", command("status %d --watch", c.Job) + " follows it"
	case cause.UnreadOutput:
		return "its client has yet to read " + task.FormatBytes(c.Bytes) + " of output",
			"more tasks start as the output is read; with --stdout the output goes to files, and no task waits for it"
	case cause.JobLimit:
		return fmt.Sprintf("--max-running allows only %s at once", tasks(c.Limit)),
			command("update %d --max-running N", c.Job) + " changes the limit, and 0 removes it"
	case cause.StepLimit:
		return fmt.Sprintf("the max_running of %s allows only %s at once", c.Step, tasks(c.Limit)),
			"the next task starts when one of them ends; a step's limit cannot be changed after the job is submitted"
	case cause.Unfit:
		return unfit(c)
	case cause.GaveUp:
		verdict := either(c.Stalled, "no block could start within the pool's stall_timeout: ", "it can never run: ")
		again := either(c.Python, "run the program again", "go on with `sortie run --resume`")
		return verdict + cmp.Or(reasonFor(c.Unfit.Supply), c.Unfit.PoolObstacle, c.Unfit.Obstacle),
			when(c.Embedded && c.Unfit.Supply != nil, "fix the site file, and "+again)
	case cause.NoOpenWorker:
		return clauses("no worker that could run it takes tasks now", closedWorker(c.Closed)),
			"`sortie workers` lists the workers; an excluded worker is tried again automatically, " +
				"and an absent worker is given up within " + protocol.SilenceTimeout.String()
	case cause.Reserved:
		reason = either(c.Wider,
			fmt.Sprintf("the free cores are reserved for a larger task of %s, which needs %d cores",
				c.WiderJob, c.Cores),
			"the free resources are reserved for a task that goes first")
		return clauses(reason, avoids(c.Avoids)),
			"it starts after that task, or sooner with a higher priority: " + command("update %d --priority N", c.Job)
	case cause.NoRoom:
		return noRoom(c)
	case cause.ResourceBusy:
		return resourceBusy(c)
	case cause.BesideServices:
		reason, advice = Describe(c.Supply)
		if c.Actors {
			return clauses("its tasks wait for room beside its actors, "+
					"which hold their cores and GPUs until they are stopped, and count as running", reason),
				cmp.Or(advice, "stop an actor with sortie.stop, or give the executor more cores or more max_workers")
		}
		return clauses("its tasks wait for room beside its services, "+
				"which hold their cores and count as running", reason),
			cmp.Or(advice, "give the cluster more cores, or give the job a --max-running above its number of services")
	case cause.Standstill:
		return standstill(c)
	case cause.Deadlock:
		return deadlock(c)
	case cause.Deadlocked:
		reason, advice = deadlock(c.Deadlock)
		return reason, clauses(advice, wayOutOfDeadlock(c))
	}
	return "", ""
}

func list(c cause.List) (reason, advice string) {
	switch {
	case c.Fault != "":
		return fmt.Sprintf("step %s cannot take its tasks from %s: %s", c.Step, c.File, c.Fault),
			fmt.Sprintf("correct the file, and %s reads it again; or correct step %s, and run the workflow again",
				command("retry %d", c.Job), c.Maker)
	case c.Canceled:
		return fmt.Sprintf("step %s was canceled before its tasks were read from %s", c.Step, c.File),
			command("retry %d --canceled", c.Job) + " runs what is left of the job"
	case c.Dependency != nil:
		reason, advice = Describe(c.Dependency)
		return fmt.Sprintf("step %s has yet to read its tasks from %s, as %s", c.Step, c.File, reason), advice
	}
	return fmt.Sprintf("the server is reading the tasks of step %s from %s", c.Step, c.File),
		"if this lasts, see whether the file system that holds it answers"
}

func dependency(c cause.Dependency) (reason, advice string) {
	name, arguments := c.Job.String(), fmt.Sprint(c.Job.ID)
	if c.Task != "" {
		arguments = argumentsFor(cause.Task{Job: c.Job, Name: c.Task})
	}
	switch serviceOf := when(c.Service, "the service of "); {
	case c.Unknown:
		name = "another task"
	case c.Step != "":
		name = serviceOf + "step " + c.Step
	case c.Task != "":
		name = either(c.Service, "service ", "task ") + c.Task
	default:
		name = serviceOf + name
	}
	switch why := command("why %s", arguments); {
	case c.Failed:
		return fmt.Sprintf("it depends on %s, which did not succeed", name),
			fmt.Sprintf("%s gives the reason; %s runs that again, and then what was canceled because of it",
				why, command("retry %d", c.Job.ID))
	case c.Total > 1 && !c.Service:
		return fmt.Sprintf("it waits for %s, which has finished %d of its %s", name, c.Done, tasks(c.Total)),
			command("tasks %d --state running,waiting", c.Job.ID) + " lists the unfinished tasks"
	default:
		return "it waits for " + name + when(c.Service, " to be ready"), why + " shows how far that has come"
	}
}

func unfit(c cause.Unfit) (reason, advice string) {
	if c.Resources != "" {
		return c.Resources, command("update %d --uses NAME=N", c.Job) + " changes what the job's tasks use"
	}
	switch {
	case !c.HasSite && !c.HasWorkers:
		return c.Obstacle,
			"add a machine with `sortie worker`, or start the cluster with --site FILE to get nodes from a scheduler"
	case !c.HasSite:
		return c.Obstacle, askForLess(c) + ", or add a worker that suits it with `sortie worker`"
	case c.Supply == nil:
		return "no pool can supply a worker for it: " + c.PoolObstacle,
			askForLess(c) + ", or change the site file and run `sortie reload`"
	}
	reason, advice = Describe(c.Supply)
	return when(c.HasWorkers, c.Obstacle+", and ") + reason, advice
}

// askForLess offers the flags of `sortie update` for the resources that a task has asked for.
func askForLess(c cause.Unfit) string {
	flags := when(c.Needs.CPUs > 1, " --cpus N") + when(c.Needs.GPUs > 0, " --gpus N") +
		when(c.Needs.Mem > 0, " --mem SIZE") + when(c.Needs.Time > 0, " --time TIME") +
		when(c.Needs.Uses != "", " --uses NAME=N")
	if flags == "" || c.Needs.Ranks > 0 || c.Needs.Labels != "" {
		return "run " + command("cancel %d", c.Job) + " and submit the job with other needs"
	}
	return "ask for less with " + command("update %d%s", c.Job, flags)
}

// shortages completes "it needs 1 GPU, but ...".
var shortages = map[placement.Shortage]string{
	placement.FewCores:     "too few cores are free",
	placement.LittleMemory: "too little memory is free",
	placement.FewGPUs:      "too few GPUs are free",
	placement.TaskLimit:    "the nodes with room for it run as many tasks as their pool allows",
	placement.FewResources: "too little of a counted resource is free",
	placement.Ulimit:       "a ulimit allows no more tasks at once",
}

// needs lists a task's needs for a sentence, with "and" before the last one.
func needs(n task.Needs) string {
	text := n.String()
	if comma := strings.LastIndex(text, ", "); comma >= 0 {
		text = text[:comma] + " and" + text[comma+1:]
	}
	return text + when(n.Exclusive, " with no other task beside it")
}

func noRoom(c cause.NoRoom) (reason, advice string) {
	detail := cause.Wording(Describe).Line(c.Detail)
	switch c.Shortage {
	case placement.OnlyAvoided:
		reason = "it has failed on the only worker with room"
	case placement.Ulimit:
		reason = "cores are free, but " + cmp.Or(detail, shortages[c.Shortage])
	default:
		held := holders(c.Holders, func(h cause.Holding) string {
			return either(h.Job.ID == c.Job, "this job", h.Job.String()) + " holds " + amount(h, c.Shortage)
		})
		reason = clauses(fmt.Sprintf("it needs %s, but %s%s", needs(c.Needs), shortages[c.Shortage], held), detail)
	}
	behind := when(c.Ahead > 0, "it is behind "+task.Plural(c.Ahead, "waiting task")) +
		when(c.First != nil, fmt.Sprintf(", starting with those of %s", c.First))
	overtake := when(c.First != nil && c.Priority <= task.MaxPriority,
		command("update %d --priority %d", c.Job, c.Priority)+" puts it first")
	addWorker := when(!c.HasSite, "to add room, run `sortie worker` on another machine")
	holdUp, supplyAdvice := Describe(c.Supply)
	return clauses(reason, behind, reservation(c.Reservation), avoids(c.Avoids), closedWorker(c.Closed), holdUp),
		clauses("it starts as running tasks end", overtake, addWorker, supplyAdvice)
}

// amount says how much some tasks hold of what is short.
func amount(h cause.Holding, short placement.Shortage) string {
	switch short {
	case placement.LittleMemory:
		return task.FormatBytes(h.Mem) + " of memory"
	case placement.FewGPUs:
		return h.GPUs.String() + either(h.GPUs > task.WholeGPU, " GPUs", " GPU")
	default:
		return task.Plural(h.Cores, "core")
	}
}

// namedHolders is how many of the jobs that hold what is short are named.
const namedHolders = 2

// holders lists the jobs that hold what is short, after a colon. It is empty if no job holds any.
func holders(all []cause.Holding, describe func(cause.Holding) string) string {
	var parts []string
	for _, h := range all[:min(len(all), namedHolders)] {
		parts = append(parts, describe(h))
	}
	if others := len(all) - namedHolders; others > 0 {
		rest := task.Plural(others, "other job") + either(others == 1, " holds", " hold") + " the rest"
		return ": " + strings.Join(parts, ", ") + ", and " + rest
	}
	return when(parts != nil, ": "+strings.Join(parts, " and "))
}

func reservation(r *cause.Reservation) string {
	if r == nil {
		return ""
	}
	where := either(r.Workers == 1, r.First.String(), task.Plural(r.Workers, "worker"))
	longest := fmt.Sprintf("task %s of %s", r.Longest.Name, r.Longest.Job)
	inTheWay := either(r.Running == 1, longest, tasks(r.Running)+", of which "+longest+" has run the longest")
	return "cores on " + where + " are reserved for it as they become free" +
		when(r.Running > 0, ", so it waits for "+inTheWay)
}

func avoids(a *cause.Avoidance) string {
	if a == nil {
		return ""
	}
	return fmt.Sprintf("it failed on %s, so its retry avoids that worker for up to %s", a.Worker, a.For)
}

func deadlock(c cause.Deadlock) (reason, advice string) {
	if waiter := c.Waiter; waiter != nil {
		return fmt.Sprintf("deadlock: task %s of %s waits for %s, which cannot end before that task does",
				waiter.Name, waiter.Job, either(c.Job == waiter.Job, "its own job", c.Job.String())),
			"let a task wait only for jobs that do not depend on it, " +
				"and submit what must follow the task's own job with `sortie submit --after`"
	}
	if c.Resource != "" {
		return resourceDeadlock(c)
	}
	held := holders(c.Holders, func(h cause.Holding) string {
		kept := c.Shortage == placement.LittleMemory || c.Shortage == placement.FewGPUs
		return fmt.Sprintf("%s has %s waiting", h.Job, tasks(h.Tasks)) + when(kept, " with "+amount(h, c.Shortage))
	})
	cure := cmp.Or(
		when(c.Shortage == placement.Ulimit, "start sortie where `ulimit -u` and `ulimit -n` are higher"),
		when(c.Shortage == placement.TaskLimit, "raise that limit in the site file"),
		"give --mem and --gpus only to the tasks that use them",
	)
	return fmt.Sprintf("deadlock: a task waits for %s, which needs %s, but %s, "+
			"because waiting tasks lend only their cores%s",
			c.Job, needs(c.Needs), cmp.Or(shortages[c.Shortage], "there is no room"), held),
		cure + ", or let fewer outer tasks run at once with --max-running"
}

func standstill(c cause.Standstill) (reason, advice string) {
	var holders, cures []string
	if c.Actors > 0 {
		holders, cures = append(holders, fmt.Sprintf("actors (%d)", c.Actors)), append(cures, "stop an actor")
	}
	if c.Waiting > 0 {
		holders = append(holders, fmt.Sprintf("calls that wait for an actor, a stream or a reader (%d)", c.Waiting))
		cures = append(cures, "read the running streams to their ends or close them")
	}
	lack, more := cmp.Or(shortages[c.Shortage], "there is no room"), "give the cluster more room"
	if c.Shortage == placement.NoShortage {
		lack, more = "its limit on running tasks has been reached", "raise max_running or max_workers"
	}
	return fmt.Sprintf("a call needs %s, but %s, and the job runs nothing but %s",
			needs(c.Needs), lack, strings.Join(holders, " and ")),
		strings.Join(cures, ", ") + ", or " + more
}

func wayOutOfDeadlock(c cause.Deadlocked) string {
	job, circle := c.Deadlock.Job.ID, c.Deadlock.Waiter != nil
	if c.WillBreak {
		return either(circle, fmt.Sprintf("if it lasts, job %d will be canceled", job),
			fmt.Sprintf("if it lasts, the waiting tasks of job %d will fail", job))
	}
	return "for now, " + when(!circle, "add a worker or ") + "run " + command("cancel %d", job)
}

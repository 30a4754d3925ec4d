package bridge

import (
	"crypto/rand"
	"slices"

	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/request"
)

// A submission takes everything that arrived while the previous submission was in flight, up to about this much.
// More would hold up the server's loop, and take its memory.
const (
	submissionTasks = 8192
	submissionBytes = 4 << 20
)

// composer gathers the steps and tasks of the job's next submission. It does no I/O.
type composer struct {
	origin  request.Context
	setup   task.Value // prepares a runner for any of the job's calls
	options map[int]optionSet
	limits  map[int]int // the position of the first step of each shared limit
	steps   []stepInfo
	ordinal task.Ordinal // of the next task

	next         task.Submission
	tasks, bytes int // in next
}

// optionSet is what an options message gives to the steps that name it.
type optionSet struct {
	flags  request.Options
	limit  int
	cwd    string
	env    []string
	stream bool
	actor  bool
	// afterAny has the jobs that the option after_any names, which is not among the flags.
	afterAny []task.JobID
}

type stepInfo struct {
	shell    bool
	needs    []task.Needs
	function string // the blob of the step's function, if it has one
}

func newComposer(job *task.Job) *composer {
	return &composer{
		origin:  request.Context{Cwd: job.Cwd, Env: job.Env, Spell: request.Underscored},
		options: map[int]optionSet{},
		limits:  map[int]int{},
		next:    task.Submission{Client: rand.Text(), Job: job},
	}
}

// newOptionSet leaves out the script's directory and variables for a cluster behind ssh, whose job uses neither.
func newOptionSet(m *message, remote bool) optionSet {
	set := optionSet{flags: m.Flags, limit: m.Limit, stream: m.Stream, actor: m.Actor}
	if remote {
		return set
	}
	set.cwd = string(m.Cwd)
	for _, change := range m.Env {
		set.env = append(set.env, string(change))
	}
	return set
}

// addOptions numbers a set of options and checks them. Ranks says that each rank of an MPI task makes the call.
func (c *composer) addOptions(number int, set optionSet) (ranks bool, err error) {
	c.options[number] = set
	step, batch, err := request.BuildFor(task.Calls, set.flags, c.origin)
	hasRanks := func(needs task.Needs) bool { return needs.Ranks > 0 }
	return step.Launcher != task.Script && slices.ContainsFunc(batch.Needs, hasRanks), err
}

// addStep adds a step of Calls or of Commands, with a numbered set of options.
func (c *composer) addStep(source task.Source, options int, function task.Value) error {
	set := c.options[options]
	step, batch, err := request.BuildFor(source, set.flags, c.origin)
	if err != nil {
		return err
	}
	step.JobCwd, step.JobEnv = set.cwd, set.env
	step.Stream = set.stream
	step.AfterAnyJobs = set.afterAny
	step.Actor = set.actor
	if first, shared := c.limits[set.limit]; shared {
		step.SharesLimit = 1 + first
	} else if set.limit > 0 {
		c.limits[set.limit] = len(c.steps)
	}
	if source == task.Calls {
		step.Setup, step.Function = c.setup, function
	}
	c.steps = append(c.steps, stepInfo{source == task.Commands, batch.Needs, function.Blob})
	c.next.Steps = append(c.next.Steps, step)
	c.bytes += len(step.Setup.Data) + len(function.Data)
	return nil
}

// addTask adds a task to a step. Data is a command's text, or else the pickled arguments that call was made from.
// Full says that the submission should now be sent.
func (c *composer) addTask(step int, data []byte, call task.Call) (full bool) {
	if n := len(c.next.Batches); n == 0 || c.next.Batches[n-1].Step != step {
		c.next.Batches = append(c.next.Batches, task.Batch{Step: step, Needs: slices.Clone(c.steps[step].needs)})
	}
	batch := &c.next.Batches[len(c.next.Batches)-1]
	if c.steps[step].shell {
		batch.Values = append(batch.Values, string(data))
	} else {
		batch.Calls = append(batch.Calls, call)
	}
	c.ordinal++
	c.tasks++
	c.bytes += len(data)
	return c.tasks >= submissionTasks || c.bytes >= submissionBytes
}

// take returns the submission, and starts the next one. Open says that more tasks may follow.
func (c *composer) take(open bool) task.Submission {
	taken := c.next
	taken.Open = open
	c.next = task.Submission{Client: taken.Client, Seq: taken.Seq + 1}
	c.tasks, c.bytes = 0, 0
	return taken
}

package bridge

import (
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/request"
)

// optionSet is what an options message gives to the steps that name it.
type optionSet struct {
	flags request.Options
	limit int
	cwd   string
	env   []string
}

// newOptionSet leaves out the script's directory and variables for a cluster behind ssh, whose job has neither.
func newOptionSet(m *message, remote bool) optionSet {
	set := optionSet{flags: m.Flags, limit: m.Limit}
	if remote {
		return set
	}
	set.cwd = string(m.Cwd)
	for _, change := range m.Env {
		set.env = append(set.env, string(change))
	}
	return set
}

// buildStep makes the job's next step from an option set.
func (c *composer) buildStep(source task.Source, options int) (task.Step, task.Batch, error) {
	set := c.options[options]
	step, batch, err := request.BuildFor(source, set.flags, c.origin)
	if err != nil {
		return step, batch, err
	}
	step.JobCwd, step.JobEnv = set.cwd, set.env
	if first, shared := c.limits[set.limit]; shared {
		step.SharesLimit = 1 + first
	} else if set.limit > 0 {
		c.limits[set.limit] = len(c.steps)
	}
	return step, batch, nil
}

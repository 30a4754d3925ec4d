package api

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/sortie-hpc/sortie/internal/task"
)

// Work is what decides a job's results, apart from its commands and items. A resumed run must have the same Work.
type Work struct {
	// Flags holds, for each step, the flags that [DecidingFlags] lists.
	Flags []map[string]string `json:"flags"`
	// Variables is a digest of the submitter's environment. It does not reveal the values.
	Variables []string    `json:"variables"`
	Stdin     *task.Stdin `json:"stdin,omitempty"`
	// Sources is [task.Job.Sources].
	Sources map[string]string `json:"sources,omitempty"`
}

// DecidingFlags gives the values of the flags that may change a step's results, by name. It leaves out a flag whose
// value differs between the tasks, because that value comes from the tasks' rows.
func DecidingFlags(step *task.Step, needs []task.Needs) map[string]string {
	flags := map[string]string{
		"--container": step.Container, "--mpi": string(step.Launcher),
		"--clean-env": strconv.FormatBool(step.CleanEnv), "--force": strconv.FormatBool(step.Force),
		"--service": strconv.FormatBool(step.Service), "--creates": fmt.Sprintf("%q", step.Creates),
		"--reads": fmt.Sprintf("%q", step.Reads), "--scratch": strconv.FormatBool(step.Scratch),
		"after": fmt.Sprint(step.After), "after_each": fmt.Sprint(step.AfterEach),
	}
	for name, value := range map[string]func(task.Needs) any{
		"--ranks":          func(n task.Needs) any { return n.Ranks },
		"--nodes":          func(n task.Needs) any { return n.Nodes },
		"--ranks-per-node": func(n task.Needs) any { return n.RanksPerNode },
		"--pool":           func(n task.Needs) any { return n.Pool },
		"--needs":          func(n task.Needs) any { return n.Labels },
	} {
		differs := func(n task.Needs) bool { return value(n) != value(needs[0]) }
		if step.Late != nil { // its needs may be unknown until its list is read
			flags[name] = fmt.Sprint(step.Late.Options[name[len("--"):]])
		} else if len(needs) > 0 && !slices.ContainsFunc(needs, differs) {
			flags[name] = fmt.Sprint(value(needs[0]))
		}
	}
	if step.Late != nil {
		flags["list"] = step.Late.File
	}
	return flags
}

package api

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/sortie-hpc/sortie/internal/task"
)

// Work is what decides a job's results beside its commands and items. A resumed run must have the same.
type Work struct {
	// Flags holds, for each step, the values of such flags by their names.
	Flags []map[string]string `json:"flags"`
	// Variables is a digest of the submitter's environment, which holds no values.
	Variables []string    `json:"variables"`
	Stdin     *task.Stdin `json:"stdin,omitempty"`
}

// DecidingFlags gives one entry of [Work.Flags]. It leaves out what differs between the tasks, as that
// comes from their rows.
func DecidingFlags(step *task.Step, needs []task.Needs) map[string]string {
	flags := map[string]string{
		"--container": step.Container, "--clean-env": strconv.FormatBool(step.CleanEnv), "--mpi": string(step.Launcher),
		"--service": strconv.FormatBool(step.Service), "--creates": fmt.Sprintf("%q", step.Creates),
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
		if len(needs) > 0 && !slices.ContainsFunc(needs, differs) {
			flags[name] = fmt.Sprint(value(needs[0]))
		}
	}
	return flags
}

package cluster

import (
	"cmp"
	"os"
	"strconv"

	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/task"
)

// ownTask returns the task that this process belongs to. The job is 0 unless that task is of the directory's cluster.
func ownTask(dir clusterdir.Dir) task.ID {
	own := os.Getenv(task.OwnDirVariable)
	if own == "" || !sameFolder(own, string(dir)) {
		return task.ID{}
	}
	job, jobErr := strconv.ParseUint(os.Getenv("SORTIE_JOB"), 10, 32)
	digits := cmp.Or(os.Getenv(task.OrdinalVariable), os.Getenv("SORTIE_INDEX"))
	ordinal, ordinalErr := strconv.ParseUint(digits, 10, 32)
	if jobErr != nil || ordinalErr != nil {
		return task.ID{}
	}
	return task.ID{Job: task.JobID(job), Ordinal: task.Ordinal(ordinal)}
}

func sameFolder(one, other string) bool {
	if one == other {
		return true
	}
	first, firstErr := os.Stat(one)
	second, secondErr := os.Stat(other)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}

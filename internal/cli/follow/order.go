package follow

import (
	"maps"
	"slices"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/task"
)

// maxHeld bounds the output that --keep-order holds in memory. Output beyond that is fetched again when its turn comes.
const maxHeld = 64 << 20

// reorderer holds each result until those of all earlier tasks have been printed. A nil reorderer holds nothing.
type reorderer struct {
	next  task.Ordinal                 // the task whose turn it is
	held  map[task.Ordinal]*api.Result // nil for a task that has nothing to print
	bytes int                          // of output in held
	// settled is the cursor before which nothing may be released, because a skipped task may still be listed again.
	settled int
}

// hold takes a result, unless the task's turn has passed, and reports whether it did.
func (r *reorderer) hold(result *api.Result) bool {
	if r == nil || result.Ordinal < r.next {
		return false
	}
	size := len(result.Stdout) + len(result.Stderr)
	switch {
	case silent(result):
		r.held[result.Ordinal] = nil
	case r.bytes+size > maxHeld:
		r.held[result.Ordinal] = &api.Result{Ordinal: result.Ordinal, Long: true}
	default:
		r.held[result.Ordinal] = new(*result)
		r.bytes += size
	}
	return true
}

// skip notes a task that ended in an earlier run of a resumed job. The task may have run again and ended since, and is
// then listed a second time before the job's cursor.
func (r *reorderer) skip(ordinal task.Ordinal, jobCursor int) {
	r.hold(&api.Result{Ordinal: ordinal})
	r.settled = jobCursor
}

// release returns the results whose turn has come, once the job's results have been read up to a cursor.
func (r *reorderer) release(cursor int) (due []*api.Result) {
	if r == nil || cursor < r.settled {
		return nil
	}
	for result, ok := r.held[r.next]; ok; result, ok = r.held[r.next] {
		delete(r.held, r.next)
		r.next++
		if result != nil {
			r.bytes -= len(result.Stdout) + len(result.Stderr)
			due = append(due, result)
		}
	}
	return due
}

// rest returns what is still held when the job has ended.
func (r *reorderer) rest() (due []*api.Result) {
	if r != nil {
		for _, ordinal := range slices.Sorted(maps.Keys(r.held)) {
			due = append(due, r.held[ordinal])
		}
	}
	return due
}

package core

import (
	"github.com/sortie-hpc/sortie/internal/core/cause"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// maxStayed is how many tasks of a job are named for files that have stayed on their nodes.
const maxStayed = 3

// stayed says which of a task's files have stayed on its node.
type stayed struct {
	Job  task.JobID `cbor:"Job"`
	Text string     `cbor:"Text"`
}

// Running reports whether an attempt has started and has not ended. No other attempt may give files back.
func (at *Attempts) Running(id protocol.AttemptID) bool { return at.slots.attempts.at(id) != nil }

// noteStayed keeps one more text than is shown, which stands for all the rest.
func noteStayed(out *recorder, j *job, o task.Ordinal, text string) {
	if text != "" && len(j.Stayed) <= maxStayed {
		out.record(Record{Stayed: &stayed{j.ID, "task " + j.taskName(o) + ": " + text}})
	}
}

func stayedNotices(j *job) (notices []cause.Cause) {
	for _, text := range j.Stayed[:min(len(j.Stayed), maxStayed)] {
		notices = append(notices, cause.Verbatim{Reason: text})
	}
	if len(j.Stayed) > maxStayed {
		notices = append(notices, cause.MoreStayed{})
	}
	return notices
}

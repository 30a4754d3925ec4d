package core

import (
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core/conditions"
	"github.com/sortie-hpc/sortie/internal/core/sorted"
	"github.com/sortie-hpc/sortie/internal/task"
)

// A stream runs until its reader has all its values, or tells it to stop. The script stops a stream whose reader has
// ended, and it alone knows of readers in other jobs. But it may have detached or been killed, and a service that reads
// a stream ends only after that stream. In those cases the server cancels the streams of a job that takes no more
// tasks, once no task is left that could read them.

// closedStreamReason stands for every cancel of a single stream, because a task keeps no reason of its own.
const closedStreamReason = "its stream was closed, by the user or because no call was left to read it"

// unreadGrace is the time that such a stream has to end by itself.
const unreadGrace = 5 * time.Second

// unreadStreams knows since when each job has had nothing left but streams and services.
type unreadStreams struct {
	server *conditions.Server
	jobs   *Jobs

	since map[*job]task.Instant
}

func (u *unreadStreams) cancelOverdue() {
	before := u.since
	u.since = nil
	for _, j := range sorted.Where(u.jobs.table.byID, (*job).onlyStreamsLeft) {
		since, known := before[j]
		if !known {
			since = u.server.Now
		}
		if u.server.Since(since) < unreadGrace {
			put(&u.since, j, since)
			continue
		}
		cancel := api.Cancel{Tasks: j.liveStreams(), Reason: closedStreamReason}
		_ = u.jobs.Cancel(j.ID, cancel) // a cancel fails only for a task that does not exist
	}
}

// onlyStreamsLeft reports whether a job has unfinished streams that its script will not stop, and will never again run
// anything else but services.
func (j *job) onlyStreamsLeft() bool {
	if j.Open || j.unfinished() == 0 || j.Spec.Python == nil || j.CancelReason != "" || j.held() {
		return false
	}
	streams := 0
	for position, step := range j.Steps {
		if counts := &j.steps[position]; step.Stream {
			streams += counts.total - counts.done - counts.bad
		}
	}
	if streams == 0 {
		return false
	}
	services := len(j.liveServices())
	return (j.clients == 0 || services > 0) && streams+services == j.unfinished()
}

func (j *job) liveStreams() (streams []task.Ordinal) {
	j.eachTask(nil, func(b *batch, o task.Ordinal) {
		if j.Steps[b.Step].Stream && !final(j.Phases[o]) {
			streams = append(streams, o)
		}
	})
	return streams
}

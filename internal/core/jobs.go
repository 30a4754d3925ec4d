package core

import (
	"cmp"
	"fmt"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core/conditions"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/core/sorted"
	"github.com/sortie-hpc/sortie/internal/core/supply"
	"github.com/sortie-hpc/sortie/internal/task"
)

// ClientGrace is how long an attached job outlives its client. Only the time in which the server is up counts.
const ClientGrace = 30 * time.Second

// Jobs takes what clients ask of jobs. It checks each request, and records the requests that it accepts.
// A method that takes a job's id expects that job to exist, unless it says otherwise. [View.Find] looks for a job.
type Jobs struct {
	server    *conditions.Server
	out       *recorder
	ledger    *placement.Ledger
	pools     *supply.Pools
	table     *jobTable
	queues    *queueSet
	ahead     *sendAhead
	segments  *segments
	waits     *waits
	taskWaits *taskWaits

	resources *Resources
}

// Update changes a job and its waiting tasks.
func (js *Jobs) Update(id task.JobID, request api.Update) error {
	j := js.table.byID[id]
	r := &updated{
		Job: id, Change: request.Change, Priority: *cmp.Or(request.Priority, &j.Priority),
		MaxRunning: *cmp.Or(request.MaxRunning, &j.MaxRunning), Attached: *cmp.Or(request.Attached, &j.Attached),
	}
	if r.MaxRunning < 0 {
		return fmt.Errorf("max_running is %d; give a count, or 0 for no limit", r.MaxRunning)
	}
	if err := js.checkChange(r.Change); err != nil {
		return err
	}
	js.out.record(Record{Updated: r})
	js.queues.requeue(j)
	for _, a := range j.runningAttempts() {
		js.ahead.recall(a.slot, len(a.slot.Attempts))
	}
	return nil
}

func (js *Jobs) checkChange(change task.Change) error {
	needs := task.Needs{CPUs: 1}.With(change)
	return cmp.Or(change.Uses.Validate(), change.Validate(), js.resources.check(needs.Uses))
}

func (t *jobTable) applyUpdated(r *updated) {
	j := t.byID[r.Job]
	j.Priority, j.MaxRunning, j.Attached = r.Priority, r.MaxRunning, r.Attached
	t.index(j)
	for _, b := range j.Batches {
		for i := range b.Needs {
			b.Needs[i] = b.Needs[i].With(r.Change)
		}
	}
	if r.Change != (task.Change{}) {
		j.Updates = append(j.Updates, r.Change)
	}
	for o, needs := range j.Changed {
		j.Changed[o] = needs.With(r.Change)
	}
}

// Forget drops a job that has ended.
func (js *Jobs) Forget(id task.JobID) error {
	if !js.table.byID[id].over() {
		return fmt.Errorf("job %d has not ended; wait for it, or run `sortie cancel %[1]d` first", id)
	}
	js.out.record(Record{Forgotten: id})
	return nil
}

// Attend counts a client that keeps an attached job alive, or with -1 a client that has gone.
// The job may have been forgotten.
func (js *Jobs) Attend(id task.JobID, clients int) {
	if j := js.table.byID[id]; j != nil {
		j.clients += clients
		j.lastSeen = js.server.Now
	}
}

// tick cancels the attached jobs whose clients have been away for too long. It takes the time since the last tick.
func (js *Jobs) tick(gap time.Duration) {
	for _, j := range sorted.Where(js.table.attached, func(j *job) bool { return j.clients == 0 }) {
		if gap > frozenGap {
			j.lastSeen = js.server.Now
		} else if j.CancelReason == "" && js.server.Since(j.lastSeen) > max(ClientGrace, j.Spec.Grace) {
			js.cancelAll(j, "its client has gone")
		}
	}
}

// setUnsure holds back all jobs while workers have yet to report after a restart, and lets them go on afterwards.
func (js *Jobs) setUnsure(unsure bool) {
	for _, j := range sorted.Values(js.table.byID) {
		j.unsure = unsure
		js.queues.unpark(j)
		for _, request := range j.toWithdraw {
			_ = js.Cancel(j.ID, request) // the request was checked when it came
		}
		j.toWithdraw = nil
	}
}

// noteUnheard records that a worker which is being given up may still start tasks of the jobs up to the last.
func (js *Jobs) noteUnheard(last task.JobID) {
	if last > js.table.lastUnheard {
		js.out.record(Record{Unheard: last})
	}
}

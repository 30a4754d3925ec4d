package sim

import (
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/server/health"
	"github.com/sortie-hpc/sortie/internal/server/reactor"
	"github.com/sortie-hpc/sortie/internal/task"
)

// job is what one client asks for, and what it has been told.
type job struct {
	client      string
	id          task.JobID // 0 while no server has it
	unsent      []*task.Submission
	tasks       []*item
	listed      task.Batch // the tasks of its late step, if it has one
	after       []*job
	afterAny    []*job
	duration    time.Duration // of its longest usual task
	failureRate float64
	limit       int  // the loosest max-running that the job has had
	memChanged  bool // by a retry or an update

	acknowledged int // submissions
	size         int // acknowledged tasks
	// seen counts the outcomes that the live state has, and told those that are safe, which the client has been told.
	seen, told int
	// retries counts those of this job and of the jobs that it waits for.
	retries int
	script
	hasRemade bool // some call has run again for its value
	refused   bool // one of its submissions was refused
	forgotten bool // the client asked for that, though a crash may have undone it
}

// request is a client's request that waits in the server. It is a [reactor.Question].
type request struct {
	answered func() bool
	reply    func()
}

func (q request) Ask(*reactor.Reactor, time.Time) bool { return q.answered() }

func (q request) Finish(bool) { q.reply() }

func (q request) Finished() bool { return false }

func (q request) MaySkipCommit(*health.Trouble) bool { return false }

// onceSafe tells a client something when the records so far are committed.
func (s *server) onceSafe(reply func()) { s.reactor.Commits.Hold(request{reply: reply}) }

func (w *world) submitJob() {
	j := w.newJob()
	w.jobs = append(w.jobs, j)
	w.keepSubmitting(j)
	if j.arguments != nil {
		w.runScript(j)
	}
}

// keepSubmitting repeats a job's next submission until it is acknowledged.
func (w *world) keepSubmitting(j *job) {
	if len(j.unsent) == 0 {
		return
	}
	sub := j.unsent[0]
	w.submit(j, sub)
	if w.chance(0.2) {
		w.after(w.within(4*w.pace), func() { w.submit(j, sub) })
	}
	w.after(w.within(w.pace), func() { w.keepSubmitting(j) })
}

func (w *world) submit(j *job, sub *task.Submission) {
	s := w.server
	if s == nil || j.forgotten || (j.id == 0 && len(j.unsent) == 0) {
		return
	}
	s.handle(func() {
		s.state.SetFixed(false)
		if len(j.unsent) > 0 && j.unsent[0] == sub {
			w.upload(j, sub)
		}
		id, err := s.state.Jobs.Submit(sub)
		if err != nil {
			// The job was canceled, or a job that it waits for was forgotten.
			s.onceSafe(func() { j.unsent, j.refused = nil, true })
			return
		}
		w.require(j.id == 0 || j.id == id, "job %d was made again, as job %d", j.id, id)
		j.id, w.jobOf[id] = id, j
		size := s.state.View.Size(id)
		s.onceSafe(func() {
			if len(j.unsent) > 0 && j.unsent[0] == sub {
				j.unsent, j.size = j.unsent[1:], size
				j.acknowledged++
			}
		})
	})
}

// steer does one of the things that users do to a job.
func (w *world) steer() {
	if w.server == nil || len(w.jobs) == 0 {
		return
	}
	s, j := w.server, pick(w, w.jobs...)
	if j.size == 0 || j.forgotten {
		return
	}
	action := pick(w, s.cancel, s.withdraw, s.withdraw, s.retry, s.retry, s.update, s.forget)
	s.handle(func() { action(j) })
}

func (s *server) someTasks(j *job) []task.Ordinal {
	var tasks []task.Ordinal
	for range 1 + s.rand.IntN(1+j.size/3) {
		tasks = append(tasks, task.Ordinal(s.rand.IntN(j.size)))
	}
	return tasks
}

func (s *server) cancel(j *job) {
	cancel := pick(s.world, api.Cancel{}, api.Cancel{Unstarted: true}, api.Cancel{Tasks: s.someTasks(j)})
	for o, t := range j.tasks {
		t.killed = t.killed || cancel.Tasks == nil || slices.Contains(cancel.Tasks, task.Ordinal(o))
	}
	s.requireNoError(s.state.Jobs.Cancel(j.id, cancel), "a cancel is refused")
}

func (s *server) withdraw(j *job) {
	tasks := s.someTasks(j)
	s.requireNoError(s.state.Jobs.Cancel(j.id, api.Cancel{Tasks: tasks, Unstarted: true}), "a cancel is refused")
	answered := func() bool {
		if j.forgotten {
			return true
		}
		withdrawn, settled := s.state.Jobs.Withdrawn(j.id, tasks)
		for _, o := range withdrawn {
			life := j.tasks[o].life
			s.onceSafe(func() { s.checkWithdrawn(j.tasks[o], life) })
		}
		return settled
	}
	s.reactor.Await(request{answered, func() {}})
}

func (w *world) someChange(j *job) task.Change {
	change := pick(w, []task.Change{{}, {}, {CPUs: 1}, {Mem: 1}, {Mem: 1, MaxMem: 50}, {Time: time.Minute}}...)
	j.memChanged = j.memChanged || change.Mem != 0
	return change
}

func (s *server) retry(j *job) {
	for o, t := range j.tasks[:s.state.View.Size(j.id)] {
		state := s.state.View.StateOf(task.ID{Job: j.id, Ordinal: task.Ordinal(o)})
		if state == task.Failed || state == task.Canceled {
			t.life++
		}
	}
	affected := []*job{j}
	isAffected := func(earlier *job) bool { return slices.Contains(affected, earlier) }
	for _, later := range s.jobs {
		if later == j || slices.ContainsFunc(later.after, isAffected) {
			affected = append(affected, later)
			later.retries++
		}
	}
	retry := api.Retry{Failed: s.chance(0.8), Canceled: s.chance(0.5), Change: s.someChange(j)}
	for size := s.state.View.Size(j.id); size > 0 && s.chance(0.4); {
		retry.Tasks = append(retry.Tasks, task.Ordinal(s.rand.IntN(size)))
	}
	retried, _ := s.state.Jobs.Retry(j.id, retry)
	s.tally["retried tasks"] += retried.Tasks
}

func (s *server) update(j *job) {
	update := api.Update{Priority: new(s.rand.IntN(3) - 1), Change: s.someChange(j)}
	if j.limit > 0 {
		update.MaxRunning = new(1 + s.rand.IntN(3))
		j.limit = max(j.limit, *update.MaxRunning)
	}
	s.requireNoError(s.state.Jobs.Update(j.id, update), "an update is refused")
}

func (s *server) forget(j *job) {
	if len(j.unsent) == 0 && s.state.Jobs.Forget(j.id) == nil {
		s.tally["forgotten jobs"]++
		j.forgotten = true
	}
}

package sim

import (
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/task"
)

// job is what one client asks for, and what it has been told.
type job struct {
	client      string
	id          task.JobID // 0 while no server has it
	unsent      []*task.Submission
	tasks       []*item
	after       []*job
	duration    time.Duration // of its longest usual task
	failureRate float64
	limit       int // the loosest max-running that it has had

	acknowledged int // submissions
	size         int // acknowledged tasks
	// seen and told are cursors: of the live state, and of what is safe.
	seen, told int
	// retries counts those of this job and of the jobs that it waits for.
	retries   int
	forgotten bool // it was asked for, though a crash may have undone it
}

// question is a cancel of unstarted tasks that waits for its answer.
type question struct {
	job   *job
	tasks []task.Ordinal
}

func (w *world) submitJob() {
	j := w.newJob()
	w.jobs = append(w.jobs, j)
	w.keepSubmitting(j)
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
	s.handle(func(state *core.State) {
		state.SetFixed(false)
		id, err := state.Jobs.Submit(sub)
		if err != nil {
			// Its job was canceled, or one that it waits for was forgotten.
			s.onceSafe(func() { j.unsent = nil })
			return
		}
		w.require(j.id == 0 || j.id == id, "job %d was made again, as job %d", j.id, id)
		j.id, w.jobOf[id] = id, j
		size := state.View.Size(id)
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
	s.handle(func(*core.State) { action(j) })
}

func (s *server) someTasks(j *job) []task.Ordinal {
	var tasks []task.Ordinal
	for range 1 + s.rand.IntN(1+j.size/3) {
		tasks = append(tasks, task.Ordinal(s.rand.IntN(j.size)))
	}
	return tasks
}

func (s *server) cancel(j *job) {
	request := pick(s.world, api.Cancel{}, api.Cancel{Unstarted: true}, api.Cancel{Tasks: s.someTasks(j)})
	for o, t := range j.tasks {
		t.killed = t.killed || request.Tasks == nil || slices.Contains(request.Tasks, task.Ordinal(o))
	}
	err := s.state.Jobs.Cancel(j.id, request)
	s.require(err == nil, "a cancel is refused: %v", err)
}

func (s *server) withdraw(j *job) {
	tasks := s.someTasks(j)
	err := s.state.Jobs.Cancel(j.id, api.Cancel{Tasks: tasks, Unstarted: true})
	s.require(err == nil, "a cancel is refused: %v", err)
	s.questions = append(s.questions, question{j, tasks})
}

func (s *server) answerQuestions() {
	s.questions = slices.DeleteFunc(s.questions, func(q question) bool {
		if q.job.forgotten {
			return true
		}
		withdrawn, settled := s.state.Jobs.Withdrawn(q.job.id, q.tasks)
		for _, o := range withdrawn {
			t := q.job.tasks[o]
			life := t.life
			s.onceSafe(func() { s.checkWithdrawn(t, life) })
		}
		return settled
	})
}

func (w *world) someChange() task.Change {
	return pick(w, task.Change{}, task.Change{}, task.Change{CPUs: 1}, task.Change{Mem: 1}, task.Change{Time: time.Minute})
}

func (s *server) retry(j *job) {
	for o, t := range j.tasks[:s.state.View.Size(j.id)] {
		if state := s.state.View.StateOf(task.ID{Job: j.id, Ordinal: task.Ordinal(o)}); state == task.Failed || state == task.Canceled {
			t.life++
		}
	}
	affected := []*job{j}
	for _, later := range s.jobs {
		if later == j || slices.ContainsFunc(later.after, func(earlier *job) bool { return slices.Contains(affected, earlier) }) {
			affected = append(affected, later)
			later.retries++
		}
	}
	request := api.Retry{Failed: s.chance(0.8), Canceled: s.chance(0.5), Change: s.someChange()}
	for size := s.state.View.Size(j.id); size > 0 && s.chance(0.4); {
		request.Tasks = append(request.Tasks, task.Ordinal(s.rand.IntN(size)))
	}
	retried, _ := s.state.Jobs.Retry(j.id, request)
	s.tally["retried tasks"] += retried.Tasks
}

func (s *server) update(j *job) {
	request := api.Update{Priority: new(s.rand.IntN(3) - 1), Change: s.someChange()}
	if j.limit > 0 {
		request.MaxRunning = new(1 + s.rand.IntN(3))
		j.limit = max(j.limit, *request.MaxRunning)
	}
	err := s.state.Jobs.Update(j.id, request)
	s.require(err == nil, "an update is refused: %v", err)
}

func (s *server) forget(j *job) {
	if len(j.unsent) == 0 && s.state.Jobs.Forget(j.id) == nil {
		s.tally["forgotten jobs"]++
		j.forgotten = true
	}
}

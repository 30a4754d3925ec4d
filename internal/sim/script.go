package sim

import (
	"maps"
	"slices"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// script is what an executor's client does beside submitting: it stays attached, drops futures and reads values.
type script struct {
	attached bool
	// arguments has each large argument, with the last submission that uses it.
	arguments map[string]int

	attends    *server // the server that counts the script as present
	releasedTo int     // what the submissions before this one have last used is released
	left       bool
}

// upload puts the large arguments of a submission into the directory.
func (w *world) upload(j *job, sub *task.Submission) {
	for _, b := range sub.Batches {
		for _, call := range b.Calls {
			for _, name := range call.Args.Parts {
				id := protocol.ValueID{Job: j.id, Name: name}
				w.disk.blobs[id], w.sizes[id] = true, 32<<20
			}
		}
	}
}

// runScript takes one step, and plans the next until the script has left.
func (w *world) runScript(j *job) {
	j.left = j.left || j.forgotten || (j.id == 0 && len(j.unsent) == 0)
	if j.left {
		return
	}
	if w.server != nil && j.id != 0 {
		w.server.stepScript(j)
	}
	w.after(w.within(w.pace/2), func() { w.runScript(j) })
}

func (s *server) stepScript(j *job) {
	if j.attached && j.attends != s {
		j.attends = s
		s.handle(func() { s.state.Jobs.Attend(j.id, 1) })
	}
	if j.releasedTo < j.acknowledged {
		s.handle(func() { s.release(j) })
	}
	unread := false
	for o, t := range j.tasks[:j.size] {
		unread = unread || (t.fetched && !t.read)
		if t.fetched && !t.read && t.outcome != "" && s.chance(0.3) {
			s.handle(func() { s.read(task.ID{Job: j.id, Ordinal: task.Ordinal(o)}, t) })
		}
	}
	if !unread && len(j.unsent) == 0 && s.state.View.Over(j.id) {
		s.handle(func() {
			s.requireNoError(s.state.Values.Release(j.id, api.Release{All: true}), "a release is refused")
		})
		s.onceSafe(func() { j.left = true })
	}
}

func (s *server) release(j *job) {
	var release api.Release
	upTo := j.acknowledged
	for o, t := range j.tasks[:j.size] {
		if !t.fetched && t.lastUse >= j.releasedTo && t.lastUse < upTo {
			release.Futures = append(release.Futures, task.Ordinal(o))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(j.arguments)) {
		if j.arguments[name] >= j.releasedTo && j.arguments[name] < upTo {
			release.Blobs = append(release.Blobs, name)
		}
	}
	s.requireNoError(s.state.Values.Release(j.id, release), "a release is refused")
	s.onceSafe(func() { j.releasedTo = max(j.releasedTo, upTo) })
}

// read tries once to get the value of a call.
func (s *server) read(id task.ID, t *item) {
	at, err := s.state.Values.Locate(id, s.chance(0.1))
	s.requireNoError(err, "a value cannot be located")
	view := s.state.Status.Task(id)
	switch {
	case at.Waiting != "":
	case at.Failure != "" || view.State != task.Done:
		if view.ValueFault != "" {
			s.tally["values that changed after they were read"]++
		}
		if view.State == task.Done && view.ValueFault == "" {
			s.tally["values that were lost for good"]++
		}
		excused := view.State != task.Done || s.mayBeLost(s.jobOf[id.Job], t)
		s.require(excused, "task %v has no value: %s", id, at.Failure)
		s.require(view.ValueFault == "" || t.mayDiffer(), "task %v is repeatable, but %s", id, view.ValueFault)
		t.read = true
	default:
		values := s.valuesAt(view.Last)
		s.onceSafe(func() {
			if !t.read && !s.jobOf[id.Job].forgotten && s.canFetch(id, values, at.Holders) {
				s.tally["values that scripts read"]++
				t.read = true
				s.witness(id, s.contentOf(id.Job, values[0]))
				s.mayLoseAfterReading(t, protocol.ValueID{Job: id.Job, Name: values[0].Blob})
			}
		})
	}
}

// mayLoseAfterReading kills the workers that have a value which has just been read, and has the script read it again.
func (w *world) mayLoseAfterReading(t *item, value protocol.ValueID) {
	if w.lossesAfterReading == 0 || value.Name == "" || w.disk.blobs[value] {
		return
	}
	w.lossesAfterReading--
	t.read = false
	for _, k := range slices.Clone(w.workers) {
		if k.store.copies[value] != nil {
			w.after(0, k.exit)
		}
	}
}

func (w *world) canFetch(id task.ID, values []task.Value, holders map[string][]api.Peer) bool {
	for _, value := range values {
		name := protocol.ValueID{Job: id.Job, Name: value.Blob}
		if value.Blob == "" || len(holders[value.Blob]) == 0 {
			w.require(value.Blob == "" || w.disk.blobs[name], "the value of task %v is not in the directory", id)
			continue
		}
		gives := func(k *worker) bool {
			isIt := func(p api.Peer) bool { return p.Token == k.identity.Token }
			return slices.ContainsFunc(holders[value.Blob], isIt) && k.store.copies[name] != nil
		}
		if !slices.ContainsFunc(w.workers, gives) {
			return false
		}
	}
	return true
}

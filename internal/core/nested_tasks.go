package core

import (
	"cmp"
	"maps"
	"slices"

	"github.com/sortie-hpc/sortie/internal/core/conditions"
	"github.com/sortie-hpc/sortie/internal/task"
)

// A stream and its reader must run at the same time, as must an actor and its callers. They are usually in one job, so
// their waits name a task, and not a job. Like the waits for jobs, these are announced again and again, and are not
// journaled. nested_borrowing.go starts tasks on the cores of those that wait.

// taskWaits holds the waits for single tasks.
type taskWaits struct {
	server *conditions.Server
	jobs   *jobTable

	until map[taskWait]task.Instant
}

type taskWait struct {
	// waiter is nil for a script. A stream that waits for its reader is said to wait for itself.
	waiter  *attempt
	awaited task.ID
}

// NoteTaskWait says that a task waits for an actor or a stream. A nil waiter is a script. A stream that waits for its
// reader names itself.
func (js *Jobs) NoteTaskWait(waiter *task.ID, awaited task.ID) {
	j, w := js.table.byID[awaited.Job], taskWait{awaited: awaited}
	if j == nil || int(awaited.Ordinal) >= len(j.Phases) {
		return
	}
	if waiter != nil {
		own := js.table.byID[waiter.Job]
		if own == nil || own.attempts.at(waiter.Ordinal) == nil {
			return
		}
		w.waiter = own.attempts.at(waiter.Ordinal)
	}
	put(&js.taskWaits.until, w, js.server.Now.Add(waitLease))
}

func (ws *taskWaits) dropExpired() {
	maps.DeleteFunc(ws.until, func(w taskWait, until task.Instant) bool {
		a := w.waiter
		hasEnded := a != nil && a.slot.job.attempts.at(a.Ordinal) != a
		return hasEnded || ws.server.Now > until || ws.jobs.byID[w.awaited.Job] == nil
	})
}

// lender is a running task that may lend its cores, with the reasons why it may.
type lender struct {
	*attempt
	waitsForTask, waitsForReader, isActor bool
}

func (l lender) waits() bool { return l.waitsForTask || l.waitsForReader }

// lenders lists the tasks that wait for a task or for their reader, and the actors, by their ids.
func (ws *taskWaits) lenders() []lender {
	ws.dropExpired()
	found := map[*attempt]lender{}
	for w := range ws.until {
		if a := w.waiter; a != nil && a.running() {
			l, forItself := found[a], w.awaited == task.ID{Job: a.slot.Job, Ordinal: a.Ordinal}
			found[a] = lender{a, l.waitsForTask || !forItself, l.waitsForReader || forItself, false}
		}
	}
	for _, j := range ws.jobs.serving {
		for o := range j.Services {
			if a := j.attempts.at(o); a != nil && a.step().Actor {
				found[a] = lender{a, found[a].waitsForTask, false, true}
			}
		}
	}
	return slices.SortedFunc(maps.Values(found), func(a, b lender) int { return cmp.Compare(a.ID, b.ID) })
}

// lenderOf returns the zero value for a task that lends nothing.
func (ws *taskWaits) lenderOf(a *attempt) lender {
	for _, l := range ws.lenders() {
		if l.attempt == a {
			return l
		}
	}
	return lender{}
}

// wanted lists, for each job, the queued tasks without which some wait cannot end.
func (ws *taskWaits) wanted() map[*job][]task.Ordinal {
	ws.dropExpired()
	awaited := map[task.ID]bool{}
	for w := range ws.until {
		awaited[w.awaited] = true
	}
	wanted := map[*job][]task.Ordinal{}
	for id := range awaited {
		j := ws.jobs.byID[id.Job]
		if o := j.firstNeededBy(id.Ordinal); j.Phases[o] == queued {
			wanted[j] = append(wanted[j], o)
		}
	}
	for j := range wanted {
		slices.Sort(wanted[j])
		wanted[j] = slices.Compact(wanted[j])
	}
	return wanted
}

// firstNeededBy follows a call's first missing input, and that call's, up to a task that waits for no other.
func (j *job) firstNeededBy(o task.Ordinal) task.Ordinal {
	for j.Phases[o] == blocked && j.Calls[o] != nil {
		inputs := j.Calls[o].Inputs[j.metInputs[o]:]
		missing := slices.IndexFunc(inputs, func(input task.Ordinal) bool { return j.Phases[input] != done })
		if missing < 0 {
			break
		}
		o = inputs[missing]
	}
	return o
}

package core

import (
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/core/values"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// valuesLink implements [values.Cluster], which documents its methods. It is all that the table of values sees of this
// package.
type valuesLink struct {
	out      *recorder
	jobs     *jobTable
	workers  *workerTable
	slots    *slotTable
	segments *segments
}

func (l *valuesLink) Record(change values.Change) { l.out.record(Record{Value: &change}) }

func (l *valuesLink) Order(to placement.WorkerID, order protocol.ValueOrder) {
	l.out.order(to, protocol.Order{Value: &order})
}

func (l *valuesLink) Promise(to placement.WorkerID, order protocol.ValueOrder) {
	l.out.promise(to, protocol.Order{Value: &order})
}

func (l *valuesLink) Worker(id placement.WorkerID) values.Worker {
	w := l.workers.byID[id]
	return values.Worker{
		Peer: w.Peer(), Group: w.Size.Group, End: w.Size.End, Local: w.Local != 0,
		Connected: w.connected, Leaving: w.leaving,
		Stays: w.open && (w.Block == 0 || len(w.slots) > 0),
	}
}

func (l *valuesLink) UnderWay(id protocol.AttemptID) bool { return l.slots.attempts.at(id) != nil }

func (l *valuesLink) Sent(id task.ID) bool { return l.jobs.byID[id.Job].Phases[id.Ordinal] == sent }

func (l *valuesLink) Collectable(id task.JobID) bool { return l.jobs.byID[id].collectable() }

// collectable reports whether a later program may ask for an executor's results, or retry its calls.
func (j *job) collectable() bool { return j.Spec.Name != "" || !j.Attached }

func (l *valuesLink) Obstacle(id task.ID) string {
	switch j := l.jobs.byID[id.Job]; {
	case j.CancelReason != "":
		return "its job was canceled"
	case j.dormant:
		return "its job belongs to another run; start a cluster with `sortie up` to have it made"
	case j.Calls[id.Ordinal] == nil:
		return "its arguments have been dropped"
	}
	return ""
}

func (l *valuesLink) Remake(id task.ID) { l.out.record(Record{Remade: &id}) }

func (l *valuesLink) Fail(id task.ID, reason string) {
	j, now := l.jobs.byID[id.Job], l.out.server.Now
	if j.Phases[id.Ordinal] == done {
		l.Remake(id)
	}
	if final(j.Phases[id.Ordinal]) { // one of its own inputs has failed
		return
	}
	past := Past{
		Ending: task.Ending{Cause: task.Lost, Reason: reason, Started: now, Ended: now},
		Hosts:  []string{}, Products: make([]protocol.Product, 1),
	}
	past.Previous, _ = j.pastOf(id.Ordinal)
	l.out.record(Record{Refused: &refused{Task: id, Ref: l.segments.history.Add(id.Job, 0, &past)}})
}

func (l *valuesLink) DropArguments(id task.ID) {
	l.segments.dropCall(l.jobs.byID[id.Job], id.Ordinal)
}

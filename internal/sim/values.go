package sim

import (
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/codec"
)

// A simulated value is a hash of its call and of the values that the call took. Some calls add a random number, and so
// give another value when they run again. The oracle requires that all that a script is given, with all that it was
// made from, holds only one value for each call.

// callPlan is how one call behaves, and what has become of its value.
type callPlan struct {
	size   int64 // 0 for a small value
	random bool
	once   bool
	// fetched says that the script reads the value. Otherwise it drops the future after the submission lastUse.
	fetched bool
	lastUse int

	read    bool // the script has the value, or has been told that it never will
	remade  bool
	holders []*worker // those that have ever had the value
	seen    *content
}

// content is the value that an attempt has computed.
type content struct {
	hash   uint64
	item   *item
	inputs []*content
}

func (w *world) pastAt(ref protocol.Ref) *core.Past {
	past := &core.Past{}
	w.requireNoError(codec.Decode(w.disk.history[ref-1], past), "the history does not decode")
	return past
}

func (w *world) valuesAt(ref protocol.Ref) []task.Value { return w.pastAt(ref).Values() }

func (w *world) contentOf(job task.JobID, value task.Value) *content {
	if value.Blob != "" {
		return w.named[protocol.ValueID{Job: job, Name: value.Blob}]
	}
	return w.contents[binary.BigEndian.Uint64(value.Data)]
}

// gather asks for a call's arguments and inputs, and runs the call once they are all here.
func (k *worker) gather(p *part) {
	job := p.Task.Job
	names := slices.Clone(p.Args.Parts)
	for _, ref := range p.InputRefs {
		values := k.valuesAt(ref)
		k.require(len(values) > 0, "task %v is sent an input that has no value", p.Task)
		p.inputs = append(p.inputs, k.contentOf(job, values[0]))
		for _, value := range values {
			if value.Blob != "" {
				names = append(names, value.Blob)
			}
		}
	}
	for _, name := range names {
		k.store.get(p, protocol.ValueID{Job: job, Name: name})
	}
	if p.lacking > 0 {
		return
	}
	k.run(p)
	for _, name := range names {
		if id := (protocol.ValueID{Job: job, Name: name}); k.inRunner[id] && k.store.copies[id] != nil {
			k.tally["values that were handed over"]++
			k.store.remove(id)
		}
	}
}

// produce gives the values of a call's part that has succeeded.
func (k *worker) produce(p *part) (values []task.Value) {
	a := k.attempts[p.Attempt]
	c := k.compute(a, p)
	firstRank := 0
	for i := 0; p.MPI != nil && i < p.MPI.Part; i++ {
		firstRank += p.MPI.Ranks[i]
	}
	for rank := firstRank; rank < firstRank+p.Share.Ranks; rank++ {
		if a.item.size == 0 {
			values = append(values, task.Value{Data: binary.BigEndian.AppendUint64(nil, c.hash)})
			continue
		}
		id := protocol.ValueID{Job: p.Task.Job, Name: protocol.ResultName(p.Attempt, rank)}
		if p.Holding == protocol.HandOver {
			k.inRunner[id] = true
		} else {
			id.Name += fmt.Sprintf(".crc-%x", c.hash)
		}
		k.named[id], k.sizes[id] = c, a.item.size
		held := p.Holding != protocol.StoreFirst
		if held {
			k.tally["held values"]++
			k.store.add(id, true)
		} else {
			k.disk.blobs[id] = true
		}
		values = append(values, task.Value{Blob: id.Name, Held: held, Size: a.item.size})
	}
	return values
}

func (w *world) compute(a *attempt, p *part) *content {
	sum := fnv.New64()
	fmt.Fprint(sum, a.job.client, a.id.Ordinal)
	if a.item.random {
		fmt.Fprint(sum, p.Attempt)
	}
	for _, input := range p.inputs {
		fmt.Fprint(sum, " ", input.hash)
	}
	w.require(a.content == nil || a.content.hash == sum.Sum64(), "the ranks of task %v got different inputs", a.id)
	a.content = &content{sum.Sum64(), a.item, p.inputs}
	w.contents[a.content.hash] = a.content
	return a.content
}

// witness takes a value that a script has been given.
func (w *world) witness(id task.ID, c *content) {
	if c.item.seen != nil {
		w.require(c.item.seen.hash == c.hash, "task %v rests on a call that has had two values", id)
		return
	}
	c.item.seen = c
	for _, input := range c.inputs {
		w.witness(id, input)
	}
}

// givenAtOnce returns the value that comes with a call's outcome, or nil if the script would have to ask for it.
func (s *server) givenAtOnce(id task.ID, state task.State) *content {
	if state != task.Done || s.jobOf[id.Job].arguments == nil {
		return nil
	}
	view := s.state.Status.Task(id)
	values := s.valuesAt(view.Last)
	if view.ValueFault != "" || values[0].Held {
		return nil
	}
	return s.contentOf(id.Job, values[0])
}

// countAsLost notes that the values which only this worker has may have to be made again.
func (k *worker) countAsLost() {
	if !k.evacuated {
		k.lostWorkers = append(k.lostWorkers, k)
	}
}

// mayBeLost reports whether a lost worker has had a call's value, or a reader of that value has had to run again.
func (w *world) mayBeLost(j *job, t *item) bool {
	isLost := func(k *worker) bool { return slices.Contains(w.lostWorkers, k) }
	needsAgain := func(reader *item) bool { return reader.remade && slices.Contains(reader.inputs, t) }
	return slices.ContainsFunc(t.holders, isLost) || slices.ContainsFunc(j.tasks, needsAgain)
}

// mayDiffer reports whether chance has a part in a call's value.
func (t *item) mayDiffer() bool { return t.restsOn(func(call *item) bool { return call.random }) }

// mayBeOutdated reports whether a call's value rests on a random value that may have been replaced.
func (t *item) mayBeOutdated() bool {
	return t.restsOn(func(call *item) bool { return call.random && call.remade })
}

// restsOn reports whether a call, or one whose value it was made from however indirectly, is of some kind.
func (t *item) restsOn(isOfKind func(*item) bool) bool {
	seen := map[*item]bool{t: true}
	for next := []*item{t}; len(next) > 0; next = next[1:] {
		if isOfKind(next[0]) {
			return true
		}
		for _, input := range next[0].inputs {
			if !seen[input] {
				seen[input], next = true, append(next, input)
			}
		}
	}
	return false
}

// observeRefusal judges the decision to fail a call without an attempt.
func (w *world) observeRefusal(id task.ID, reason string) {
	if strings.Contains(reason, "the same value") {
		w.tally["readers of a changed value"]++
		inputs := w.jobOf[id.Job].tasks[id.Ordinal].inputs
		w.require(slices.ContainsFunc(inputs, (*item).mayDiffer), "task %v has repeatable inputs, but %s", id, reason)
	}
}

// passOnInputs stands for a call that gives its inputs to an actor as soon as it begins.
func (k *worker) passOnInputs(p *part) {
	if k.attempts[p.Attempt].item.once {
		for _, input := range p.inputs {
			k.witness(p.Task, input)
		}
	}
}

// observeRemake judges the decision to run a call again for its value.
func (w *world) observeRemake(id task.ID) {
	j := w.jobOf[id.Job]
	t := j.tasks[id.Ordinal]
	w.tally["values that were made again"]++
	excused := w.mayBeLost(j, t) || j.retries > 0 || slices.ContainsFunc(t.inputs, (*item).mayBeOutdated)
	w.require(excused, "the value of task %v is made again, though it was not lost", id)
	w.require(!t.once && t.step.Creates == nil && t.step.LostRetries > 0, "task %v must not run again", id)
	t.remade, j.hasRemade = true, true
	t.life++
}

// doDiskWork is what the real server does in the cluster's directory, beside its loop.
func (s *server) doDiskWork() {
	work := s.state.Values.Table.Disk.TakeWork()
	for _, id := range work.Look {
		s.later(s.lag(latency), func() {
			if s.disk.blobs[id] {
				s.tally["lost values that were found in the directory"]++
			}
			s.handle(func() { s.state.Values.Table.Looked(id, s.disk.blobs[id]) })
		})
	}
	if len(work.Delete) > 0 {
		s.onceSafe(func() {
			for _, id := range work.Delete {
				s.tally["deleted blobs"]++
				delete(s.disk.blobs, id)
			}
			s.handle(func() { s.state.Values.Table.Disk.Deleted(work.Delete) })
		})
	}
}

// checkNothingLeft requires that an executor's arguments and results are gone once it has left.
func (w *world) checkNothingLeft() {
	for _, j := range w.jobs {
		if !j.attached || j.forgotten || j.refused {
			continue
		}
		w.require(!w.server.state.Values.Table.Lineage.HasResults(j.id), "job %d still has values", j.id)
		for name := range j.arguments {
			left := w.disk.blobs[protocol.ValueID{Job: j.id, Name: name}]
			w.require(!left, "the argument %s of job %d is left", name, j.id)
		}
		for o := range j.size {
			w.checkResultsGone(task.ID{Job: j.id, Ordinal: task.Ordinal(o)})
		}
	}
}

// checkResultsGone looks only for results that were stored first. The server never hears of a copy that a worker
// stores just before it dies, and that copy goes with the job's folder.
func (w *world) checkResultsGone(id task.ID) {
	if last := w.server.state.Status.Task(id).Last; last != 0 {
		for _, value := range w.valuesAt(last) {
			left := w.disk.blobs[protocol.ValueID{Job: id.Job, Name: value.Blob}]
			w.require(!left || value.Held, "the result of task %v is left", id)
		}
	}
}

package values

import (
	"cmp"
	"slices"

	"github.com/sortie-hpc/sortie/internal/core/conditions"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Lineage is the part of the table that the journal keeps. What it keeps changes only while a record
// is applied.
//
// A value is needed while its client has the future, or while an unfinished call takes it. A value that is only on
// workers can be lost, so its call keeps its arguments and inputs. Those inputs are then pinned: their copies go, but
// their own calls stay, so that they can be made again too. Storing a value in the cluster's directory ends that.
type Lineage struct {
	server  *conditions.Server
	cluster Cluster
	jobs    map[task.JobID]*Job

	// These two are for the next [Table.Settle]. They stay empty during a replay.
	marked    []*call
	discarded []discard
}

type discard struct {
	id     protocol.ValueID
	stored bool
}

// Job is what is kept about one job's values.
type Job struct {
	// Calls leaves out the calls that nothing concerns: those with no input, no reader and nothing large.
	Calls map[task.Ordinal]*call `cbor:"Calls,omitempty"`
	// Blobs has the arguments that calls have named. It is true for one that the client has released.
	Blobs       map[string]bool `cbor:"Blobs,omitempty"`
	AllReleased bool            `cbor:"AllReleased,omitempty"`
	// Named says that the job's results stay for a later program, whatever its client releases.
	Named bool `cbor:"Named,omitempty"`
	// Undeleted has the blobs that nothing needs, and that a later server must delete if this one does not.
	Undeleted map[string]bool `cbor:"Undeleted,omitempty"`
	// Replaced lists the first few calls whose lost values have given way to different ones.
	Replaced []task.Ordinal `cbor:"Replaced,omitempty"`

	id         task.JobID
	users      map[string]*users // by the name of an argument's blob
	makers     map[string]*call  // by the name of a result's blob
	remakeable int               // counts the calls with that role
}

// users counts the calls that use a blob, and those of them that have each of two roles.
type users struct {
	all, unfinished, remakeable int
	size                        int64 // 0 until a worker has had the blob
}

// role says why a call keeps its inputs and arguments. The values are part of the format.
type role uint8

const (
	finished   role = iota // it keeps none
	unfinished             // it has yet to run, for the first time or again
	remakeable             // it is done, and its values are not all in the cluster's directory
	retriable              // it did not succeed, and a user may retry it
)

type call struct {
	Role role `cbor:"1,keyasint,omitempty"`
	// Inputs leaves out the calls whose values were known to be small.
	Inputs []task.Ordinal `cbor:"2,keyasint,omitempty"`
	Blobs  []string       `cbor:"3,keyasint,omitempty"`
	// Parts are the call's large values. A remakeable call has none while it is only pinned.
	Parts    []Part `cbor:"4,keyasint,omitempty"`
	Released bool   `cbor:"5,keyasint,omitempty"`
	remake

	job     *Job
	ordinal task.Ordinal
	readers map[task.Ordinal]*call // the calls that have this one among their Inputs
	waiting int                    // counts the readers that are unfinished

	// These belong to the [Table], and a restart forgets them.
	marked  bool
	asked   bool            // a client waits for the values
	madeOn  placement.Share // where the call last ran, if it had one worker
	toStore bool            // the values are to be put into the cluster's directory
}

// Part is one large value of a call. A call with ranks may have one for each rank.
type Part struct {
	Name   string `cbor:"1,keyasint"`
	Size   int64  `cbor:"2,keyasint,omitempty"`
	Stored bool   `cbor:"3,keyasint,omitempty"`
}

// released is a client's release as the journal keeps it.
type released struct {
	Job     task.JobID     `cbor:"1,keyasint"`
	Futures []task.Ordinal `cbor:"2,keyasint,omitempty"`
	Blobs   []string       `cbor:"3,keyasint,omitempty"`
	All     bool           `cbor:"4,keyasint,omitempty"`
}

func (c *call) id() task.ID { return task.ID{Job: c.job.id, Ordinal: c.ordinal} }

func (c *call) idOf(p *Part) protocol.ValueID { return protocol.ValueID{Job: c.job.id, Name: p.Name} }

func (c *call) released() bool { return (c.Released || c.job.AllReleased) && !c.job.Named }

// stored reports whether the call has large values, and the cluster's directory has them all.
func (c *call) stored() bool {
	return len(c.Parts) > 0 && !slices.ContainsFunc(c.Parts, func(p Part) bool { return !p.Stored })
}

// onlyOnWorkers reports whether the call is done, and has large values that would be lost with their workers.
func (c *call) onlyOnWorkers() bool { return c.Role == remakeable || (c.Unpinned && !c.stored()) }

// needed reports whether the call's values must stay. A costly value that is only pinned stays until it is stored.
func (c *call) needed() bool {
	return !c.released() || c.waiting > 0 || (len(c.readers) > 0 && c.Role == remakeable && c.costly())
}

func (l *Lineage) call(id task.ID) *call {
	if j := l.jobs[id.Job]; j != nil {
		return j.Calls[id.Ordinal]
	}
	return nil
}

// result finds the call that has made a value. Both results are nil for any other name.
func (l *Lineage) result(id protocol.ValueID) (*call, *Part) {
	j := l.jobs[id.Job]
	if j == nil || j.makers[id.Name] == nil {
		return nil, nil
	}
	c := j.makers[id.Name]
	return c, &c.Parts[slices.IndexFunc(c.Parts, func(p Part) bool { return p.Name == id.Name })]
}

// Open enters an executor's job. A job that was entered before stays as it is.
func (l *Lineage) Open(id task.JobID, named bool) {
	if l.jobs[id] == nil {
		l.index(id, &Job{Named: named})
	}
}

// index works out all that is derived about a job.
func (l *Lineage) index(id task.JobID, j *Job) {
	l.jobs[id] = j
	j.id, j.users, j.makers = id, map[string]*users{}, map[string]*call{}
	if j.Calls == nil {
		j.Calls = map[task.Ordinal]*call{}
	}
	if j.Blobs == nil {
		j.Blobs = map[string]bool{}
	}
	if j.Undeleted == nil {
		j.Undeleted = map[string]bool{}
	}
	for name := range j.Blobs {
		j.users[name] = &users{}
	}
	for o, c := range j.Calls {
		c.job, c.ordinal = j, o
	}
	for _, c := range j.Calls {
		c.count(1)
		for _, p := range c.Parts {
			j.makers[p.Name] = c
		}
	}
}

// entry returns what is kept of a call, and first adds that for a call which is unfinished.
func (j *Job) entry(o task.Ordinal) *call {
	if j.Calls[o] == nil {
		j.Calls[o] = &call{Role: unfinished, job: j, ordinal: o}
	}
	return j.Calls[o]
}

// count enters a call among the users of its inputs and blobs, or with a sign of -1 takes it out.
func (c *call) count(sign int) {
	j, waits, pins := c.job, 0, 0
	switch c.Role {
	case unfinished:
		waits = sign
	case remakeable:
		pins = sign
	}
	j.remakeable += pins
	for _, o := range c.Inputs {
		input := j.Calls[o]
		input.waiting += waits
		if input.readers == nil {
			input.readers = map[task.Ordinal]*call{}
		}
		if sign > 0 {
			input.readers[c.ordinal] = c
		} else {
			delete(input.readers, c.ordinal)
		}
	}
	for _, name := range c.Blobs {
		if j.users[name] == nil {
			j.users[name], j.Blobs[name] = &users{}, false
		}
		j.users[name].all += sign
		j.users[name].unfinished += waits
		j.users[name].remakeable += pins
	}
}

func (c *call) setRole(r role) {
	c.count(-1)
	c.Role = r
	c.count(1)
}

// Add takes a call that is to run: one that is new, or one that a user has retried. StateOf gives the state of an
// earlier task of the job.
func (l *Lineage) Add(id task.ID, step *task.Step, given *task.Call, stateOf func(task.Ordinal) task.State) {
	blobs := given.Args.Parts
	for _, name := range [...]string{given.Args.Blob, step.Function.Blob, step.Setup.Blob} {
		if name != "" {
			blobs = append(slices.Clip(blobs), name)
		}
	}
	j := l.jobs[id.Job]
	if j == nil || (len(blobs)+len(given.Inputs) == 0 && j.Calls[id.Ordinal] == nil) {
		return
	}
	c := j.entry(id.Ordinal)
	c.count(-1)
	if c.Role != remakeable && c.Role != retriable {
		c.Blobs, c.Inputs = blobs, nil
		for _, o := range slices.Compact(slices.Sorted(slices.Values(given.Inputs))) {
			if j.Calls[o] == nil && stateOf(o) == task.Done {
				continue
			}
			if j.Calls[o] == nil && stateOf(o).Final() { // a retry may yet give it a value
				j.entry(o).Role = finished
			}
			c.Inputs = append(c.Inputs, j.entry(o).ordinal)
		}
	}
	c.Role, c.Unpinned = unfinished, false
	c.count(1)
	l.markInputs(c)
}

// Returned takes a task whose attempt has left it unfinished. Its inputs may have been lost meanwhile.
func (l *Lineage) Returned(id task.ID) {
	if c := l.call(id); c != nil {
		l.markInputs(c)
	}
}

// Outcome is how a task has ended.
type Outcome struct {
	Done bool
	// Ran says that the outcome is that of an attempt.
	Ran bool
	// Retriable says that a user may retry the task, if it is not done.
	Retriable bool
}

// Finish takes the outcome of a task. It reports whether the task keeps its arguments, to make its values again.
func (l *Lineage) Finish(id task.ID, outcome Outcome) (keepsArguments bool) {
	c := l.call(id)
	if c == nil {
		return false
	}
	keepsArguments = outcome.Done && len(c.Parts) > 0 && !c.stored()
	if !keepsArguments && (outcome.Ran || c.Sums != nil) {
		c.noteInputsRead()
	}
	affected := c.inputs()
	switch {
	case keepsArguments:
		c.setRole(remakeable)
	case !outcome.Done && outcome.Retriable:
		c.setRole(retriable)
	default:
		l.unlink(c)
	}
	l.mark(c)
	l.review(append(affected, c))
	return keepsArguments
}

func (c *call) inputs() []*call {
	inputs := make([]*call, len(c.Inputs), len(c.Inputs)+1)
	for i, o := range c.Inputs {
		inputs[i] = c.job.Calls[o]
	}
	return inputs
}

// Apply makes the change that a record describes. It ignores what a repair of the journal has left without meaning.
func (l *Lineage) Apply(change Change) {
	switch {
	case change.Released != nil:
		l.applyReleased(change.Released)
	case change.Read != nil:
		if c := l.call(*change.Read); c != nil {
			c.Read = true
			c.noteInputsRead()
		}
	case change.Unpinned != 0 && l.jobs[change.Unpinned] != nil:
		l.applyUnpinned(l.jobs[change.Unpinned])
	case change.Stored != nil:
		if c, part := l.result(*change.Stored); c != nil {
			part.Stored = true
			l.review([]*call{c})
		}
	}
	for _, id := range change.Deleted {
		if j := l.jobs[id.Job]; j != nil {
			delete(j.Undeleted, id.Name)
		}
	}
}

// Snapshot returns what a snapshot holds. The map is the table's own, and not a copy.
func (l *Lineage) Snapshot() map[task.JobID]*Job { return l.jobs }

// Restore fills a new table from a snapshot.
func (l *Lineage) Restore(kept map[task.JobID]*Job) {
	for id, j := range kept {
		l.index(id, j)
	}
}

// Begin ends the replay. Every value is looked at once the workers have reported.
func (l *Lineage) Begin() {
	for id, j := range l.jobs {
		for name := range j.Undeleted {
			l.discard(protocol.ValueID{Job: id, Name: name}, true)
		}
	}
	l.markAll()
}

func (l *Lineage) markAll() {
	for _, j := range l.jobs {
		for _, c := range j.Calls {
			l.mark(c)
		}
	}
}

// noteSize learns the size of an argument, which a submission does not give.
func (l *Lineage) noteSize(held protocol.Copy) {
	if j := l.jobs[held.Job]; j != nil && j.users[held.Name] != nil {
		j.users[held.Name].size = held.Size
	}
}

func (l *Lineage) discard(id protocol.ValueID, stored bool) {
	if stored {
		l.jobs[id.Job].Undeleted[id.Name] = true
	}
	if l.server.Live {
		l.discarded = append(l.discarded, discard{id, stored})
	}
}

// mark has the next [Table.Settle] look at a call, unless the call has never had a large value.
func (l *Lineage) mark(c *call) {
	if l.server.Live && !c.marked && (c.onlyOnWorkers() || len(c.Parts) > 0 || c.Changed) {
		c.marked = true
		l.marked = append(l.marked, c)
	}
}

// markMaker has the next [Table.Settle] look at the call that made a value, if a call did.
func (l *Lineage) markMaker(id protocol.ValueID) {
	if c, _ := l.result(id); c != nil {
		l.mark(c)
	}
}

func (l *Lineage) markInputs(c *call) {
	for _, o := range c.Inputs {
		l.mark(c.job.Calls[o])
	}
}

func (l *Lineage) takeMarked() []*call {
	marked := l.marked
	l.marked = nil
	slices.SortFunc(marked, func(a, b *call) int {
		return cmp.Or(cmp.Compare(a.job.id, b.job.id), cmp.Compare(a.ordinal, b.ordinal))
	})
	return marked
}

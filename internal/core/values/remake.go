package values

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// A call that runs again may give other bytes, as when it draws random numbers. One future must never have two values.
// So the new value takes the place of the first only if nothing that lasts has come of the first, and the call's files
// are as they were. The values that were made from the first are then dropped, and are made again too. Otherwise the
// call is marked as changed, and whoever asks for its value fails. Only calls that are themselves being run again may
// still take the value, because their own results are compared in turn.

const (
	// maxCost and maxDepth bound the time and the number of calls, one after another, that it takes to make a value
	// again. A value beyond either is stored in the background.
	maxCost  = time.Minute
	maxDepth = 500
	// maxReplaced bounds the replaced values that are named one by one.
	maxReplaced = 5
)

// remake is what it takes to make a call's values again, and to tell whether they are the same.
type remake struct {
	// Sums has the size and checksum of each value that the call first gave. An entry is empty if those are not known.
	Sums []string `cbor:"6,keyasint,omitempty"`
	// Read says that the script has had the values, or that something which cannot be taken back was made from them.
	Read    bool `cbor:"7,keyasint,omitempty"`
	Changed bool `cbor:"8,keyasint,omitempty"`
	// Cost and Depth are those of the longest way to this call through calls whose values are not stored.
	Cost  time.Duration `cbor:"9,keyasint,omitempty"`
	Depth int           `cbor:"10,keyasint,omitempty"`
	// Losses counts the times that the values were lost while they were needed.
	Losses      int `cbor:"11,keyasint,omitempty"`
	LostRetries int `cbor:"12,keyasint,omitempty"`
	// Unpinned says that the call cannot run again, because the cluster's directory had no room for what that takes.
	Unpinned bool `cbor:"13,keyasint,omitempty"`
	// Outdated takes over the Sums while the values are gone because an input has been replaced.
	Outdated []string `cbor:"14,keyasint,omitempty"`
	// Began is when the attempt began that gave the first values.
	Began task.Instant `cbor:"15,keyasint,omitempty"`
	// Cause is set for a call that has Changed, if that may be due to its files or to those of an input's call.
	Cause string `cbor:"16,keyasint,omitempty"`
}

func (m *remake) madeBefore() bool { return m.Sums != nil || m.Outdated != nil }

func (m *remake) costly() bool { return m.Cost > maxCost || m.Depth > maxDepth }

// Product is the large values that an attempt has left: results, an exception, or the state that it has saved.
type Product struct {
	Task  task.ID `cbor:"1,keyasint"`
	Parts []Part  `cbor:"2,keyasint,omitempty"`
	// Sums is nil unless the attempt has succeeded.
	Sums        []string      `cbor:"3,keyasint,omitempty"`
	Took        time.Duration `cbor:"4,keyasint,omitempty"`
	LostRetries int           `cbor:"5,keyasint,omitempty"`
	Began       task.Instant  `cbor:"6,keyasint,omitempty"`
	// OtherFiles is the first [protocol.Product.OtherFiles] of the attempt's parts.
	OtherFiles string `cbor:"7,keyasint,omitempty"`
}

// Describe returns what to record with the end of an attempt, or nil if the end is of no concern to the table.
func (t *Table) Describe(id task.ID, ending *task.Ending, made []protocol.Product, lostRetries int) *Product {
	isLarge := func(v task.Value) bool { return v.Blob != "" }
	large := slices.ContainsFunc(made, func(p protocol.Product) bool { return slices.ContainsFunc(p.Values, isLarge) })
	succeeded, saved := ending.Cause == task.Succeeded, ending.Cause == task.Checkpointed
	if !large {
		c := t.Lineage.call(id)
		replacesLarge := c != nil && ((succeeded && c.madeBefore()) || ((succeeded || saved) && len(c.Parts) > 0))
		if !replacesLarge {
			return nil
		}
	}
	took := ending.Ended.Since(ending.Started)
	product := &Product{Task: id, Began: ending.Started, Took: took, LostRetries: lostRetries}
	for _, p := range made {
		product.OtherFiles = cmp.Or(product.OtherFiles, p.OtherFiles)
		for _, v := range p.Values {
			known := t.copies.values[protocol.ValueID{Job: id.Job, Name: v.Blob}]
			stored := !v.Held || (known != nil && known.stored)
			if isLarge(v) && (succeeded || stored) {
				product.Parts = append(product.Parts, Part{Name: v.Blob, Size: v.Size, Stored: stored})
			}
			if succeeded {
				product.Sums = append(product.Sums, sumOf(v))
			}
		}
	}
	if succeeded && product.Sums == nil {
		product.Sums = []string{""}
	}
	return product
}

func sumOf(v task.Value) string {
	if v.Blob == "" {
		return fmt.Sprint(len(v.Data), " ", crc32.ChecksumIEEE(v.Data))
	}
	if _, checksum, found := strings.Cut(v.Blob, "."); found {
		return fmt.Sprint(v.Size, " ", checksum)
	}
	return ""
}

// ApplyProduct takes what an attempt has left, just before the end of the attempt is applied.
func (l *Lineage) ApplyProduct(p *Product) {
	j := l.jobs[p.Task.Job]
	if j == nil {
		return
	}
	c := j.entry(p.Task.Ordinal)
	l.dropParts(c)
	c.Parts = slices.Clone(p.Parts)
	for _, part := range c.Parts {
		j.makers[part.Name] = c
	}
	if p.Sums == nil {
		return
	}
	c.Cost, c.Depth, c.LostRetries = p.Took, 1, p.LostRetries
	for _, input := range c.inputs() {
		if input.Role == remakeable && !input.costly() { // a costly input is being stored
			c.Cost, c.Depth = max(c.Cost, p.Took+input.Cost), max(c.Depth, 1+input.Depth)
		}
	}
	l.compare(c, p)
}

// compare decides whether the values that a call has just given count as its own.
func (l *Lineage) compare(c *call, p *Product) {
	if !c.madeBefore() {
		c.Sums, c.Began = p.Sums, p.Began
		return
	}
	if c.Outdated != nil {
		c.Sums, c.Outdated = c.Outdated, nil
	}
	known := !slices.Contains(c.Sums, "") && !slices.Contains(p.Sums, "")
	c.Changed, c.Cause = false, ""
	if known && slices.Equal(c.Sums, p.Sums) {
		return
	}
	if p.OtherFiles != "" {
		c.Cause = fmt.Sprint("task ", c.ordinal, " ", p.OtherFiles)
	}
	derived, beingRead := l.derivedFrom(c)
	c.Changed = c.Read || beingRead || c.Cause != ""
	for _, input := range c.inputs() {
		c.Changed, c.Cause = c.Changed || input.Changed, cmp.Or(c.Cause, input.Cause)
	}
	if c.Changed {
		return
	}
	c.Sums = p.Sums
	if j := c.job; known && len(j.Replaced) <= maxReplaced && !slices.Contains(j.Replaced, c.ordinal) {
		j.Replaced = append(j.Replaced, c.ordinal)
	}
	for _, d := range derived {
		l.dropParts(d)
		d.Sums, d.Outdated, d.Changed, d.Cause = nil, d.Sums, false, ""
		l.mark(d)
	}
}

// derivedFrom lists the calls whose values were made from those of a call, however indirectly. It also reports whether
// an attempt is under way that may have been given any of those values.
func (l *Lineage) derivedFrom(c *call) (derived []*call, beingRead bool) {
	seen := map[*call]bool{}
	for next := []*call{c}; len(next) > 0; next = next[1:] {
		for _, reader := range next[0].readers {
			beingRead = beingRead || l.cluster.Sent(reader.id())
			if reader.Sums != nil && !seen[reader] {
				seen[reader] = true
				next, derived = append(next, reader), append(derived, reader)
			}
		}
	}
	return derived, beingRead
}

// PassedOn takes an attempt of which something has outlasted it, although its call has given no value.
func (l *Lineage) PassedOn(id task.ID) {
	if c := l.call(id); c != nil {
		c.noteInputsRead()
	}
}

// noteInputsRead marks all that a call's values were made from as read.
func (c *call) noteInputsRead() {
	for next := c.inputs(); len(next) > 0; next = next[1:] {
		if input := next[0]; !input.Read {
			input.Read = true
			next = append(next, input.inputs()...)
		}
	}
}

// Reopen takes a call that is about to run again for its values, and lists the unfinished calls that take them.
// The caller then passes the call to [Lineage.Add].
func (l *Lineage) Reopen(id task.ID) (readers []task.Ordinal) {
	c := l.call(id)
	if c == nil {
		return nil
	}
	// A value without a checksum was handed over, and its reader may simply have used it up. That happens only once.
	if len(c.Parts) > 0 && strings.Contains(c.Parts[0].Name, ".") {
		c.Losses++
	}
	l.dropParts(c)
	for o, reader := range c.readers {
		if reader.Role == unfinished {
			readers = append(readers, o)
		}
	}
	slices.Sort(readers)
	return readers
}

// HasRun reports whether a call has given a large value before.
func (l *Lineage) HasRun(id task.ID) bool { return l.call(id) != nil && l.call(id).Sums != nil }

// FirstBegan is when the attempt began that first gave a call's values. It is 0 for a call that has given none.
func (l *Lineage) FirstBegan(id task.ID) task.Instant {
	if c := l.call(id); c != nil {
		return c.Began
	}
	return 0
}

// Fault says why nobody may have the values of a call that is done. It is empty for almost every call.
func (l *Lineage) Fault(id task.ID) string {
	switch c := l.call(id); {
	case c == nil || !c.Changed:
		return ""
	case c.Cause != "":
		return fmt.Sprintf("the value of task %d was lost with its worker, and running the call again did not give "+
			"the same value for certain: %s; give that call `reads` or lost_retries=0, "+
			"so that its value is stored at once", id.Ordinal, c.Cause)
	}
	return fmt.Sprintf("the value of task %d was lost with its worker after it had been used, "+
		"and running the call again did not give the same value; make the call repeatable, as with a seed, "+
		"or give it lost_retries=0 so that its value is stored at once", id.Ordinal)
}

// Replacements tells a job's owner of the lost values whose place a different value has taken.
func (l *Lineage) Replacements(id task.JobID) (notices []string) {
	j := l.jobs[id]
	if j == nil {
		return nil
	}
	for _, o := range j.Replaced[:min(len(j.Replaced), maxReplaced)] {
		notices = append(notices, fmt.Sprintf("the value of task %d was lost with its worker before it was used; "+
			"the call ran again and gave a different value, which has taken its place", o))
	}
	if len(j.Replaced) > maxReplaced {
		notices = append(notices, "the lost values of further calls have also been replaced by different ones")
	}
	return notices
}

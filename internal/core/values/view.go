package values

import (
	"cmp"
	"slices"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/core/sorted"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// View tells users what is held and what is moving. It changes nothing.
type View struct {
	table *Table
	names Names
}

// Names says what users call workers and tasks.
type Names interface {
	Host(placement.WorkerID) string
	TaskName(task.ID) string
}

// NewView returns a view that follows a table.
func NewView(table *Table, names Names) View { return View{table, names} }

// Worker describes all of one worker's values.
func (v View) Worker(id placement.WorkerID) api.Copies {
	sum := api.Copies{Transfers: []api.Transfer{}}
	if n := v.table.copies.nodes[id]; n != nil {
		for _, h := range n.holds {
			v.addCopy(&sum, h)
		}
		for _, name := range sortedIDs(n.wants) {
			sum.Transfers = append(sum.Transfers, v.transfer(n.wants[name]))
		}
	}
	return sum
}

// Job describes a job's results, arguments and files. It is nil if there are none.
func (v View) Job(id task.JobID) *api.Values {
	var names []protocol.ValueID
	for name := range v.table.copies.values {
		if name.Job == id {
			names = append(names, name)
		}
	}
	if j := v.table.Lineage.jobs[id]; j != nil {
		for name := range j.makers {
			names = append(names, protocol.ValueID{Job: id, Name: name})
		}
	}
	return v.describe(names)
}

// Call describes what a call takes while it is unfinished, and what it has given afterwards. It is nil if all of that
// is small.
func (v View) Call(id task.ID) *api.Values {
	c := v.table.Lineage.call(id)
	switch {
	case c == nil:
		return nil
	case c.Role == unfinished:
		return v.describe(c.takes())
	default:
		return v.describe(c.gives())
	}
}

// Fetches reports whether a worker is fetching something that a call takes.
func (v View) Fetches(worker placement.WorkerID, id task.ID) bool {
	n, c := v.table.copies.nodes[worker], v.table.Lineage.call(id)
	if n == nil || c == nil {
		return false
	}
	return slices.ContainsFunc(c.takes(), func(name protocol.ValueID) bool { return n.wants[name] != nil })
}

// AwaitsRemake reports whether an input of a call was lost, and is being made again.
func (v View) AwaitsRemake(id task.ID) bool {
	c := v.table.Lineage.call(id)
	return c != nil && slices.ContainsFunc(c.inputs(), (*call).beingRemade)
}

// Remakes counts a job's calls whose values were lost, and are being made again.
func (v View) Remakes(id task.JobID) (count int) {
	if j := v.table.Lineage.jobs[id]; j != nil {
		for _, c := range j.Calls {
			if c.beingRemade() {
				count++
			}
		}
	}
	return count
}

func (c *call) beingRemade() bool { return c.Role == unfinished && c.Sums != nil }

func (c *call) takes() (names []protocol.ValueID) {
	for _, name := range c.Blobs {
		names = append(names, protocol.ValueID{Job: c.job.id, Name: name})
	}
	for _, input := range c.inputs() {
		names = append(names, input.gives()...)
	}
	return names
}

func (c *call) gives() (names []protocol.ValueID) {
	for i := range c.Parts {
		names = append(names, c.idOf(&c.Parts[i]))
	}
	return names
}

// describe takes names in any order, and counts a repeated one once.
func (v View) describe(names []protocol.ValueID) *api.Values {
	answer, holders := &api.Values{}, map[placement.WorkerID]*api.Holder{}
	copiesOn := func(n *node) *api.Copies {
		if holders[n.id] == nil {
			none := api.Copies{Transfers: []api.Transfer{}}
			holders[n.id] = &api.Holder{Worker: uint32(n.id), Host: v.names.Host(n.id), Copies: none}
		}
		return &holders[n.id].Copies
	}
	// Until every worker has reported to this server, any value may be on one that has not.
	allKnown := v.table.server.Live && v.table.server.Awaited == 0
	slices.SortFunc(names, compareIDs)
	for _, name := range slices.Compact(names) {
		known := cmp.Or(v.table.copies.values[name], &value{})
		for _, h := range known.holders {
			v.addCopy(copiesOn(h.node), h)
		}
		for _, w := range known.wants {
			copies := copiesOn(w.node)
			copies.Transfers = append(copies.Transfers, v.transfer(w))
		}
		switch _, part := v.table.Lineage.result(name); {
		case part != nil && part.Stored:
			answer.StoredBytes += part.Size
		case part != nil && len(known.holders) == 0 && allKnown:
			answer.LostBytes += part.Size
		}
	}
	if len(holders) == 0 && answer.StoredBytes+answer.LostBytes == 0 {
		return nil
	}
	answer.Holders = []api.Holder{}
	for _, holder := range sorted.Values(holders) {
		answer.Holders = append(answer.Holders, *holder)
	}
	slices.SortStableFunc(answer.Holders, func(a, b api.Holder) int { return cmp.Compare(b.Bytes, a.Bytes) })
	return answer
}

func (v View) addCopy(sum *api.Copies, h *holder) {
	sum.Count++
	sum.Bytes += h.value.size
	if h.spilled {
		sum.SpilledBytes += h.value.size
	}
	if _, part := v.table.Lineage.result(h.value.id); part != nil && !part.Stored && len(h.value.holders) == 1 {
		sum.OnlyCopyBytes += h.value.size
	}
}

func (v View) transfer(w *want) api.Transfer {
	transfer := api.Transfer{Job: w.value.id.Job, Bytes: w.value.size, Source: api.NoSource}
	if maker, part := v.table.Lineage.result(w.value.id); maker != nil {
		transfer.Task, transfer.Bytes = v.names.TaskName(maker.id()), part.Size
	}
	if w.fromServer {
		transfer.Source = api.FromServer
	} else if w.source != nil {
		transfer.Source, transfer.From = api.FromWorker, v.names.Host(w.source.node.id)
	}
	return transfer
}

// Package placement decides which cores, memory and GPUs a task gets, or says why it gets none.
// Start with [Ledger]. It knows sizes only, not tasks or queues, and does no I/O.
package placement

import (
	"cmp"
	"container/list"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/task"
)

// WorkerID numbers a cluster's workers from 1.
type WorkerID uint32

// Size is what a worker has.
type Size struct {
	CPUs   int               `json:"cpus"`
	Mem    int64             `json:"mem"`
	GPUs   int               `json:"gpus"`
	Labels map[string]string `json:"labels,omitempty"`

	Pool string `json:"pool,omitempty"`
	// ForGPUs keeps off the tasks that neither want a GPU nor name the pool.
	ForGPUs bool `json:"for_gpus,omitempty"`
	// The ranks of one task stay among the workers of one Group, which is usually a block.
	Group string       `json:"group,omitempty"`
	End   task.Instant `json:"end,omitempty"` // when the worker leaves; 0 is never
	// MaxTasks caps the tasks on the worker, and each plain one then gets an equal part of its cores.
	MaxTasks int `json:"max_tasks,omitempty"`
	// MaxMPITasks caps the MPI tasks with a rank on the worker, and MaxGroupMPITasks those in its Group.
	MaxMPITasks      int `json:"max_mpi_tasks,omitempty"`
	MaxGroupMPITasks int `json:"max_group_mpi_tasks,omitempty"`
	// MaxProcesses caps the plain tasks and ranks on the worker, and Ulimit names the limit that asks for that.
	// The cap is an estimate, so it never keeps a task off an idle worker.
	MaxProcesses int    `json:"max_processes,omitempty"`
	Ulimit       string `json:"ulimit,omitempty"`
	// GPUEach gives a plain task that asks for no GPU a whole one, with an equal part of the cores.
	GPUEach bool `json:"gpu_each,omitempty"`

	Topology
}

// Share is what one worker gives to one task. Cores and GPUs are positions in the worker's own
// lists, in rank order, with equally many for each rank.
type Share struct {
	Worker WorkerID       `cbor:"1,keyasint"`
	Ranks  int            `cbor:"2,keyasint"`
	Cores  []int          `cbor:"3,keyasint"`
	Mem    int64          `cbor:"4,keyasint,omitempty"`
	GPUs   []int          `cbor:"5,keyasint,omitempty"`
	OfEach task.MilliGPUs `cbor:"6,keyasint,omitempty"` // how much of each entry of GPUs
	// MPI marks each share of an MPI task, and Leads the first of them.
	MPI   bool `cbor:"7,keyasint,omitempty"`
	Leads bool `cbor:"8,keyasint,omitempty"`
	// Borrowed lists those of Cores that a waiting task has lent. Their time is counted for that task.
	Borrowed []int `cbor:"9,keyasint,omitempty"`
}

// OfRank returns the cores and GPUs of one of the share's ranks.
func (s *Share) OfRank(local int) (cores, gpus []int) {
	part := func(all []int) []int {
		each := len(all) / s.Ranks
		return all[local*each : (local+1)*each]
	}
	return part(s.Cores), part(s.GPUs)
}

// Ledger counts what each worker has given out.
type Ledger struct {
	nodes map[WorkerID]*node
	all   []*node // by id
	// byFree holds the open nodes by their count of free cores, so a search skips the full ones.
	byFree    [][]*node
	freeCores int
	// gains orders nodes by when they last gained room, newest first.
	gains   list.List
	version Version
	// reshaped is when a worker last came, went, opened or closed.
	reshaped Version
	groups   map[string]*group // those with a cap
	// eased is when such a group last got a place back, which is room on all its workers.
	eased Version

	opened, reserved int // counts of nodes
	headroom         headroom

	aged task.Instant // when the nodes' time left was last worked out
}

// Version counts the changes that may have made room.
type Version uint64

// NewLedger returns a ledger with no workers.
func NewLedger() *Ledger {
	return &Ledger{nodes: map[WorkerID]*node{}, groups: map[string]*group{}, version: 1}
}

// Add enters a worker, closed. Ids must rise.
func (l *Ledger) Add(id WorkerID, size Size) {
	n := &node{
		id: id, size: size,
		coreUsers: make([]int16, size.CPUs), gpuUsed: make([]task.MilliGPUs, size.GPUs),
		freeCores: size.CPUs,
	}
	n.age(l.aged)
	l.joinGroup(n)
	n.gain = l.gains.PushBack(n)
	l.nodes[id] = n
	l.all = append(l.all, n)
	l.reshape()
	for len(l.byFree) <= size.CPUs {
		l.byFree = append(l.byFree, nil)
	}
}

// Remove forgets a worker, with its shares and any reservation that included it.
func (l *Ledger) Remove(id WorkerID) {
	l.SetOpen(id, false)
	n := l.nodes[id]
	l.gains.Remove(n.gain)
	l.leaveGroup(n)
	delete(l.nodes, id)
	position, _ := slices.BinarySearchFunc(l.all, id, func(other *node, id WorkerID) int { return cmp.Compare(other.id, id) })
	l.all = slices.Delete(l.all, position, position+1)
	l.reshape()
}

// ageing is how often the workers' time left is worked out. It is understated by as much.
const ageing = time.Second

// Advance lets time pass, which the workers that have an end run out of.
func (l *Ledger) Advance(now task.Instant) {
	if now.Since(l.aged) < ageing {
		return
	}
	l.aged = now
	for _, n := range l.all {
		if n.size.End == 0 {
			continue
		}
		if n.age(now); n.reservation != nil && n.reservation.stay > n.left {
			l.Unreserve(n.reservation)
		}
		l.reshape()
	}
}

// Admits reports whether a worker is of the right kind for a task, and has the time.
func (l *Ledger) Admits(id WorkerID, needs *task.Needs) bool { return l.nodes[id].admits(needs) }

// SetOpen says whether a worker may be given new shares.
func (l *Ledger) SetOpen(id WorkerID, open bool) {
	n := l.nodes[id]
	if n.open == open {
		return
	}
	if l.update(n, func() { n.open = open }); open {
		l.opened++
	} else {
		l.opened--
	}
	if n.reservation != nil {
		l.Unreserve(n.reservation)
	}
	l.reshape()
}

// RunOutOfSteps keeps off a worker, for good, the MPI tasks that may need a step of its Slurm job.
func (l *Ledger) RunOutOfSteps(id WorkerID) {
	n := l.nodes[id]
	if n.outOfSteps = true; n.reservation != nil {
		l.Unreserve(n.reservation)
	}
	l.reshape()
}

// Take counts shares as given out. It does not check for room, because after a restart a worker
// may report a share whose predecessor has ended but is not yet recorded.
func (l *Ledger) Take(shares []Share) { l.count(shares, 1) }

// Release undoes [Ledger.Take].
func (l *Ledger) Release(shares []Share) { l.count(shares, -1) }

func (l *Ledger) count(shares []Share, sign int) {
	for i := range shares {
		if n := l.nodes[shares[i].Worker]; n != nil {
			l.update(n, func() { n.count(&shares[i], sign) })
			if sign < 0 {
				l.gained(n)
			}
			if shares[i].Leads && n.group != nil {
				l.countInGroup(n, sign)
			}
		}
	}
}

// Holds reports whether a share lies within its worker.
func (l *Ledger) Holds(share *Share) bool {
	n := l.nodes[share.Worker]
	within := func(positions []int, size int) bool {
		return !slices.ContainsFunc(positions, func(p int) bool { return p < 0 || p >= size })
	}
	return n != nil && share.Ranks > 0 && within(share.Cores, n.size.CPUs) && within(share.GPUs, n.size.GPUs)
}

// UsedCores counts the cores that a worker has given out.
func (l *Ledger) UsedCores(id WorkerID) int {
	n := l.nodes[id]
	return n.size.CPUs - n.freeCores
}

// Used is the memory and the GPUs that a worker has given out.
func (l *Ledger) Used(id WorkerID) (mem int64, gpus task.MilliGPUs) {
	n := l.nodes[id]
	for _, used := range n.gpuUsed {
		gpus += used
	}
	return n.usedMem, gpus
}

// Shape changes whenever the answer of [Ledger.Obstacle] may have.
func (l *Ledger) Shape() Version { return l.reshaped }

// Validate checks the ledger against the shares that should be out.
func (l *Ledger) Validate(shares []Share) error {
	expected := NewLedger()
	for _, n := range l.all {
		expected.Add(n.id, n.size)
		expected.SetOpen(n.id, n.open)
	}
	expected.Take(shares)
	for _, n := range l.all {
		e := expected.nodes[n.id]
		if !slices.Equal(n.coreUsers, e.coreUsers) || !slices.Equal(n.gpuUsed, e.gpuUsed) || n.usedMem != e.usedMem {
			return fmt.Errorf("worker %d has given out cores %v, but its shares add up to %v", n.id, n.coreUsers, e.coreUsers)
		}
		if n.mpiTasks != e.mpiTasks || (n.group != nil && n.group.mpiTasks != e.group.mpiTasks) {
			return fmt.Errorf("the MPI tasks of worker %d or of its group are miscounted", n.id)
		}
	}
	if l.freeCores != expected.freeCores {
		return fmt.Errorf("%d cores are counted as free, but %d are", l.freeCores, expected.freeCores)
	}
	return nil
}

// update keeps byFree right across a change to a node.
func (l *Ledger) update(n *node, change func()) {
	if n.open {
		bucket := l.byFree[n.freeCores]
		last := bucket[len(bucket)-1]
		bucket[n.position], last.position = last, n.position
		l.byFree[n.freeCores] = bucket[:len(bucket)-1]
		l.freeCores -= n.freeCores
	}
	change()
	if n.open {
		n.position = len(l.byFree[n.freeCores])
		l.byFree[n.freeCores] = append(l.byFree[n.freeCores], n)
		l.freeCores += n.freeCores
	}
}

func (l *Ledger) gained(n *node) {
	l.version++
	n.gainedAt = l.version
	l.gains.MoveToFront(n.gain)
}

func (l *Ledger) reshape() {
	l.version++
	l.reshaped = l.version
}

// fullestFirst yields the open nodes with at least so many free cores.
func (l *Ledger) fullestFirst(cores int) iter.Seq[*node] {
	return func(yield func(*node) bool) {
		for free := cores; free < len(l.byFree); free++ {
			for _, n := range l.byFree[free] {
				if !yield(n) {
					return
				}
			}
		}
	}
}

// emptiestFirst yields the same nodes as fullestFirst, the other way round.
func (l *Ledger) emptiestFirst(cores int) iter.Seq[*node] {
	return func(yield func(*node) bool) {
		for free := len(l.byFree) - 1; free >= cores; free-- {
			for _, n := range l.byFree[free] {
				if !yield(n) {
					return
				}
			}
		}
	}
}

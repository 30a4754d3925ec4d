package scaling

import (
	"fmt"
	"slices"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/task"
)

// maxRehearsed bounds the tasks rehearsed in one pool. What lies beyond is found by a later one, once these blocks run.
const maxRehearsed = 500_000

// Outlook is all that a rehearsal starts from.
type Outlook struct {
	Pools  []*Supply
	Demand []Demand // in the order in which it would be placed
}

// Supply is a pool with its blocks.
type Supply struct {
	*Pool
	Pending []uint32 // blocks whose workers have yet to join, oldest first
	// Stalled are queued blocks that may never start. They hold no demand, but stay while there is any for their pool.
	Stalled []uint32
	// Room is how many more blocks it may have, and Affordable how many it may ask for now, successors too.
	Room, Affordable int
	Lacking          int      // blocks short of min_blocks
	Ending           []uint32 // blocks near their walltime that have no successor
	Free             []string // hosts of a shelf that may be asked for now
}

// Demand is some tasks with equal needs that have no room on the workers that there are.
type Demand struct {
	Needs task.Needs
	Count int
	Pools []string // that fit it, best first
	// Later says that the tasks are running, on a block that will end before they do.
	Later bool
}

// Plan is what to do.
type Plan struct {
	Requests []Request
	Unneeded []uint32 // pending blocks
	// Cramped names the pools that are at their limit while work waits for a block of theirs.
	Cramped []string
}

// Request asks for a block, to start at once or After another has ended.
type Request struct {
	Pool  string
	After uint32
	Host  string // of a shelf
}

// stage is a ledger of imaginary workers.
type stage struct {
	*placement.Ledger
	workers placement.WorkerID
	blocks  int
}

func newStage() *stage { return &stage{Ledger: placement.NewLedger()} }

func (s *stage) add(p *Pool, hope task.Needs) {
	for _, host := range p.hosts() {
		size := p.imagine(host, hope)
		size.Group = fmt.Sprint(s.blocks)
		s.workers++
		s.Add(s.workers, size)
		s.SetOpen(s.workers, true)
	}
	s.blocks++
}

// rehearsal is one pool's part.
type rehearsal struct {
	Supply
	plan   *Plan
	stage  *stage
	used   int // of Pending
	asked  int // new blocks
	placed int // tasks
}

// Rehearse places the demand on the pending blocks, and then on new ones.
// Its cost grows with the room in those, not with the demand.
func Rehearse(outlook Outlook) Plan {
	var plan Plan
	pools := map[string]*rehearsal{}
	for _, supply := range outlook.Pools {
		pools[supply.Name] = &rehearsal{Supply: *supply, plan: &plan, stage: newStage()}
	}
	for _, demand := range outlook.Demand {
		// Blocks that are already asked for come first, whichever pool they are of.
		for _, mayRequest := range []bool{false, true} {
			for _, name := range demand.Pools {
				if demand.Count > 0 {
					pools[name].take(&demand, mayRequest)
				}
			}
		}
	}
	for _, supply := range outlook.Pools {
		r := pools[supply.Name]
		for r.Lacking > 0 && r.Room > 0 && r.Affordable > 0 && (!r.Shelf() || len(r.Free) > 0) {
			host := ""
			if r.Shelf() {
				host = r.Free[0]
			}
			r.request(&Demand{}, host)
		}
		if r.placed < maxRehearsed {
			plan.Unneeded = append(plan.Unneeded, r.Pending[r.used:]...)
		}
		wantsPool := func(d Demand) bool { return d.Count > 0 && slices.Contains(d.Pools, r.Name) }
		if !slices.ContainsFunc(outlook.Demand, wantsPool) {
			plan.Unneeded = append(plan.Unneeded, r.Stalled...)
		}
	}
	return plan
}

// take lowers a demand by as many tasks as the pool has room for.
func (r *rehearsal) take(demand *Demand, mayRequest bool) {
	switch {
	case r.sized():
		r.fill(demand, mayRequest)
		return
	case !r.Shelf(): // one block will tell its size
		if mayRequest && len(r.Pending)+r.asked == 0 {
			r.request(demand, "")
		}
	case !mayRequest: // its pending hosts may be down, so they displace no block of another pool
		r.used = len(r.Pending)
		return
	default:
		for _, host := range r.Free {
			if r.suits(host, demand.Needs) && !r.request(demand, host) {
				break
			}
		}
	}
	if r.used = len(r.Pending); r.used+r.asked > 0 {
		demand.Count = 0
	}
}

func (r *rehearsal) fill(demand *Demand, mayRequest bool) {
	request := &placement.Request{Needs: demand.Needs}
	for demand.Count > 0 && r.placed < maxRehearsed {
		if shares := r.stage.Fit(request, 0); shares != nil {
			r.stage.Take(shares)
			demand.Count, r.placed = demand.Count-1, r.placed+1
			continue
		}
		if r.used < len(r.Pending) {
			r.used++
		} else if !mayRequest || !r.request(demand, "") {
			return
		}
		r.stage.add(r.Pool, demand.Needs)
	}
}

func (r *rehearsal) request(demand *Demand, host string) bool {
	request := Request{Pool: r.Name, Host: host}
	switch {
	case r.Affordable <= 0:
		return false
	case r.Room > 0 && !demand.Later:
		r.Room, r.Lacking = r.Room-1, r.Lacking-1
	case len(r.Ending) > 0:
		request.After, r.Ending = r.Ending[0], r.Ending[1:]
	default:
		if !demand.Later && !slices.Contains(r.plan.Cramped, r.Name) {
			r.plan.Cramped = append(r.plan.Cramped, r.Name)
		}
		return false
	}
	r.Free = slices.DeleteFunc(slices.Clone(r.Free), func(free string) bool { return free == host })
	r.Affordable, r.asked = r.Affordable-1, r.asked+1
	r.plan.Requests = append(r.plan.Requests, request)
	return true
}

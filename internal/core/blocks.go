package core

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/core/scaling"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/task"
)

// BlockID numbers a cluster's blocks from 1.
type BlockID uint32

// BlockState is where a block stands. The values are part of the journal's format and of the JSON.
type BlockState string

// The states. A block that Failed ended before any worker joined.
const (
	Requested BlockState = "requested" // the scheduler may or may not have it
	Queued    BlockState = "queued"
	Running   BlockState = "running"
	Releasing BlockState = "releasing"
	Ended     BlockState = "ended"
	Failed    BlockState = "failed"
)

// Over reports whether the scheduler is done with the block.
func (b BlockState) Over() bool { return b == Ended || b == Failed }

// keptBlocks is how many blocks that are over stay listed.
const keptBlocks = 200

// Block is what the journal keeps of a block. It is recorded before the scheduler is asked.
type Block struct {
	ID    BlockID    `cbor:"ID"`
	Tag   string     `cbor:"Tag"`
	Pool  *site.Pool `cbor:"Pool"`  // the recipe that it was made from, whatever the site file says now
	Host  string     `cbor:"Host"`  // of an ssh pool
	After BlockID    `cbor:"After"` // must end before this one starts
	Epoch uint32     `cbor:"Epoch"` // in which it was requested

	State       BlockState `cbor:"State"`
	SchedulerID string     `cbor:"SchedulerID"`
	Reason      string     `cbor:"Reason"`
	// Faulty says that it is being released because it can never start.
	Faulty bool `cbor:"Faulty"`
	// Stuck says that it is being released because no worker joined in time.
	Stuck bool `cbor:"Stuck,omitempty"`
	// Cleared says that its provider has removed what was made for it.
	Cleared bool `cbor:"Cleared"`

	Requested task.Instant `cbor:"Requested"`
	Started   task.Instant `cbor:"Started"`
	Joined    task.Instant `cbor:"Joined"`
	Ended     task.Instant `cbor:"Ended"`
	Paid      float64      `cbor:"Paid"` // node-seconds, once it is over
}

type block struct {
	Block
	Worked bool `cbor:"Worked"` // it has had a task
	// OutOfSteps says that its Slurm job allows no more steps, and Stepped that it allowed a task one.
	OutOfSteps bool `cbor:"OutOfSteps,omitempty"`
	Stepped    bool `cbor:"Stepped,omitempty"`

	mark        uint64    // of the record that requested it
	recipe      recipeSum // of Pool, once it has been asked for
	workers     map[placement.WorkerID]*worker
	waitingWord string       // the scheduler's latest reason, which is not worth a record
	lastQueued  task.Instant // when it was last seen not to have started
	stall       stall
	lastBusy    task.Instant
	unneeded    task.Instant // since when no rehearsal has used it
	lastManned  task.Instant // when it was last seen to have a worker
	unfitFor    string       // why it was released with no task done, while tasks waited
}

func (s *State) applyBlock(r *Block) {
	b := s.Blocks[r.ID]
	if b == nil {
		b, s.LastBlock = &block{}, r.ID
		put(&s.Blocks, r.ID, b)
	}
	if r.State.Over() && !b.State.Over() {
		put(&s.Paid, r.Pool.Name, s.Paid[r.Pool.Name]+r.Paid)
	}
	if b.Block = *r; !r.Cleared {
		return
	}
	cleared := someInOrder(s.Blocks, func(b *block) bool { return b.Cleared })
	for _, old := range cleared[:max(len(cleared)-keptBlocks, 0)] {
		delete(s.Blocks, old.ID)
	}
}

// changeBlock records a block as change leaves it.
func (s *State) changeBlock(b *block, change func(*Block)) {
	changed := b.Block
	if change(&changed); changed != b.Block {
		s.record(Record{Block: &changed})
	}
}

func (s *State) blockTagged(tag string) *block {
	for _, b := range s.Blocks {
		if b.Tag == tag {
			return b
		}
	}
	return nil
}

func (s *State) liveBlocks() []*block {
	return someInOrder(s.Blocks, func(b *block) bool { return !b.State.Over() })
}

// admit gives a new worker what its block's pool says of it, and learns from its size.
func (s *State) admit(identity *protocol.Identity) error {
	if identity.Tag == "" {
		return nil
	}
	b := s.blockTagged(identity.Tag)
	if b == nil || b.State.Over() {
		return fmt.Errorf("its block %s is no longer wanted", identity.Tag)
	}
	size := &identity.Size
	if b.Joined == 0 {
		s.learn(b, *size)
		s.beginMuster(b)
	}
	scaling.Confine(size, b.Pool)
	size.Group = b.Tag
	// A backlog of CPU tasks would fill each GPU block as it came, so that another was asked for.
	size.ForGPUs = b.Pool.HasGPUs && size.GPUs > 0 && slices.ContainsFunc(s.sitePools(), func(p *site.Pool) bool { return !p.HasGPUs })
	if b.Host != "" {
		size.Group = "pool " + b.Pool.Name // the hosts of a shelf may share an MPI task
	}
	b.lastBusy, b.lastManned = s.now, s.now
	s.changeBlock(b, func(b *Block) {
		if b.Joined == 0 && size.End != 0 && b.Pool.Walltime > 0 {
			b.Started = max(b.Requested, min(size.End.Add(protocol.LeaveMargin-b.Pool.Walltime), s.now))
		}
		b.Joined, b.Started = cmp.Or(b.Joined, s.now), cmp.Or(b.Started, s.now)
		if b.State != Releasing {
			b.State, b.Reason = Running, ""
		}
	})
	return nil
}

// release gives a block back. Only the server does so, which is why it never races with a dispatch.
func (s *State) release(b *block, reason string) {
	if b.State == Releasing || b.State.Over() {
		return
	}
	s.changeBlock(b, func(b *Block) { b.State, b.Reason = Releasing, reason })
	for _, w := range inOrder(b.workers) {
		s.tellToLeave(w)
	}
}

func (s *State) releaseAll(reason string) {
	for _, b := range s.liveBlocks() {
		s.release(b, reason)
	}
}

// Errand is a block that its provider is not yet done with.
type Errand struct {
	Block
	// Workers counts those that are connected.
	Workers int
	// Deserted says that its workers went unasked. Only the scheduler may know why.
	Deserted bool
	// Overdue asks for [State.BlockOverdue].
	Overdue bool
	AfterID string // the scheduler's id for Block.After, while that is live
	Exclude []string
}

// Errands lists what there is to submit, watch, cancel and clear. A block is submitted only once
// its record is safe, so that a crash never leaves an unknown one.
func (s *State) Errands() []Errand {
	var errands []Errand
	for _, b := range someInOrder(s.Blocks, func(b *block) bool { return !b.Cleared }) {
		if b.State == Requested && b.mark > s.committed {
			continue
		}
		errand := Errand{Block: b.Block, Deserted: b.State == Releasing && b.Reason == deserted, Overdue: s.overdue(b)}
		for _, w := range b.workers {
			if w.connected {
				errand.Workers++
			}
		}
		if earlier := s.Blocks[b.After]; earlier != nil && !earlier.State.Over() {
			errand.AfterID = earlier.SchedulerID
		}
		if b.State == Requested {
			errand.Exclude = slices.Sorted(maps.Keys(s.excluded))
		}
		errands = append(errands, errand)
	}
	return errands
}

// HasErrands reports whether any block is left for a provider to tend.
func (s *State) HasErrands() bool {
	for _, b := range s.Blocks {
		if !b.Cleared {
			return true
		}
	}
	return false
}

// Sighting is what a scheduler has said of a block that has not ended.
type Sighting struct {
	SchedulerID string
	Running     bool
	Ran         time.Duration
	Reason      string
	Stalled     bool
	Hopeless    bool
}

// BlockSeen takes news of a block that its scheduler has.
func (s *State) BlockSeen(id BlockID, seen Sighting) {
	b := s.Blocks[id]
	if b == nil || b.State.Over() {
		return
	}
	if b.waitingWord = seen.Reason; !seen.Running {
		b.lastQueued = s.now
	}
	b.noteStall(seen.Stalled, s.now)
	s.changeBlock(b, func(b *Block) {
		b.SchedulerID = cmp.Or(seen.SchedulerID, b.SchedulerID)
		if seen.Running {
			b.Started = cmp.Or(b.Started, s.now.Add(-seen.Ran))
		}
		switch {
		case b.State == Releasing || b.Joined != 0:
		case seen.Hopeless:
			b.State, b.Faulty, b.Reason = Releasing, true, "it can never start: "+seen.Reason
		case seen.Running:
			b.State = Running
		default:
			b.State = Queued
		}
	})
}

// BlockUnheard notes why there is no news of a block, which is no reason to think that it has gone.
func (s *State) BlockUnheard(id BlockID, why string) {
	if b := s.Blocks[id]; b != nil {
		b.waitingWord = why
	}
}

// BlockWithdrawn ends a block that was never submitted.
func (s *State) BlockWithdrawn(id BlockID, why string) {
	if b := s.Blocks[id]; b != nil && !b.State.Over() {
		s.changeBlock(b, func(b *Block) { b.State, b.Ended, b.Cleared, b.Reason = Ended, s.now, true, why })
	}
}

// BlockRefused takes a submission that made no block. One that is passing is waited out.
func (s *State) BlockRefused(id BlockID, words string, passing bool) {
	b := s.Blocks[id]
	if b == nil || b.State.Over() {
		return
	}
	s.noteFailure(b, words, passing)
	s.BlockRefusedToo(id, words, passing)
}

// BlockRefusedToo ends a block like the one of its pool that has just been refused. It is no further failure of the pool.
func (s *State) BlockRefusedToo(id BlockID, words string, passing bool) {
	if passing {
		s.BlockWithdrawn(id, words)
	} else if b := s.Blocks[id]; b != nil && !b.State.Over() {
		s.changeBlock(b, func(b *Block) { b.State, b.Ended, b.Cleared, b.Reason = Failed, s.now, true, words })
	}
}

// BlockEnd is what a scheduler has said of a block that has ended, and the end of its log.
type BlockEnd struct {
	How, Log string
	// Ran is 0 when the scheduler does not say, and the block is then charged the most that it may have run.
	Ran      time.Duration
	NeverRan bool
}

// BlockEnded takes the end of a block.
func (s *State) BlockEnded(id BlockID, end BlockEnd) {
	b, how, ran := s.Blocks[id], end.How, end.Ran
	if b == nil || b.State.Over() {
		return
	}
	for _, w := range inOrder(b.workers) {
		s.remove(w, task.Interrupted, "its block has ended: "+how)
	}
	state, reason := Ended, how
	switch {
	case b.Faulty || b.Stuck:
		state, reason = Failed, b.Reason
	case b.State == Releasing && b.Joined != 0 && b.Reason == deserted:
	case b.State == Releasing:
		reason = b.Reason
	case b.Joined == 0 && b.Epoch != s.Epoch && b.lastQueued == 0:
		// It may never have been submitted, or have found no server, which is no fault of its pool.
		if ran == 0 && b.SchedulerID != "" {
			ran = s.now.Since(cmp.Or(b.Started, b.Requested))
		}
	case b.Joined == 0:
		state, reason = Failed, withLog("it ended before any worker joined: "+how, end.Log)
		if ran == 0 && b.Started == 0 { // it may have run since it was last seen waiting
			ran = s.now.Since(cmp.Or(b.lastQueued, b.Requested))
		}
	}
	if state == Failed && !b.Stuck {
		s.noteFailure(b, reason, false)
	} else if state == Ended && b.Joined != 0 {
		s.noteWorth(b, how)
	}
	paid := b.paidBy(s.now)
	if end.NeverRan && b.Joined == 0 {
		paid = 0
	} else if ran > 0 {
		paid = b.paidFor(ran)
	}
	s.changeBlock(b, func(b *Block) { b.State, b.Reason, b.Ended, b.Paid = state, reason, s.now, paid })
	s.effects.Stays = append(s.effects.Stays, b.stayUntil(s.now))
}

// BlockCleared notes that nothing is left of a block that is over.
func (s *State) BlockCleared(id BlockID) {
	if b := s.Blocks[id]; b != nil {
		s.changeBlock(b, func(b *Block) { b.Cleared = true })
	}
}

func (b *Block) paidFor(ran time.Duration) float64 {
	if b.Pool.Walltime > 0 {
		ran = min(ran, b.Pool.Walltime)
	}
	return ran.Seconds() * float64(b.Pool.Nodes)
}

func (b *Block) paidBy(now task.Instant) float64 {
	switch {
	case b.State.Over():
		return b.Paid
	case b.Started == 0:
		return 0
	default:
		return b.paidFor(now.Since(b.Started))
	}
}

// noteBlocks ties a slot that opens to the blocks of its workers, which are several only on a shelf.
func (s *State) noteBlocks(sl *slot) {
	sl.Opened = s.Clock
	for _, share := range sl.Shares {
		w := s.Workers[share.Worker]
		sl.Block, sl.Joined = cmp.Or(sl.Block, w.Block), max(sl.Joined, w.Joined)
		if end := w.Size.End; end != 0 {
			sl.End = min(cmp.Or(sl.End, end), end)
		}
		if b := s.Blocks[w.Block]; b != nil {
			b.Worked = true
		}
	}
}

// noteUse counts a slot that closes to its pool.
func (s *State) noteUse(sl *slot) {
	if b := s.Blocks[sl.Block]; b != nil {
		b.lastBusy = s.now
		put(&s.Used, b.Pool.Name, s.Used[b.Pool.Name]+s.useOf(sl, s.Clock))
	}
}

func (s *State) useOf(sl *slot, now task.Instant) (nodeSeconds float64) {
	for _, share := range sl.Shares {
		if w := s.Workers[share.Worker]; w != nil {
			nodeSeconds += now.Since(sl.Opened).Seconds() * float64(len(share.Cores)-len(share.Borrowed)) / float64(w.Size.CPUs)
		}
	}
	return nodeSeconds
}

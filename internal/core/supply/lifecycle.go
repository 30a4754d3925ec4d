package supply

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/sorted"
	"github.com/sortie-hpc/sortie/internal/core/supply/scaling"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/site"
)

// This file takes a block from its request to its end, as its scheduler and its workers report.

// ActiveBlock is a block that its provider has yet to submit, watch, cancel or clear.
type ActiveBlock struct {
	Block
	// Workers counts the block's workers that are connected.
	Workers int
	// Deserted says that the workers went without being told to. Only the scheduler may know why.
	Deserted bool
	// Overdue asks the provider to call [Supply.BlockOverdue].
	Overdue bool
	// AfterID is the scheduler's id for Block.After, while that block is live.
	AfterID string
	// Exclude lists the hosts that the block should leave out.
	Exclude []string
}

// ActiveBlocks lists the blocks that providers have work to do for. A new block is listed only once its record is
// committed, so that a crash never leaves a block that no server knows of.
func (s *Supply) ActiveBlocks() (all []ActiveBlock) {
	listed := func(b *block) bool { return !b.Cleared && (b.State != Requested || b.mark <= s.server.Committed) }
	for _, b := range sorted.Where(s.Blocks.byID, listed) {
		active := ActiveBlock{
			Block: b.Block, Workers: s.cluster.Connected(b.ID), Overdue: s.overdue(b),
			Deserted: b.State == Releasing && b.Reason == workersGone,
		}
		if earlier := s.Blocks.ifLive(b.After); earlier != nil {
			active.AfterID = earlier.SchedulerID
		}
		if b.State == Requested {
			active.Exclude = s.Pools.excludedHosts()
		}
		all = append(all, active)
	}
	return all
}

// HasActiveBlocks reports whether any block has yet to be cleared.
func (s *Supply) HasActiveBlocks() bool {
	return len(sorted.Where(s.Blocks.byID, func(b *block) bool { return !b.Cleared })) > 0
}

// Admit puts the rules of its block's pool on a new worker, and learns from the worker's size.
// It returns the block if this is the block's first worker.
func (s *Supply) Admit(identity *protocol.Identity) (first *Block, err error) {
	if identity.Tag == "" {
		return nil, nil
	}
	b := s.Blocks.ifLive(s.Blocks.Tagged(identity.Tag))
	if b == nil {
		return nil, fmt.Errorf("its block %s is no longer wanted", identity.Tag)
	}
	size, now, changed := &identity.Size, s.server.Now, b.Block
	if b.Joined == 0 {
		first = &b.Block
		s.Pools.learn(b, *size)
		changed.Joined = now
		changed.Started = cmp.Or(b.Started, now)
		if size.End != 0 && b.Pool.Walltime > 0 {
			changed.Started = max(b.Requested, min(size.End.Add(protocol.LeaveMargin-b.Pool.Walltime), now))
		}
	}
	scaling.Confine(size, b.Pool)
	size.Group = b.Tag
	if b.Host != "" {
		size.Group = "pool " + b.Pool.Name // the hosts of an ssh pool may share an MPI task
	}
	// Without this rule, waiting CPU tasks would fill each GPU block as it came, and another would be requested.
	hasCPUPool := slices.ContainsFunc(s.Pools.all, func(p *site.Pool) bool { return !p.HasGPUs })
	size.ForGPUs = b.Pool.HasGPUs && size.GPUs > 0 && hasCPUPool
	b.lastBusy, b.lastHadWorkers = now, now
	if b.State != Releasing {
		changed.State, changed.Reason = Running, ""
	}
	s.Blocks.update(changed)
	return first, nil
}

// BlockStatus is what a scheduler has said of a block that has not ended.
type BlockStatus struct {
	SchedulerID string
	Running     bool
	Ran         time.Duration // how long the block has been running
	Reason      string
	Stalled     bool // waiting in line will not cure the Reason, although the Reason may pass
	Hopeless    bool // the block can never start
}

// BlockSeen takes the status of a block that its scheduler has.
func (s *Supply) BlockSeen(id BlockID, seen BlockStatus) {
	b, now := s.Blocks.ifLive(id), s.server.Now
	if b == nil {
		return
	}
	b.schedulerSays = seen.Reason
	b.stall = stall{first: cmp.Or(b.stall.first, now), last: now}
	if !seen.Stalled {
		b.stall = stall{}
	}
	changed := b.Block
	changed.SchedulerID = cmp.Or(seen.SchedulerID, b.SchedulerID)
	if seen.Running {
		changed.Started = cmp.Or(b.Started, now.Add(-seen.Ran))
	} else {
		b.lastQueued = now
	}
	switch {
	case b.State == Releasing || b.Joined != 0:
	case seen.Hopeless:
		changed.Faulty = true
		changed.State, changed.Reason = Releasing, "it can never start: "+seen.Reason
	case seen.Running:
		changed.State = Running
	default:
		changed.State = Queued
	}
	s.Blocks.update(changed)
}

// BlockUnheard notes why the scheduler has given no status for a block. The block is not taken to have ended.
func (s *Supply) BlockUnheard(id BlockID, why string) {
	if b := s.Blocks.byID[id]; b != nil {
		b.schedulerSays = why
	}
}

// BlockWithdrawn ends a block that was never submitted.
func (s *Supply) BlockWithdrawn(id BlockID, why string) { s.endUnsubmitted(id, Ended, why) }

// BlockRefused takes a scheduler's refusal of a block. A temporary refusal only delays the pool's next request.
func (s *Supply) BlockRefused(id BlockID, why string, temporary bool) {
	if b := s.Blocks.ifLive(id); b != nil {
		s.Pools.noteFailure(b, why, temporary)
		s.BlockRefusedToo(id, why, temporary)
	}
}

// BlockRefusedToo ends a block that was not submitted because a block of the same pool has just been refused.
// It does not count as a further failure of the pool.
func (s *Supply) BlockRefusedToo(id BlockID, why string, temporary bool) {
	if temporary {
		s.endUnsubmitted(id, Ended, why)
	} else {
		s.endUnsubmitted(id, Failed, why)
	}
}

func (s *Supply) endUnsubmitted(id BlockID, state BlockState, reason string) {
	if b := s.Blocks.ifLive(id); b != nil {
		changed := b.Block
		changed.State, changed.Reason = state, reason
		changed.Ended, changed.Cleared = s.server.Now, true
		s.Blocks.update(changed)
	}
}

// overdue reports whether a block is past its pool's start_timeout. Time during which there was no server for the
// workers to join does not count.
func (s *Supply) overdue(b *block) bool {
	timeout := s.Pools.rulesFor(b).StartTimeout
	return b.starting() && timeout > 0 && s.server.Since(max(b.Started, s.server.Begun)) > timeout
}

// BlockOverdue gives up a block whose [ActiveBlock] was Overdue. It takes the end of the block's log now, because
// canceling the block may remove the log.
func (s *Supply) BlockOverdue(id BlockID, log string) {
	b := s.Blocks.byID[id]
	if b == nil || !s.overdue(b) {
		return
	}
	reason := fmt.Sprintf("no worker joined within its pool's start_timeout of %s", s.Pools.rulesFor(b).StartTimeout)
	changed := b.Block
	changed.Stuck = true
	changed.State, changed.Reason = Releasing, withLog(reason, log)
	// The failure counts at once, or the next block would be requested while this one is being canceled.
	s.Pools.noteFailure(b, changed.Reason, false)
	s.Blocks.update(changed)
}

func withLog(reason, log string) string {
	if log == "" {
		return reason
	}
	return reason + "; its log ends: " + log
}

// BlockEnd is what a scheduler has said of a block that has ended, with the end of the block's log.
type BlockEnd struct {
	How, Log string
	// Ran is 0 when the scheduler does not say. The block is then charged for the longest that it may have run.
	Ran      time.Duration
	NeverRan bool
}

// BlockEnded takes the end of a block.
func (s *Supply) BlockEnded(id BlockID, end BlockEnd) {
	b := s.Blocks.ifLive(id)
	if b == nil {
		return
	}
	s.cluster.Remove(id, "its block has ended: "+end.How)
	changed := b.Block
	changed.State, changed.Reason = Ended, end.How
	switch {
	case b.Faulty || b.Stuck:
		changed.State, changed.Reason = Failed, b.Reason
	case b.State == Releasing && b.Joined != 0 && b.Reason == workersGone: // the scheduler's reason says more
	case b.State == Releasing:
		changed.Reason = b.Reason
	case b.Joined == 0 && b.Epoch != s.server.Epoch && b.lastQueued == 0:
		// The block may never have been submitted, or may have found no server. Its pool is not to blame.
		if end.Ran == 0 && b.SchedulerID != "" {
			end.Ran = s.server.Since(cmp.Or(b.Started, b.Requested))
		}
	case b.Joined == 0:
		changed.State, changed.Reason = Failed, withLog("it ended before any worker joined: "+end.How, end.Log)
		if end.Ran == 0 && b.Started == 0 { // the block may have run ever since it was last seen in the queue
			end.Ran = s.server.Since(cmp.Or(b.lastQueued, b.Requested))
		}
	}
	if changed.State == Failed && !b.Stuck {
		s.Pools.noteFailure(b, changed.Reason, false)
	} else if changed.State == Ended && b.Joined != 0 {
		s.Pools.noteUsefulness(b, end.How)
	}
	changed.Ended = s.server.Now
	switch {
	case end.NeverRan && b.Joined == 0:
	case end.Ran > 0:
		changed.Paid = b.cost(end.Ran)
	default:
		changed.Paid = b.PaidBy(s.server.Now)
	}
	s.Blocks.update(changed)
	s.cluster.NotePaid(&b.Block)
}

// BlockCleared notes that the provider has removed all that was made for a block that is over.
func (s *Supply) BlockCleared(id BlockID) {
	if b := s.Blocks.byID[id]; b != nil {
		changed := b.Block
		changed.Cleared = true
		s.Blocks.update(changed)
	}
}

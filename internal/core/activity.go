package core

import (
	"cmp"
	"slices"
	"structs"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Activity is where time went. The core reports each piece as it ends, and keeps none.
type Activity struct {
	Spans []Span
	Stays []Stay
}

// Span is the time of one attempt on neighbouring cores of one worker. Its layout is part of the format.
type Span struct {
	_ structs.HostLayout
	// Noted is when the server learnt of its end, which may be much later.
	From, To, Noted task.Instant

	Job     task.JobID
	Ordinal task.Ordinal
	Step    uint32
	Worker  placement.WorkerID

	// These describe the whole attempt, and only its first span has them.
	Width, Ranks      uint32  // its cores and ranks
	CPU, Mem, PeakMem float32 // seconds used, bytes reserved and bytes used

	Core, Cores uint16
	// Attempts is above 1 where very short ones that followed each other were joined.
	Attempts uint16
	Outcome  Outcome
	// Borrowed says that a waiting task had lent these cores, so that its span covers them too.
	Borrowed bool
	GPUs     float32 // of the whole attempt too
}

// Outcome is how a span ended. The values are part of the format.
type Outcome uint8

// The outcomes.
const (
	SpanDone Outcome = iota
	SpanFailed
	SpanCanceled
	SpanCutOff // by the end of its worker or block, with its work lost
	SpanRunning
)

func outcomeOf(cause task.Cause) Outcome {
	switch cause {
	case task.Succeeded, task.Checkpointed:
		return SpanDone
	case task.Stopped:
		return SpanCanceled
	case task.Lost, task.Interrupted, task.CheckpointFailed, task.OutlastsBlocks, task.OutOfSteps:
		return SpanCutOff
	default:
		return SpanFailed
	}
}

// Stay is the time of a worker, or with Worker 0 the paid time of a block. Its JSON is part of the format.
type Stay struct {
	Worker placement.WorkerID `json:"worker,omitempty"`
	Block  BlockID            `json:"block,omitempty"`
	Pool   string             `json:"pool,omitempty"`
	Host   string             `json:"host,omitempty"`
	Cores  int                `json:"cores,omitempty"` // of a worker
	Nodes  int                `json:"nodes,omitempty"` // of a block
	From   task.Instant       `json:"from"`
	To     task.Instant       `json:"to"`
}

// spansOf adds a span for each row of neighbouring cores in an attempt's slot.
func spansOf(spans []Span, a *attempt, span Span) []Span {
	sl, first := a.slot, len(spans)
	span.Job, span.Ordinal, span.Step = sl.Job, a.Ordinal, uint32(sl.Step)
	whole := span
	span.CPU, span.PeakMem = 0, 0
	for _, share := range sl.Shares {
		whole.Ranks, whole.Mem = whole.Ranks+uint32(share.Ranks), whole.Mem+float32(share.Mem)
		whole.GPUs += float32(len(share.GPUs)) * float32(share.OfEach) / float32(task.WholeGPU)
		for i, core := range share.Cores {
			whole.Width++
			borrowed := share.Borrows(core)
			if i > 0 && core == share.Cores[i-1]+1 && borrowed == span.Borrowed {
				spans[len(spans)-1].Cores++
				continue
			}
			span.Worker, span.Core, span.Cores, span.Borrowed = share.Worker, uint16(core), 1, borrowed
			spans = append(spans, span)
		}
	}
	if !sl.Shares[0].MPI {
		whole.Ranks = 0
	}
	lead := &spans[first]
	whole.Worker, whole.Core, whole.Cores, whole.Attempts = lead.Worker, lead.Core, lead.Cores, 1
	whole.Borrowed = lead.Borrowed
	*lead = whole
	return spans
}

// noteSpans takes the worker's times, which hold through an absence of the server. Where its clock
// is plainly off, the attempt is taken to have followed the last in its slot at once.
func (s *State) noteSpans(a *attempt, ending *task.Ending) {
	sl, from := a.slot, ending.Started
	if free := max(sl.Opened, sl.lastEnd); from < free || ending.Ended > s.now {
		from = free
	}
	to := min(from.Add(max(ending.Ended.Since(ending.Started), 0)), s.now)
	sl.lastEnd = to
	outcome := outcomeOf(ending.Cause)
	if outcome == SpanCutOff && s.draining {
		outcome = SpanCanceled // no other flags would have saved it
	}
	for _, share := range a.slot.Shares {
		if w := s.Workers[share.Worker]; w != nil {
			w.lastBusy = max(w.lastBusy, to)
		}
	}
	s.effects.Spans = spansOf(s.effects.Spans, a, Span{
		From: from, To: to, Noted: s.now, Outcome: outcome, CPU: float32(ending.CPUTime.Seconds()), PeakMem: float32(ending.PeakMem),
	})
}

// lastKnown is when a worker was last known to be there. One that is found gone after a restart may have gone days ago.
func (s *State) lastKnown(w *worker) task.Instant {
	if w.Joined <= s.lastEpochEnd && !w.heard {
		return s.lastEpochEnd
	}
	return s.now
}

// clockPause bounds how much paid time a server's death can take out of the accounts.
const clockPause = 5 * time.Second

// NoteTime records the time alone, if anything is running.
func (s *State) NoteTime() {
	if s.now > s.Clock && (len(s.Slots) > 0 || slices.ContainsFunc(s.liveBlocks(), func(b *block) bool { return b.Started != 0 })) {
		s.record(Record{})
	}
}

func (w *worker) stayUntil(to task.Instant) Stay {
	return Stay{Worker: w.ID, Block: w.Block, Pool: w.Size.Pool, Host: w.Host, Cores: w.Size.CPUs, From: w.Joined, To: max(to, w.lastBusy)}
}

func (b *Block) stayUntil(now task.Instant) Stay {
	paid := time.Duration(b.paidBy(now) / float64(b.Pool.Nodes) * float64(time.Second))
	from := cmp.Or(b.Started, now.Add(-paid))
	return Stay{Block: b.ID, Pool: b.Pool.Name, Nodes: b.Pool.Nodes, From: from, To: from.Add(paid)}
}

// Ongoing returns the activity that has not ended, and the time up to which it is known.
func (s *State) Ongoing() (ongoing Activity, now task.Instant) {
	now = s.knownUntil()
	for _, sl := range s.Slots {
		ongoing.Spans = spansOf(ongoing.Spans, sl.Attempts[0], Span{From: sl.Since, To: now, Outcome: SpanRunning})
	}
	for _, w := range s.Workers {
		ongoing.Stays = append(ongoing.Stays, w.stayUntil(now))
	}
	for _, b := range s.liveBlocks() {
		ongoing.Stays = append(ongoing.Stays, b.stayUntil(now))
	}
	return ongoing, now
}

package core

import (
	"cmp"
	"structs"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/cause"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/core/supply"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Activity is where the time went. The core reports each piece as it ends, and keeps none.
type Activity struct {
	Intervals []Interval
	Uptimes   []Uptime
}

// Interval is the time that one attempt spent on neighbouring cores of one worker. Its layout is part of the format.
type Interval struct {
	_ structs.HostLayout
	// Noted is when the server learnt of the end, which may be much later than To.
	From, To, Noted task.Instant

	Job     task.JobID
	Ordinal task.Ordinal
	Step    uint32
	Worker  placement.WorkerID

	// These, and GPUs, describe the whole attempt. Only the first of an attempt's intervals has them.
	Width, Ranks      uint32  // the attempt's cores and MPI ranks
	CPU, Mem, PeakMem float32 // seconds used, bytes reserved and bytes used

	Core, Cores uint16
	// Attempts is above 1 where very short consecutive attempts were merged.
	Attempts uint16
	Outcome  Outcome
	// Borrowed says that a waiting task had lent these cores, so that the interval of that task covers them too.
	Borrowed bool
	GPUs     float32
}

// Outcome is how an attempt ended. The values are part of the format.
type Outcome uint8

// The outcomes.
const (
	IntervalDone Outcome = iota
	IntervalFailed
	IntervalCanceled
	IntervalCutOff // by the end of its worker or block, so that its work was lost
	IntervalRunning
)

func outcomeOf(cause task.Cause) Outcome {
	switch cause {
	case task.Succeeded, task.Checkpointed:
		return IntervalDone
	case task.Stopped:
		return IntervalCanceled
	case task.Lost, task.Interrupted, task.CheckpointFailed, task.OutlastsBlocks, task.OutOfSteps, task.InputLost:
		return IntervalCutOff
	default:
		return IntervalFailed
	}
}

// Uptime is the time that a worker was up, or with Worker 0 the paid time of a block. Its JSON is part of the format.
type Uptime struct {
	Worker placement.WorkerID `json:"worker,omitempty"`
	Block  supply.BlockID     `json:"block,omitempty"`
	Pool   string             `json:"pool,omitempty"`
	Host   string             `json:"host,omitempty"`
	Cores  int                `json:"cores,omitempty"` // of a worker
	Nodes  int                `json:"nodes,omitempty"` // of a block
	From   task.Instant       `json:"from"`
	To     task.Instant       `json:"to"`
}

// appendIntervals adds an interval for each group of neighbouring cores in an attempt's slot. The given interval has
// the times, the outcome and what the whole attempt used.
func appendIntervals(list []Interval, a *attempt, given Interval) []Interval {
	sl, first := a.slot, len(list)
	piece := Interval{
		From: given.From, To: given.To, Noted: given.Noted, Outcome: given.Outcome,
		Job: sl.Job, Ordinal: a.Ordinal, Step: uint32(sl.job.batchOf(a.Ordinal).Step), Cores: 1,
	}
	for _, share := range sl.Shares {
		for i, core := range share.Cores {
			borrowed := share.Borrows(core)
			if i > 0 && core == share.Cores[i-1]+1 && borrowed == piece.Borrowed {
				list[len(list)-1].Cores++
				continue
			}
			piece.Worker, piece.Core, piece.Borrowed = share.Worker, uint16(core), borrowed
			list = append(list, piece)
		}
		if share.MPI {
			list[first].Ranks += uint32(share.Ranks)
		}
	}
	var held cause.Holding
	sl.countInto(&held, 1)
	whole := &list[first]
	whole.Attempts = 1
	whole.CPU, whole.PeakMem = given.CPU, given.PeakMem
	whole.Width, whole.Mem = uint32(held.Cores), float32(held.Mem)
	whole.GPUs = float32(held.GPUs) / float32(task.WholeGPU)
	return list
}

// noteIntervals reports the time of an attempt that has ended. It takes the worker's times, which stay true while the
// server is away. If the worker's clock is plainly off, the attempt is taken to have directly followed the last one.
func (at *Attempts) noteIntervals(a *attempt, ending *task.Ending) {
	sl, from, now := a.slot, ending.Started, at.server.Now
	if free := max(sl.Opened, sl.lastEnd); from < free || ending.Ended > now {
		from = free
	}
	sl.lastEnd = min(from.Add(max(ending.Ended.Since(ending.Started), 0)), now)
	outcome := outcomeOf(ending.Cause)
	if outcome == IntervalCutOff && at.server.Draining {
		outcome = IntervalCanceled // no choice of flags would have saved the attempt
	}
	for _, share := range sl.Shares {
		if w := at.workers.byID[share.Worker]; w != nil {
			w.lastBusy = max(w.lastBusy, sl.lastEnd)
		}
	}
	at.out.effects.Intervals = appendIntervals(at.out.effects.Intervals, a, Interval{
		From: from, To: sl.lastEnd, Noted: now, Outcome: outcome,
		CPU: float32(ending.CPUTime.Seconds()), PeakMem: float32(ending.PeakMem),
	})
}

func workerUptime(w *worker, until task.Instant) Uptime {
	return Uptime{
		Worker: w.ID, Block: w.Block, Pool: w.Size.Pool, Host: w.Host, Cores: w.Size.CPUs,
		From: w.Joined, To: max(until, w.lastBusy),
	}
}

func blockUptime(b *supply.Block, until task.Instant) Uptime {
	paid := time.Duration(b.PaidBy(until) / float64(b.Pool.Nodes) * float64(time.Second))
	from := cmp.Or(b.Started, until.Add(-paid))
	return Uptime{Block: b.ID, Pool: b.Pool.Name, Nodes: b.Pool.Nodes, From: from, To: from.Add(paid)}
}

// Ongoing returns the activity that has not ended, and the time up to which it is known.
func (s *Status) Ongoing() (ongoing Activity, now task.Instant) {
	now = s.server.KnownUntil()
	for _, sl := range s.slots.byID {
		running := Interval{From: sl.Since, To: now, Outcome: IntervalRunning}
		ongoing.Intervals = appendIntervals(ongoing.Intervals, sl.Attempts[0], running)
	}
	for _, w := range s.workers.byID {
		ongoing.Uptimes = append(ongoing.Uptimes, workerUptime(w, now))
	}
	for _, b := range s.supply.Blocks() {
		if !b.State.Over() {
			ongoing.Uptimes = append(ongoing.Uptimes, blockUptime(&b, now))
		}
	}
	return ongoing, now
}

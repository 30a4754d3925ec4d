package core

import (
	"slices"

	"github.com/sortie-hpc/sortie/internal/core/conditions"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/core/sorted"
	"github.com/sortie-hpc/sortie/internal/core/supply"
	"github.com/sortie-hpc/sortie/internal/core/values"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Attempts takes what workers report about their attempts. When every part of an attempt has ended, it judges the
// ending, adds the attempt to the history, and records the end.
type Attempts struct {
	server     *conditions.Server
	out        *recorder
	ledger     *placement.Ledger
	pools      *supply.Pools
	jobs       *Jobs
	jobTable   *jobTable
	workers    *workerTable
	slots      *slotTable
	segments   *segments
	exclusions *exclusions
	limits     *rangedLimits
	values     *values.Table
	locality   *locality

	past Past // the last attempt that went into the history, whose lists the next one reuses
}

// Report takes the end of a worker's part of an attempt.
func (at *Attempts) Report(from placement.WorkerID, report *protocol.Report) {
	if a := at.slots.attempts.at(report.Attempt); a != nil && a.partOn(from) >= 0 {
		at.endPart(a, a.partOn(from), report)
	} else {
		at.out.promise(from, protocol.Order{Ack: report.Attempt})
	}
}

// reportFor stands in for a worker that will send no report of its part.
func (at *Attempts) reportFor(a *attempt, worker placement.WorkerID, ending task.Ending) {
	ending.Started = a.slot.Since
	at.endPart(a, a.partOn(worker), &protocol.Report{Attempt: a.ID, Ending: ending})
}

// resume brings back what a restart has forgotten about the attempts that are under way.
func (at *Attempts) resume() {
	for _, sl := range sorted.Values(at.slots.byID) {
		sl.job.scoreOn(sl.Shares[0].Worker) // or a bad node could be compared with no other until some task ends
		for _, share := range sl.Shares {
			if host, gone := sl.GoneHosts[share.Worker]; gone {
				at.reportFor(sl.Attempts[0], share.Worker, task.Ending{
					Cause: task.Lost, Reason: "its worker on " + host + " was lost", Ended: at.server.Now,
				})
			}
		}
	}
}

func (at *Attempts) endPart(a *attempt, part int, report *protocol.Report) {
	if len(a.slot.Shares) == 1 {
		at.end(a, report)
		return
	}
	if a.hasReported(part) {
		return
	}
	if a.reports == nil {
		a.reports = make([]*protocol.Report, len(a.slot.Shares))
	}
	wasStopping := a.mustStop()
	a.reports[part] = report
	if !slices.Contains(a.reports, nil) {
		at.end(a, a.reports...)
	} else if a.mustStop() && !wasStopping {
		a.repeatOrders(at.out) // the other ranks would hang, waiting for the dead one
	}
}

// end records the end of an attempt, from one report for each of its parts.
func (at *Attempts) end(a *attempt, reports ...*protocol.Report) {
	sl, j, past := a.slot, a.slot.job, &at.past
	*past = Past{Hosts: past.Hosts[:0], Products: emptied(past.Products)}
	past.Previous, _ = j.pastOf(a.Ordinal)
	endings := make([]task.Ending, 0, 1)
	for part, report := range reports {
		past.Hosts = append(past.Hosts, at.workers.hostOf(sl, sl.Shares[part].Worker))
		past.Products = append(past.Products, report.Product)
		endings = append(endings, report.Ending)
	}
	past.Ending, past.Decider = task.Combine(endings)
	ending := &past.Ending
	minTime := at.judge(a, ending)
	at.limits.noteEnding(a, ending)
	if sl.queue != nil && ending.Cause != task.InputLost {
		sl.queue.learn(ending.Ended.Since(ending.Started))
	}
	if a.service() == nil && len(sl.Shares) == 1 && !a.growsAfter(ending.Cause) {
		at.exclusions.noteEnding(j, at.workers.byID[sl.Shares[0].Worker], ending)
	}
	at.noteIntervals(a, ending)
	ref := at.segments.history.Add(j.ID, a.ID, past)
	at.restateOutput(j.ID, past)
	// A task that was due again, and whose results are still its own, keeps the attempt that has its output.
	unchanged := ending.Skipped && ending.Version != 0 && ending.Version == j.versionOf(a.Ordinal) && past.Previous != 0
	if unchanged {
		ref = past.Previous
	}
	if ending.Version != 0 && ending.Cause == task.Succeeded {
		at.out.record(Record{Made: &made{Task: task.ID{Job: j.ID, Ordinal: a.Ordinal}, Version: ending.Version}})
	}
	r := ended{Attempt: a.ID, Cause: ending.Cause, Ref: ref, MinTime: minTime}
	id := task.ID{Job: j.ID, Ordinal: a.Ordinal}
	product := at.values.Describe(id, ending, past.Products, sl.lostRetries(sl.firstStep()))
	at.out.record(Record{Ended: appendRef(&at.out.effects.ends, r), Product: product})
	if product != nil {
		at.values.Made(id, sl.Shares, past.Products)
		at.locality.noteEnd(a)
	}
	at.limits.sortQueues()
	if j.Attached {
		j.backlog.add(len(j.Finished), past)
	}
	if ending.Skipped && !unchanged {
		at.out.record(Record{Skipped: j.ID})
	}
	noteStayed(at.out, j, a.Ordinal, ending.Stayed)
	if ending.Doubtful {
		at.out.record(Record{Doubted: &task.ID{Job: j.ID, Ordinal: a.Ordinal}})
	}
	for _, share := range sl.Shares {
		at.out.promise(share.Worker, protocol.Order{Ack: a.ID})
	}
}

// NoteOutput keeps the segment that holds some output for as long as the output's job is kept.
func (at *Attempts) NoteOutput(id task.JobID, ref protocol.Ref) {
	if _, known := slices.BinarySearch(at.jobTable.byID[id].Segments, ref.Segment()); !known {
		at.out.record(Record{Stored: &stored{id, ref.Segment()}})
	}
}

// restateOutput names the segments of an attempt's output again, in the commit of the attempt's end.
// A repair that saves the end then also saves the output.
func (at *Attempts) restateOutput(id task.JobID, past *Past) {
	var last protocol.Segment
	for i := range past.Products {
		for _, chunk := range slices.Concat(past.Products[i].Stdout.Chunks, past.Products[i].Stderr.Chunks) {
			if segment := chunk.Ref.Segment(); chunk.Ref != 0 && segment != last {
				last = segment
				at.out.record(Record{Stored: &stored{id, segment}})
			}
		}
	}
}

// Postpone notes that a worker's part of an attempt has ended, and that its report must wait for room on the disk.
func (at *Attempts) Postpone(id protocol.AttemptID, worker placement.WorkerID) {
	if a := at.slots.attempts.at(id); a != nil {
		put(&a.postponed, worker, true)
	}
}

// Recalled takes a worker's answer to a recall: which attempts it gives back, and which had already started.
func (at *Attempts) Recalled(from placement.WorkerID, answer *protocol.Recalled) {
	foreign := func(id protocol.AttemptID) bool {
		a := at.slots.attempts.at(id)
		return a == nil || len(a.slot.Shares) > 1 || a.partOn(from) != 0
	}
	at.giveBack(slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(answer.Returned))), foreign), false)
	for _, id := range answer.Kept {
		if !foreign(id) && at.slots.attempts.at(id).Withdrawn {
			at.out.record(Record{Spared: id})
		}
	}
}

// giveBack returns attempts to their queues without counting them as tries.
func (at *Attempts) giveBack(attempts []protocol.AttemptID, suspect bool) {
	if len(attempts) > 0 {
		at.out.record(Record{Returned: &returned{attempts, suspect}})
	}
}

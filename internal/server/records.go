package server

import (
	"math"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// pageRecordBytes keeps an answer short, as workers hear that their records were read only with the next question.
const pageRecordBytes = 1 << 20

// logRecords holds the log records of calls until their job's reader has had them. It needs no bound of its
// own, as a worker sends only so much until it hears of that. The loop owns it.
type logRecords struct {
	cursor uint64 // of the latest batch
	unread map[task.JobID][]recordBatch
}

type recordBatch struct {
	api.Records
	cursor   uint64
	finished int // how many results its job had when it came, none of which can be its calls'
	from     *link
}

// recordJobs is what [logRecords] asks of the core.
type recordJobs interface {
	Attended(job task.JobID, patience time.Duration) bool
	Finished(job task.JobID, cursor int) []task.Ordinal
}

// newLogRecords counts from beyond every cursor of an earlier epoch, so that such a one passes over nothing.
func newLogRecords(epoch uint32) logRecords {
	return logRecords{cursor: uint64(epoch) << 40, unread: map[task.JobID][]recordBatch{}}
}

func (r *logRecords) add(jobs recordJobs, from *link, records *protocol.Records) {
	job, batch := records.Job, recordBatch{Records: records.Batch, from: from}
	if !jobs.Attended(job, protocol.RecordsTimeout) {
		batch.confirm(job)
		return
	}
	r.cursor++
	batch.cursor, batch.finished = r.cursor, len(jobs.Finished(job, 0))
	r.unread[job] = append(r.unread[job], batch)
}

// confirm need not reach a link that has broken, as its worker sends the batch again on the next.
func (b *recordBatch) confirm(job task.JobID) {
	b.from.send(item{recordsRead: &protocol.RecordsRead{Job: job, Stream: b.Stream, End: b.End()}})
}

// confirm drops the batches up to a cursor, and tells their workers.
func (r *logRecords) confirm(job task.JobID, cursor uint64) {
	batches := r.unread[job]
	for len(batches) > 0 && batches[0].cursor <= cursor {
		batches[0].confirm(job)
		batches[0], batches = recordBatch{}, batches[1:]
	}
	if len(batches) == 0 {
		delete(r.unread, job)
	} else {
		r.unread[job] = batches
	}
}

// page returns a job's oldest records, and the cursor after them, which with none is the given one.
// Only its results before safe may go with them, as the others may have records that did not fit.
func (r *logRecords) page(job task.JobID, cursor uint64) (records []api.Records, next uint64, safe int) {
	size := 0
	for _, batch := range r.unread[job] {
		if size >= pageRecordBytes {
			return records, cursor, batch.finished
		}
		records, cursor = append(records, batch.Records), batch.cursor
		size += batch.Size()
	}
	return records, cursor, math.MaxInt
}

// dropUnread lets go of the records of jobs that have lost their reader.
func (r *logRecords) dropUnread(jobs recordJobs) {
	for job := range r.unread {
		if !jobs.Attended(job, protocol.RecordsTimeout) {
			r.confirm(job, r.cursor)
		}
	}
}

// Package relay passes data between workers and clients that the server holds only in memory and never records:
// the log records of Python calls ([Records]), the stacks of running tasks ([Stacks]), and the standard input of
// `sortie run` ([Stdin]). After a restart of the server, the side that has the data sends it again.
package relay

import (
	"math"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/server/links"
	"github.com/sortie-hpc/sortie/internal/task"
)

// pageRecordBytes keeps a page short, as workers hear that their records were read only when the next is asked for.
const pageRecordBytes = 1 << 20

// Jobs is what [Records] needs of the cluster's state.
type Jobs interface {
	Attended(job task.JobID, within time.Duration) bool
	Finished(job task.JobID, cursor int) []task.Ordinal
}

// Records holds the log records of calls until their job's client has had them. It needs no limit of its own,
// because a worker sends only so much until it hears that its records were read. The server's loop owns it.
type Records struct {
	jobs   Jobs
	cursor uint64 // of the latest batch
	unread map[task.JobID][]recordBatch
}

type recordBatch struct {
	api.Records
	cursor uint64
	// earlierResults is how many results the job had when the batch came. None of those belongs to the batch's calls.
	earlierResults int
	from           *links.Link
}

// NewRecords counts from beyond every cursor of an earlier epoch, so that a client with such a cursor skips nothing.
func NewRecords(jobs Jobs, epoch uint32) *Records {
	return &Records{jobs: jobs, cursor: uint64(epoch) << 40, unread: map[task.JobID][]recordBatch{}}
}

// Add keeps records from a worker, or drops them if their job has no client.
func (r *Records) Add(from *links.Link, records *protocol.Records) {
	job, batch := records.Job, recordBatch{Records: records.Batch, from: from}
	if !r.jobs.Attended(job, protocol.RecordsTimeout) {
		batch.confirm(job)
		return
	}
	r.cursor++
	batch.cursor = r.cursor
	batch.earlierResults = len(r.jobs.Finished(job, 0))
	r.unread[job] = append(r.unread[job], batch)
}

// confirm lets the worker forget a batch. If the link has broken, the worker sends the batch again on its next link.
func (b *recordBatch) confirm(job task.JobID) {
	read := protocol.RecordsRead{Job: job, Stream: b.Stream, End: b.End()}
	b.from.Send(&protocol.ToWorker{RecordsRead: []protocol.RecordsRead{read}})
}

// Page drops a job's records up to a client's cursor, and returns the oldest of the rest and the cursor after them.
// Only the job's first maxResults results may go with the page, as later results may have records that did not fit.
func (r *Records) Page(job task.JobID, cursor uint64) (records []api.Records, next uint64, maxResults int) {
	r.drop(job, cursor)
	size := 0
	for _, batch := range r.unread[job] {
		if size >= pageRecordBytes {
			return records, cursor, batch.earlierResults
		}
		records = append(records, batch.Records)
		cursor = batch.cursor
		size += batch.Size()
	}
	return records, cursor, math.MaxInt
}

// DropUnattended drops the records of jobs that have lost their client.
func (r *Records) DropUnattended() {
	for job := range r.unread {
		if !r.jobs.Attended(job, protocol.RecordsTimeout) {
			r.drop(job, r.cursor)
		}
	}
}

func (r *Records) drop(job task.JobID, cursor uint64) {
	batches := r.unread[job]
	for len(batches) > 0 && batches[0].cursor <= cursor {
		batches[0].confirm(job)
		batches[0] = recordBatch{} // frees its data
		batches = batches[1:]
	}
	if len(batches) == 0 {
		delete(r.unread, job)
	} else {
		r.unread[job] = batches
	}
}

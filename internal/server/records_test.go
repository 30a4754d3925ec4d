package server

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

type fakeJob struct {
	gone     bool
	finished int
}

func (j *fakeJob) Attended(task.JobID, time.Duration) bool { return !j.gone }
func (j *fakeJob) Finished(task.JobID, int) []task.Ordinal {
	return make([]task.Ordinal, j.finished)
}

func oneRecord(number uint64, size int) *protocol.Records {
	return &protocol.Records{Job: 1, Batch: api.Records{First: number, Data: [][]byte{make([]byte, size)}}}
}

func confirmedTo(l *link) (ends []uint64) {
	if l.queue != nil {
		for _, i := range *l.queue {
			ends = append(ends, i.recordsRead.End)
		}
	}
	return ends
}

func TestResultsWaitForRecordsThatDoNotFitThePage(t *testing.T) {
	r, l, job := newLogRecords(1), newLink(nil), &fakeJob{}
	r.add(job, l, oneRecord(0, pageRecordBytes))
	job.finished = 3
	r.add(job, l, oneRecord(1, 1))
	job.finished = 4

	records, cursor, safe := r.page(1, 0)
	if len(records) != 1 || safe != 3 || confirmedTo(l) != nil {
		t.Errorf("the first page has %d batches and %d results, and %v are confirmed", len(records), safe, confirmedTo(l))
	}
	r.confirm(1, cursor)
	records, _, safe = r.page(1, cursor)
	if len(records) != 1 || records[0].First != 1 || safe != math.MaxInt || !slices.Equal(confirmedTo(l), []uint64{1}) {
		t.Errorf("the second page has %v and %d results, and %v are confirmed", records, safe, confirmedTo(l))
	}
}

func TestACursorOfTheLastServerPassesOverNoRecord(t *testing.T) {
	old, r, l := newLogRecords(1), newLogRecords(2), newLink(nil)
	old.add(&fakeJob{}, l, oneRecord(0, 1))
	_, cursor, _ := old.page(1, 0)
	r.add(&fakeJob{}, l, oneRecord(1, 1))
	r.confirm(1, cursor)
	if records, _, _ := r.page(1, cursor); len(records) != 1 {
		t.Errorf("got %v", records)
	}
}

func TestRecordsWithNoReaderAreDroppedAndConfirmed(t *testing.T) {
	r, l, job := newLogRecords(1), newLink(nil), &fakeJob{}
	r.add(job, l, oneRecord(0, 1))
	r.dropUnread(job)
	if confirmedTo(l) != nil {
		t.Error("they were dropped while the reader was there")
	}
	job.gone = true
	r.dropUnread(job)
	r.add(job, l, oneRecord(1, 1))
	if got := confirmedTo(l); !slices.Equal(got, []uint64{1, 2}) || len(r.unread) > 0 {
		t.Errorf("%v are confirmed, and %v kept", got, r.unread)
	}
}

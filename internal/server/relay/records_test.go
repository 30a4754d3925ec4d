package relay

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/server/links"
	"github.com/sortie-hpc/sortie/internal/task"
)

type fakeJob struct {
	gone     bool
	finished int
}

func (j *fakeJob) Attended(task.JobID, time.Duration) bool { return !j.gone }
func (j *fakeJob) Finished(task.JobID, int) []task.Ordinal { return make([]task.Ordinal, j.finished) }

// worker records what it is sent.
type worker struct {
	links.Conn
	confirmed []uint64
	questions []protocol.StacksQuestion
}

func (w *worker) Send(message links.Message) {
	for _, read := range message.Other.RecordsRead {
		w.confirmed = append(w.confirmed, read.End)
	}
	w.questions = append(w.questions, message.Other.Stacks...)
}

func connect() (*worker, *links.Link) {
	w := &worker{}
	return w, links.New(w)
}

func oneRecord(number uint64, size int) *protocol.Records {
	return &protocol.Records{Job: 1, Batch: api.Records{First: number, Data: [][]byte{make([]byte, size)}}}
}

func TestResultsWaitForRecordsThatDoNotFitThePage(t *testing.T) {
	w, l := connect()
	job := &fakeJob{}
	r := NewRecords(job, 1)
	r.Add(l, oneRecord(0, pageRecordBytes))
	job.finished = 3
	r.Add(l, oneRecord(1, 1))
	job.finished = 4

	records, cursor, results := r.Page(1, 0)
	if len(records) != 1 || results != 3 || w.confirmed != nil {
		t.Errorf("the first page has %d batches and %d results; %v are confirmed", len(records), results, w.confirmed)
	}
	records, _, results = r.Page(1, cursor)
	if len(records) != 1 || records[0].First != 1 || results != math.MaxInt || !slices.Equal(w.confirmed, []uint64{1}) {
		t.Errorf("the second page has %v and %d results; %v are confirmed", records, results, w.confirmed)
	}
}

func TestACursorOfTheLastServerPassesOverNoRecord(t *testing.T) {
	_, l := connect()
	old, r := NewRecords(&fakeJob{}, 1), NewRecords(&fakeJob{}, 2)
	old.Add(l, oneRecord(0, 1))
	_, cursor, _ := old.Page(1, 0)
	r.Add(l, oneRecord(1, 1))
	if records, _, _ := r.Page(1, cursor); len(records) != 1 {
		t.Errorf("got %v", records)
	}
}

func TestRecordsWithNoReaderAreDroppedAndConfirmed(t *testing.T) {
	w, l := connect()
	job := &fakeJob{}
	r := NewRecords(job, 1)
	r.Add(l, oneRecord(0, 1))
	r.DropUnattended()
	if w.confirmed != nil {
		t.Error("they were dropped while the reader was there")
	}
	job.gone = true
	r.DropUnattended()
	r.Add(l, oneRecord(1, 1))
	if !slices.Equal(w.confirmed, []uint64{1, 2}) || len(r.unread) > 0 {
		t.Errorf("%v are confirmed, and %v kept", w.confirmed, r.unread)
	}
}

package httpapi

import (
	"context"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/explain"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/server/commit"
	"github.com/sortie-hpc/sortie/internal/server/health"
	"github.com/sortie-hpc/sortie/internal/server/links"
	"github.com/sortie-hpc/sortie/internal/server/reactor"
	"github.com/sortie-hpc/sortie/internal/server/storage"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/task"
)

// rig is a [Loop] that runs each function at once, in a cluster with one worker and no journal.
type rig struct {
	links.Conn
	t       *testing.T
	api     *API
	reactor *reactor.Reactor
	link    *links.Link
	started []protocol.AttemptID
	// stalled makes the disk seem not to have answered, so that nothing more is committed.
	stalled bool
}

func (r *rig) Post(event func(*reactor.Reactor)) {
	event(r.reactor)
	for more := true; more; {
		more = r.reactor.Settle()
		if !r.stalled {
			_, released := r.reactor.NextWrite(time.Now())
			more = more || released
		}
	}
}

func (r *rig) Ask(_ context.Context, event func(*reactor.Reactor)) error {
	r.Post(event)
	return nil
}

func (r *rig) Await(_ context.Context, _ time.Duration, answered func(*reactor.Reactor) bool) error {
	r.Post(func(s *reactor.Reactor) { answered(s) })
	return nil
}

func (r *rig) Glance(view func(*reactor.Reactor)) (bool, error) {
	r.Post(view)
	return !r.stalled, nil
}

func (r *rig) Confirm(context.Context) error { return nil }
func (r *rig) Done() <-chan struct{}         { return nil }

func (r *rig) Send(message links.Message) {
	if start := message.Order.Start; start != nil {
		r.started = append(r.started, start.Attempt)
	}
}
func (r *rig) Acknowledge(protocol.AttemptID) {}
func (r *rig) Flush()                         {}

// newRig returns a cluster in which job 1 has three running tasks.
func newRig(t *testing.T) *rig {
	logger := log.New(io.Discard, "", 0)
	files, state := storage.New(clusterdir.Dir(t.TempDir()), true, logger), core.New(explain.Describe)
	if err := files.Replay(state, 1); err != nil {
		t.Fatal(err)
	}
	r := &rig{t: t, reactor: reactor.New(state, reactor.Config{
		Mode: commit.Ephemeral, Epoch: 1, Began: time.Now(), Store: files,
		Links:  links.Config{Log: logger, MaxWorkers: 1, Joined: func(*protocol.Hello) {}},
		Health: health.Config{IsFull: func(err error) bool { return err != nil }, Announce: func(string) {}},
	})}
	r.reactor.Advance(time.Now())
	state.Begin(1, false, r.reactor.Attempts)
	r.api = New(Config{
		Loop: r, Files: files, Log: logger,
		DiskTrouble: r.reactor.Disk.Trouble, LocalTrouble: func() error { return nil },
	})
	r.link = links.New(r)
	identity := protocol.Identity{Token: "a", Host: "a", Size: placement.Size{CPUs: 3}}
	r.receive(protocol.FromWorker{Hello: &protocol.Hello{Identity: identity}})
	r.expect("POST /v1/jobs", `{"run": ["true"], "array": "1-3"}`, http.StatusOK, `"id":1`)
	return r
}

func (r *rig) receive(frame protocol.FromWorker) {
	r.Post(func(s *reactor.Reactor) { s.Receive(links.Arrival{Link: r.link, Frame: &frame}) })
}

// end reports a task, which fails if it has printed to stderr.
func (r *rig) end(ordinal int, stdout, stderr string) {
	report := protocol.Report{Attempt: r.started[ordinal]}
	report.Product.Stdout.Rest, report.Product.Stderr.Rest = []byte(stdout), []byte(stderr)
	if stderr != "" {
		report.Ending = task.Ending{Cause: task.Exited, ExitCode: 1}
	}
	r.receive(protocol.FromWorker{Reports: []protocol.Report{report}})
}

func (r *rig) expect(route, body string, status int, want ...string) {
	r.t.Helper()
	method, path, _ := strings.Cut(route, " ")
	answer := httptest.NewRecorder()
	r.api.ServeHTTP(answer, httptest.NewRequest(method, path, strings.NewReader(body)))
	for _, text := range want {
		if answer.Code != status || !strings.Contains(answer.Body.String(), text) {
			r.t.Fatalf("%s gave %d %s, and not %d with %s", route, answer.Code, answer.Body, status, text)
		}
	}
}

func TestAMistakeInARequestIsNamedAndChangesNothing(t *testing.T) {
	r := newRig(t)
	r.expect("GET /v1/job", "", http.StatusNotFound, "no route")
	r.expect("GET /v1/jobs/2", "", http.StatusNotFound, "2")
	r.expect("GET /v1/jobs/1/tasks?limit=ten", "", http.StatusBadRequest, "limit takes a whole number")
	r.expect("GET /v1/jobs/1/tasks?state=over", "", http.StatusBadRequest, "is no state")
	r.expect("GET /v1/jobs/1/task?ordinal=3", "", http.StatusBadRequest, "counted from 0")
	r.expect("POST /v1/jobs/1/cancel", `{"task": [0]}`, http.StatusBadRequest, "is not a key")
	r.expect("POST /v1/jobs/1/cancel", `{"tasks": 0}`, http.StatusBadRequest, "takes a list")
	r.expect("POST /v1/jobs/1/cancel", `{"tasks": []}`, http.StatusBadRequest, "tasks is empty")
	r.expect("GET /v1/jobs/1", "", http.StatusOK, `"running":3`)
}

func TestResultsComeInTheOrderInWhichTasksEnded(t *testing.T) {
	r := newRig(t)
	r.end(2, "third", "")
	r.end(0, "first", "")
	page, err := r.api.Results(t.Context(), 1, 1, nil)
	if err != nil || page.Cursor != 2 || len(page.Results) != 1 || string(page.Results[0].Stdout) != "first" {
		t.Errorf("after the first result, got %+v, %v", page, err)
	}
}

func TestOutputIsReadWhileItsTaskRunsAndWholeAfterwards(t *testing.T) {
	r := newRig(t)
	r.receive(protocol.FromWorker{Chunks: []protocol.Chunk{{Attempt: r.started[1], Data: []byte("early ")}}})
	r.expect("GET /v1/jobs/1/stdout?name=2", "", http.StatusOK, "early ")
	r.end(1, "late", "oops")
	r.expect("GET /v1/jobs/1/stdout?name=2", "", http.StatusOK, "early late")
	r.expect("GET /v1/jobs/1/stderr?name=2", "", http.StatusOK, "oops")
	r.expect("GET /v1/jobs/1/output?ordinal=1&cursor=1-6-4", "", http.StatusOK, `"bGF0ZQ=="`, `"1-10-4"`)
	r.expect("GET /v1/jobs/1/stdout", "", http.StatusBadRequest, "name one")
}

func TestFailuresAreGroupedWithTheLargestGroupFirst(t *testing.T) {
	r := newRig(t)
	r.end(0, "", "out of range")
	r.end(1, "", "cannot open a/1.h5")
	r.end(2, "", "cannot open b/2.h5")
	r.expect("GET /v1/jobs/1/failures", "", http.StatusOK, `"groups":[{"count":2`, "out of range")
	r.expect("GET /v1/jobs/1/why", "", http.StatusOK, "read `sortie logs 1 2`, fix the cause")
}

func TestAnEndThatIsNotCommittedIsShownAsRunning(t *testing.T) {
	r := newRig(t)
	r.stalled = true
	for ordinal := range 3 {
		r.end(ordinal, "", "")
	}
	r.expect("GET /v1/status", "", http.StatusOK, `"state":"running"`, "has yet to record")
	r.stalled = false
	r.Post(func(*reactor.Reactor) {})
	r.expect("GET /v1/status", "", http.StatusOK, `"state":"done"`)
}

func TestAFullDiskTurnsNewWorkAwayAndNamesTheLargestJobs(t *testing.T) {
	r := newRig(t)
	r.expect("PUT /v1/jobs/1/blobs/value", "some bytes", http.StatusOK, "{}")
	r.expect("GET /v1/jobs/1/blobs/value", "", http.StatusOK, "some bytes")
	r.reactor.NoteWriteFailure(errors.New("no space"))
	r.expect("POST /v1/jobs", `{"run": ["true"]}`, http.StatusInsufficientStorage, "the job was not taken")
	r.expect("GET /v1/status", "", http.StatusOK, ". Among the jobs, the most space goes to job 1")
	r.expect("GET /v1/status", "", http.StatusOK, ". Free some space there")
}

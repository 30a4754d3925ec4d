package server

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"strconv"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/store/history"
	"github.com/sortie-hpc/sortie/internal/system/disk"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/codec"
)

// pollPatience is how long a question waits for news, so that a client soon learns of a silent server.
const pollPatience = 750 * time.Millisecond

func (s *Server) routes() http.Handler {
	mux := http.NewServeMux()
	stdin := &stdinRoutes{server: s}
	for pattern, handle := range map[string]func(*http.Request) (any, error){
		"GET /v1/server":                     s.getServer,
		"GET /v1/status":                     s.getStatus,
		"GET /v1/workers":                    s.getWorkers,
		"GET /v1/blocks":                     s.getBlocks,
		"GET /v1/usage":                      s.getUsage,
		"GET /v1/report":                     s.getReport,
		"GET /v1/overview":                   s.getOverview,
		"GET /v1/timeline":                   s.getTimeline,
		"POST /v1/dashboard":                 s.postDashboard,
		"POST /v1/resume":                    s.postResume,
		"POST /v1/reload":                    s.postReload,
		"POST /v1/down":                      s.postDown,
		"POST /v1/jobs":                      s.postJob,
		"GET /v1/jobs/{job}":                 s.getJob,
		"PATCH /v1/jobs/{job}":               s.patchJob,
		"DELETE /v1/jobs/{job}":              s.deleteJob,
		"POST /v1/jobs/{job}/cancel":         s.postCancel,
		"POST /v1/jobs/{job}/retry":          s.postRetry,
		"GET /v1/jobs/{job}/results":         s.getResults,
		"GET /v1/jobs/{job}/tasks":           s.getTasks,
		"GET /v1/jobs/{job}/task":            s.getTask,
		"GET /v1/jobs/{job}/inputs":          s.getInputs,
		"GET /v1/jobs/{job}/work":            s.getWork,
		"GET /v1/jobs/{job}/why":             s.getWhy,
		"GET /v1/jobs/{job}/failures":        s.getFailures,
		"GET /v1/jobs/{job}/output":          s.getOutput,
		"GET /v1/jobs/{job}/stacks":          s.getStacks,
		"POST /v1/jobs/{job}/stdin/ask":      stdin.ask,
		"POST /v1/jobs/{job}/stdin/answer":   stdin.answer,
		"PUT /v1/jobs/{job}/blobs/{name}":    s.putBlob,
		"DELETE /v1/jobs/{job}/blobs/{name}": s.deleteBlob,
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if s.readOnly() && r.Method != http.MethodGet {
				reply(w, r, nil, fmt.Errorf("no server is running for %s; start one with `sortie up`", s.Dir))
				return
			}
			s.noteWaiter(r)
			if r.Method == http.MethodGet || r.URL.Path == "/v1/dashboard" {
				r = r.WithContext(evenIfStalled(r.Context()))
			}
			stop := s.explainWait(w, r)
			body, err := handle(r)
			stop()
			reply(w, r, body, err)
		})
	}
	mux.HandleFunc("GET /v1/jobs/{job}/attach", s.attach)
	mux.HandleFunc("GET /v1/jobs/{job}/blobs/{name}", s.getBlob)
	mux.HandleFunc("GET /v1/jobs/{job}/stdout", s.getStream(func(o api.Output) ([]byte, int64) { return o.Stdout, o.StdoutCut }))
	mux.HandleFunc("GET /v1/jobs/{job}/stderr", s.getStream(func(o api.Output) ([]byte, int64) { return o.Stderr, o.StderrCut }))
	mux.HandleFunc("GET /metrics", s.getMetrics)
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		reply(w, r, nil, fmt.Errorf("%w %s %.200s; docs/reference/api.md lists them", errNoRoute, r.Method, r.URL.Path))
	})
	return mux
}

// noteWaiter tells the core of a task that waits for the job in the path.
func (s *Server) noteWaiter(r *http.Request) {
	text, name := r.Header.Get(api.WaiterHeader), r.PathValue("job")
	if text == "" || s.readOnly() {
		return
	}
	waiter, err := api.ParseWaiter(text)
	if err != nil {
		return
	}
	s.post(func() {
		job, err := s.core.Find(name)
		if err == nil {
			s.core.NoteWait(waiter.Task, job, waiter.MayGiveUp)
		}
	})
}

var errNoRoute = errors.New("this server has no route")

func speaksCBOR(r *http.Request) bool { return r.Header.Get("Content-Type") == api.CBOR }

func reply(w http.ResponseWriter, r *http.Request, body any, err error) {
	status := http.StatusOK
	if err != nil {
		status, body = http.StatusBadRequest, &api.Error{Message: err.Error()}
		if _, missing := errors.AsType[*core.NoJobError](err); missing || errors.Is(err, errNoRoute) {
			status = http.StatusNotFound
		} else if _, unfit := errors.AsType[*core.NoFitError](err); unfit {
			status = http.StatusUnprocessableEntity
		} else if errors.Is(err, errStopped) {
			status = http.StatusServiceUnavailable
		} else if errors.Is(err, errNoRoomYet) {
			status = http.StatusTooManyRequests
		} else if errors.As(err, new(*tooLargeError)) || errors.As(err, new(noRoomError)) {
			status = http.StatusInsufficientStorage
		} else if errors.As(err, new(*fs.PathError)) || errors.Is(err, history.ErrGone) || errors.Is(err, disk.ErrDamaged) {
			status = http.StatusInternalServerError
		}
	}
	var data []byte
	if speaksCBOR(r) {
		w.Header().Set("Content-Type", api.CBOR)
		data = codec.Encode(body)
	} else {
		w.Header().Set("Content-Type", "application/json")
		data, _ = json.Marshal(body) // the API's types hold nothing that JSON cannot
	}
	w.Header().Set("Content-Length", strconv.Itoa(len(data)))
	w.WriteHeader(status)
	_, _ = w.Write(data)
}

// number reads a count from the query. What is absent or malformed is 0.
func number(r *http.Request, name string) int {
	n, _ := strconv.ParseUint(r.FormValue(name), 10, 31)
	return int(n)
}

// withJob asks the loop about the job in the path, as await does.
func (s *Server) withJob(r *http.Request, patience time.Duration, question func(task.JobID) (answered bool, err error)) error {
	return s.withNamedJob(r.Context(), r.PathValue("job"), patience, question)
}

func (s *Server) withNamedJob(ctx context.Context, job string, patience time.Duration, question func(task.JobID) (bool, error)) error {
	var failure error
	err := s.await(ctx, patience, func() (answered bool) {
		var id task.JobID
		if id, failure = s.core.Find(job); failure == nil {
			answered, failure = question(id)
		}
		return answered || failure != nil
	})
	return cmp.Or(err, failure)
}

// onJob does one thing to the job in the path.
func (s *Server) onJob(r *http.Request, action func(task.JobID) error) error {
	return s.withJob(r, 0, func(id task.JobID) (bool, error) { return true, action(id) })
}

func (s *Server) getServer(*http.Request) (any, error) { return s.identity, nil }

// Package httpapi is the HTTP API that docs/reference/api.md describes. Start with [New], which lists every route.
//
// A handler runs in its request's goroutine. It sees the cluster's state only inside the functions that it hands to
// the [Loop], and it does whatever may be slow, such as reading output, outside those functions.
package httpapi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/server/health"
	"github.com/sortie-hpc/sortie/internal/server/inbox"
	"github.com/sortie-hpc/sortie/internal/server/reactor"
	"github.com/sortie-hpc/sortie/internal/server/storage"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/task"
)

// pollTimeout is how long a request waits for news. It is short, so that a client soon notices a silent server.
const pollTimeout = 750 * time.Millisecond

// Loop runs functions in the goroutine that owns the cluster's state. [inbox.Inbox] describes each method.
type Loop interface {
	Post(event func(*reactor.Reactor))
	Ask(ctx context.Context, event func(*reactor.Reactor)) error
	Await(ctx context.Context, timeout time.Duration, answered func(*reactor.Reactor) bool) error
	Glance(view func(*reactor.Reactor)) (safe bool, err error)
	Confirm(ctx context.Context) error
	Done() <-chan struct{}
}

// Config is what the API needs of its server.
type Config struct {
	Loop     Loop
	Files    *storage.Files
	Identity api.Server
	Log      *log.Logger
	// ClusterID tells the cluster from every other, in the notes on results.
	ClusterID string
	// ReadOnly says that no server is running, and the directory is only being read.
	ReadOnly bool

	// Site is the site file as it was at the start, or nil. ReadSite reads the file again.
	Site     *site.Site
	ReadSite func() (*site.Site, error)
	// Resources are the counts that the cluster's flags give.
	Resources task.Resources
	// BlockPrefix begins the tag of each of this cluster's blocks.
	BlockPrefix string

	// DiskTrouble returns nil while the disk is sound, and LocalTrouble while the local workers can be started.
	DiskTrouble  func() *health.Trouble
	LocalTrouble func() error
	// Down stops the cluster, and returns once the directory is free for another server.
	Down func() (api.Stopped, error)
}

// API answers requests. A client in the server's own process may also call [API.Submit] and [API.Results] directly.
type API struct {
	http.Handler
	submissions *submissions
	results     *results
	dashboard   *dashboardPort
}

// handler returns the body of an answer, which is sent as JSON or CBOR.
type handler func(*http.Request) (any, error)

// New connects each route to its handler.
func New(config Config) *API {
	loop, files, mux := config.Loop, config.Files, http.NewServeMux()
	disk := &diskView{loop: loop, files: files, trouble: config.DiskTrouble}
	pools := &pools{
		loop: loop, site: config.Site, readSite: config.ReadSite, blockPrefix: config.BlockPrefix,
		resources: config.Resources,
	}
	cluster := &cluster{
		loop: loop, dir: files.Dir, identity: config.Identity, readOnly: config.ReadOnly,
		disk: disk, siteChanged: pools.siteChanged, localTrouble: config.LocalTrouble,
	}
	a := &API{
		Handler:     mux,
		submissions: &submissions{loop, config.DiskTrouble, pools.preparesNodes},
		results:     &results{loop, files, map[task.JobID]runningList{}},
		dashboard:   &dashboardPort{api: mux, host: config.Identity.Host, log: config.Log},
	}
	jobs, tasks, output := jobs{loop, files}, tasks{loop, files}, output{loop, files}
	travelling := &taskFiles{loop: loop, epoch: config.Identity.Epoch, cluster: config.ClusterID, clusterDir: files.Dir}
	values, timeline := values{loop, files, config.DiskTrouble, &travelling.index}, timeline{loop, files}
	why, stdin := why{loop, files, disk}, &stdinRelay{loop: loop}

	for pattern, handle := range map[string]handler{
		"GET /v1/server":                   func(*http.Request) (any, error) { return config.Identity, nil },
		"GET /v1/status":                   cluster.getStatus,
		"GET /v1/overview":                 cluster.getOverview,
		"GET /v1/workers":                  withNumbers(cluster.getWorkers, "wait", "load"),
		"GET /v1/blocks":                   pools.getBlocks,
		"GET /v1/usage":                    pools.getUsage,
		"POST /v1/resume":                  pools.resume,
		"POST /v1/reload":                  pools.reload,
		"GET /v1/report":                   timeline.getReport,
		"GET /v1/timeline":                 timeline.getTimeline,
		"POST /v1/dashboard":               a.dashboard.open,
		"POST /v1/down":                    func(*http.Request) (any, error) { return config.Down() },
		"POST /v1/jobs":                    a.submissions.post,
		"GET /v1/jobs/{job}":               withNumbers(jobs.get, "wait"),
		"PATCH /v1/jobs/{job}":             withBody(jobs.update),
		"DELETE /v1/jobs/{job}":            jobs.forget,
		"POST /v1/jobs/{job}/cancel":       withBody(jobs.cancel),
		"POST /v1/jobs/{job}/retry":        withBody(jobs.retry),
		"POST /v1/jobs/{job}/add":          withBody(additions{loop, pools.preparesNodes}.add),
		"GET /v1/jobs/{job}/inputs":        jobs.getInputs,
		"GET /v1/jobs/{job}/work":          jobs.getWork,
		"GET /v1/jobs/{job}/results":       a.results.get,
		"GET /v1/jobs/{job}/tasks":         withNumbers(tasks.list, "from", "limit"),
		"GET /v1/jobs/{job}/rows":          withNumbers(rows{output}.get, "from"),
		"GET /v1/jobs/{job}/task":          tasks.get,
		"POST /v1/jobs/{job}/place":        withBody(tasks.place),
		"GET /v1/jobs/{job}/why":           why.get,
		"GET /v1/jobs/{job}/failures":      why.getFailures,
		"GET /v1/jobs/{job}/output":        output.getPage,
		"GET /v1/jobs/{job}/stacks":        cluster.getStacks,
		"POST /v1/jobs/{job}/stdin/ask":    withBody(stdin.ask),
		"POST /v1/jobs/{job}/stdin/answer": withBody(stdin.answer),
		"PUT /v1/jobs/{job}/blobs/{name}":  values.put,

		"POST /v1/jobs/{job}/release":         withBody(values.release),
		"GET /v1/jobs/{job}/values/{ordinal}": values.locate,
		"POST /v1/jobs/{job}/files/inputs":    withBody(travelling.inputs),
		"POST /v1/jobs/{job}/files/claim":     withBody(travelling.claim),
		"POST /v1/jobs/{job}/files/outputs":   travelling.outputs,
	} {
		mux.HandleFunc(pattern, config.serve(handle))
	}
	// These handlers write their own answers.
	mux.HandleFunc("GET /v1/jobs/{job}/attach", jobs.attach)
	mux.HandleFunc("GET /v1/jobs/{job}/blobs/{name}", values.get)
	mux.HandleFunc("GET /v1/jobs/{job}/stdout", output.getStream)
	mux.HandleFunc("GET /v1/jobs/{job}/stderr", output.getStream)
	relays := newRelays(loop)
	mux.HandleFunc("POST /v1/relays", relays.open)
	mux.HandleFunc("POST /v1/relays/{relay}", relays.answer)
	mux.HandleFunc("GET /metrics", cluster.getMetrics)
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		reply(w, r, nil, fmt.Errorf("%w %s %.200s; docs/reference/api.md lists them", errNoRoute, r.Method, r.URL.Path))
	})
	return a
}

var errNoRoute = errors.New("this server has no route")

func errNoServer(dir any) error {
	return fmt.Errorf("no server is running for %s; start one with `sortie up`", dir)
}

// serve adds to a handler what every route with a JSON or CBOR answer does.
func (config *Config) serve(handle handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if config.ReadOnly && r.Method != http.MethodGet {
			reply(w, r, nil, errNoServer(config.Files.Dir))
			return
		}
		if !config.ReadOnly {
			noteWaitingTask(config.Loop, r)
		}
		if r.Method == http.MethodGet {
			r = r.WithContext(inbox.EvenIfStalled(r.Context()))
		}
		stop := explainWait(w, r, config.DiskTrouble)
		body, err := handle(r)
		stop()
		reply(w, r, body, err)
	}
}

// noteWaitingTask tells the core when a request comes from inside a task that waits for the job in the path.
// The core then lends that task's cores to the job.
func noteWaitingTask(loop Loop, r *http.Request) {
	header, name := r.Header.Get(api.WaiterHeader), r.PathValue("job")
	if header == "" {
		return
	}
	waiter, err := api.ParseWaiter(header)
	if err != nil {
		return
	}
	loop.Post(func(s *reactor.Reactor) {
		if job, err := s.Core.View.Find(name); err == nil {
			s.Core.Jobs.NoteWait(waiter.Task, job, waiter.MayGiveUp)
		}
	})
}

// ask is [Loop.Ask] for an event that has a result.
func ask[T any](ctx context.Context, loop Loop, event func(*reactor.Reactor) T) (result T, err error) {
	err = loop.Ask(ctx, func(s *reactor.Reactor) { result = event(s) })
	return result, err
}

// jobQuestion is asked in the loop about one job, until it is answered or fails.
type jobQuestion func(*reactor.Reactor, task.JobID) (answered bool, err error)

// awaitJob is [Loop.Await] for the job with a name or an id.
func awaitJob(ctx context.Context, loop Loop, job string, timeout time.Duration, question jobQuestion) error {
	var failure error
	err := loop.Await(ctx, timeout, func(s *reactor.Reactor) (answered bool) {
		var id task.JobID
		id, failure = s.Core.View.Find(job)
		if failure == nil {
			answered, failure = question(s, id)
		}
		return answered || failure != nil
	})
	return cmp.Or(err, failure)
}

// onJob runs an action in the loop on the job in a request's path, and returns the action's result.
func onJob[T any](loop Loop, r *http.Request, action func(*reactor.Reactor, task.JobID) (T, error)) (T, error) {
	var result T
	once := func(s *reactor.Reactor, id task.JobID) (_ bool, err error) {
		result, err = action(s, id)
		return true, err
	}
	err := awaitJob(r.Context(), loop, r.PathValue("job"), 0, once)
	return result, err
}

// none is the body of an answer that only says that a request has succeeded.
type none struct{}

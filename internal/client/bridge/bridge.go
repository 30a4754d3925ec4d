// Package bridge connects a Python executor to a cluster, so that Python needs no network code. The executor starts
// `sortie bridge`, which calls [Serve], and the two exchange frames over the bridge's stdin and stdout. messages.go
// lists the frames. One bridge serves one job. If Python goes away without closing or detaching, the bridge cancels the
// job, unless a later run of the script can take it up: see resume.go.
//
// The bridge type is a loop that takes Python's messages from an inbox, in order. It has these parts: a composer
// gathers tasks into submissions, a blobStore uploads large values, a forwarder sends results back, a fetcher gets the
// values that stay on the cluster, releases says what Python has dropped, and a network finds addresses.
package bridge

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/client/cluster"
	"github.com/sortie-hpc/sortie/internal/task"
)

// lastResultsTimeout bounds the last writes of results, as Python's reader may be held up in a user's callback.
const lastResultsTimeout = time.Second

// bridge is the loop that handles Python's messages.
type bridge struct {
	inbox      *inbox
	leaving    *leaving
	out        *frameWriter // for replies
	results    *frameWriter
	notices    io.Writer
	fail       context.CancelCauseFunc
	background sync.WaitGroup

	where   cluster.Options
	session *cluster.Session
	client  *client.Client
	network network
	gateway string // the name of the script's gateway, once it is open
	dir     string // as Python gave it
	earlier earlierJobs

	// These are set once the job has been created or found. The composer is nil for another program's job.
	job       task.JobID
	owned     bool         // the job ends with this bridge
	resumable bool         // Python saves every result for a later run
	accepted  task.Ordinal // the server has every task before this one
	composer  *composer
	blobs     *blobStore
	forwarder *forwarder
	fetcher   *fetcher
	releases  *releases
}

// Serve runs until Python closes the job or goes away. If Python can still be told of an error, Serve sends the error
// there and returns nil.
func Serve(ctx context.Context, in io.Reader, out, stderr io.Writer) error {
	// Otherwise a write to a dead Python would end the process before it has cleaned up.
	broken := make(chan os.Signal, 1)
	signal.Notify(broken, syscall.SIGPIPE)
	defer signal.Stop(broken)

	present, gone := context.WithCancelCause(ctx)
	defer gone(nil)
	ctx, fail := context.WithCancelCause(present)
	defer fail(nil)
	b := &bridge{inbox: newInbox(), leaving: newLeaving(), out: newFrameWriter(out), notices: stderr, fail: fail}
	parent := os.Getppid()
	go func() { gone(b.inbox.fill(in, b.leaving, func() { fail(errAborted) })) }()
	go func() { gone(watchParent(present, parent)) }()

	first, err := b.inbox.wait(ctx)
	if errors.Is(err, errGone) {
		return nil
	}
	if err != nil {
		return err
	}
	last := lastFrame{Type: "farewell"}
	if err := b.run(ctx, present, first); err != nil && !errors.Is(err, errGone) {
		last.Error = err.Error()
	}
	b.out.write(last)
	return nil
}

// run works until ctx ends, and gives Python its values until present ends too.
func (b *bridge) run(ctx, present context.Context, first *message) error {
	if (first.Type != "open" && first.Type != "survey") || first.Version != version {
		program, _ := os.Executable()
		return fmt.Errorf("the sortie package speaks protocol %d, but %s speaks %d; install the two together, "+
			"or unset SORTIE_BINARY",
			first.Version, program, version)
	}
	wanted := first.Cluster
	options := cluster.Options{
		Flags: wanted.Flags, Dir: wanted.Dir, AtLeastCPUs: wanted.AtLeastCPUs, Standing: wanted.Standing,
		Notices: b.notices,
	}
	if first.Type == "survey" {
		found, err := cluster.Survey(ctx, options, first.Variables)
		if err == nil {
			b.answer(first, reply{Prospect: &found}, nil)
		}
		return causeOf(ctx, err)
	}
	pipe := Pollable(first.Results)
	b.results = newFrameWriter(pipe)
	endResults := sync.OnceFunc(func() {
		_ = pipe.SetWriteDeadline(time.Now().Add(lastResultsTimeout))
		b.results.write(lastFrame{Type: "farewell"}) // a child that Python forked may keep the pipe open
		_ = pipe.Close()
	})
	defer endResults()
	session, err := cluster.Open(ctx, options)
	if err != nil {
		return causeOf(ctx, err)
	}
	b.where, b.session, b.client = options, session, session.Client
	b.network.session, b.dir = session, wanted.Dir
	b.fetcher = newFetcher(present, ctx, session, b.notices)
	b.earlier = earlierJobs{client: b.client, embedded: session.Embedded, jobs: map[task.JobID]*earlierJob{}}

	working, stop := context.WithCancel(ctx)
	err = causeOf(ctx, b.handleAll(working))
	if err != nil {
		b.fail(err) // nothing waits any longer for lost values, or for the jobs that this job's tasks have submitted
	}
	stop()
	_ = pipe.SetWriteDeadline(time.Now().Add(lastResultsTimeout))
	b.background.Wait()
	endResults()
	b.leave(present, err)
	b.fetcher.close()
	return errors.Join(err, session.Close())
}

// causeOf returns the reason why ctx ended, in place of an error that only follows from that.
func causeOf(ctx context.Context, err error) error {
	if err == nil || ctx.Err() == nil {
		return err
	}
	if cause := context.Cause(ctx); !errors.Is(cause, context.Canceled) {
		return cause
	}
	return errors.New("the sortie process behind this executor was told to stop")
}

// handleAll returns nil when Python closes the job.
func (b *bridge) handleAll(ctx context.Context) error {
	for {
		m := b.inbox.poll()
		var err error
		if m == nil {
			err = b.submit(ctx)
			if err == nil {
				m, err = b.inbox.wait(ctx)
			}
		}
		if err == nil {
			err = b.handle(ctx, m)
		}
		if err != nil && m != nil && m.ID != 0 {
			b.inbox.put(m) // to be refused, as Python may not fetch its last values while it waits for this reply
		}
		if err != nil || m.Type == "close" {
			return err
		}
	}
}

func (b *bridge) handle(ctx context.Context, m *message) error {
	if b.job == 0 && !slices.Contains([]string{"create", "find", "resume", "other_files"}, m.Type) {
		return fmt.Errorf("a %q message came before the job", m.Type)
	}
	if m.Earlier != 0 {
		return b.handleEarlier(ctx, m)
	}
	switch m.Type {
	case "options", "step", "tasks", "retire":
		return b.compose(ctx, m)
	case "part":
		return b.addPart(ctx, m)
	case "drop", "release", "fetch":
		b.handleValues(m)
		return nil
	}
	// The other messages must take effect after the tasks that came before them.
	if err := b.submit(ctx); err != nil {
		return err
	}
	switch m.Type {
	case "resume":
		b.answerResume(m)
	case "other_files":
		workers, err := b.client.Workers(ctx)
		anyWorker := slices.ContainsFunc(workers, func(w api.Worker) bool { return w.OwnEnv })
		b.answer(m, reply{OtherFiles: anyWorker || cluster.HasOtherFiles(b.where)}, err)
	case "create":
		return b.create(ctx, m)
	case "find":
		job, err := b.find(ctx, m.Name)
		b.answer(m, reply{Job: job.ID, Tasks: job.Counts.Total()}, err)
	case "follow":
		b.forward(ctx, false)
		b.answer(m, reply{}, nil)
	case "cancel":
		b.answerLater(m, func() (reply, error) { return b.cancel(ctx, m.Ordinals, m.Unstarted) })
	case "workers":
		workers, err := b.client.Workers(ctx)
		b.answer(m, reply{Workers: workers}, err)
	case "dashboard":
		b.answerLater(m, func() (reply, error) { return b.network.dashboard(ctx, m.Ports) })
	case "hosts":
		hosts, err := b.network.hosts()
		b.answer(m, reply{Hosts: hosts}, err)
	case "gateway":
		gateway, err := b.openGateway(ctx)
		b.answer(m, gateway, err)
	case "address":
		b.answerLater(m, func() (reply, error) { return b.address(ctx, m.Ordinals) })
	case "seal":
		_ = b.send(ctx, false) // this fails only if the job has been canceled
	case "task":
		b.client.Conn.Waiter.SetOrdinal(m.Ordinal)
	case "sync":
		b.answer(m, reply{}, nil)
	case "detach":
		b.answer(m, reply{}, b.detach(ctx))
	case "close":
	default:
		return fmt.Errorf("the message %q is unknown", m.Type)
	}
	return nil
}

// serveJob sets up the parts that need the job's id.
func (b *bridge) serveJob(job task.JobID) {
	b.job, b.releases = job, newReleases()
	to := destination{client: b.client, job: job, local: b.fetcher.local}
	b.blobs = newBlobStore(to, b.notices, b.releases, b.withoutBlocking)
	b.forwarder = b.newForwarder(job, b.notices)
}

func (b *bridge) newForwarder(job task.JobID, notices io.Writer) *forwarder {
	return &forwarder{
		client: b.client, job: job, blobs: b.blobs, fetcher: b.fetcher, results: b.results, notices: notices,
	}
}

// forward sends Python the job's results from now on. The bridge fails if that does. Own says that this bridge made the
// job.
func (b *bridge) forward(ctx context.Context, own bool) {
	b.background.Go(func() {
		if err := b.forwarder.run(ctx, own); err != nil && !errors.Is(err, context.Canceled) {
			b.fail(err)
		}
	})
}

// answerLater does slow work beside the loop, and then answers the message.
func (b *bridge) answerLater(m *message, work func() (reply, error)) {
	b.background.Go(func() {
		r, err := work()
		b.answer(m, r, err)
	})
}

func (b *bridge) answer(m *message, r reply, err error) {
	r.Type, r.ID = "reply", m.ID
	if err != nil {
		r.Error = err.Error()
	}
	b.out.write(r)
}

func (b *bridge) find(ctx context.Context, name string) (api.Job, error) {
	job, err := b.client.Job(ctx, name)
	if err != nil {
		return job, err
	}
	if !job.Executor {
		return job, fmt.Errorf("job %s was not made by a Python executor; read it with `sortie logs %[1]s`", name)
	}
	b.serveJob(job.ID)
	return job, nil
}

func (b *bridge) cancel(ctx context.Context, ordinals []task.Ordinal, unstarted bool) (reply, error) {
	if len(ordinals) == 0 { // the server would take an empty list to mean every task
		return reply{}, nil
	}
	cancel := api.Cancel{Tasks: ordinals, Unstarted: unstarted, Reason: "canceled from Python"}
	canceled, err := b.client.Cancel(ctx, b.job, cancel)
	return reply{Ordinals: canceled.Tasks}, err
}

// address waits until a service is ready. The reply has no address if the service has ended.
func (b *bridge) address(ctx context.Context, ordinals []task.Ordinal) (reply, error) {
	wanted := func(s api.Service) bool { return slices.Contains(ordinals, s.Ordinal) }
	_, services, err := b.client.AwaitServices(ctx, fmt.Sprint(b.job), wanted, func(*api.Job, *api.Service) {})
	if len(services) == 0 || err != nil {
		return reply{}, err
	}
	return reply{Address: services[0].Address}, nil
}

func (b *bridge) detach(ctx context.Context) error {
	if b.session.Embedded {
		return errors.New("this executor's cluster ends with it, so it cannot detach; " +
			"run `sortie up` before making the executor")
	}
	if !b.owned {
		return nil
	}
	// The job is closed first, because a job that is detached but open would never end.
	if err := b.send(ctx, false); err != nil {
		return err
	}
	if err := b.client.Update(ctx, b.job, api.Update{Attached: new(false)}); err != nil {
		return err
	}
	b.owned = false
	return nil
}

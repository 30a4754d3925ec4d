// Package bridge connects a Python executor to a cluster, so that Python needs no network code. The executor starts
// `sortie bridge`, which calls [Serve], and the two exchange frames over the bridge's stdin and stdout. messages.go
// lists the frames. One bridge serves one job. If Python goes away without closing or detaching, the bridge cancels the
// job, unless a later run of the script can take it up: see resume.go.
//
// The bridge type is a loop that takes Python's messages from an inbox, in order. It has four parts: a composer gathers
// tasks into submissions, a blobStore uploads large values, a forwarder sends results back, and a network finds
// addresses.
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
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/task"
)

const (
	// leaveTimeout bounds the last requests. A server that does not get them cancels the job by itself.
	leaveTimeout = 5 * time.Second
	// lastResultsTimeout bounds the last writes of results, as Python's reader may be held up in a user's callback.
	lastResultsTimeout = time.Second
)

// bridge is the loop that handles Python's messages.
type bridge struct {
	inbox      *inbox
	out        *frameWriter // for replies
	results    *frameWriter
	notices    io.Writer
	fail       context.CancelCauseFunc
	background sync.WaitGroup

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
}

// Serve runs until Python closes the job or goes away. If Python can still be told of an error, Serve sends the error
// there and returns nil.
func Serve(ctx context.Context, in io.Reader, out, stderr io.Writer) error {
	// Otherwise a write to a dead Python would end the process before it has cleaned up.
	broken := make(chan os.Signal, 1)
	signal.Notify(broken, syscall.SIGPIPE)
	defer signal.Stop(broken)

	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	b := &bridge{inbox: newInbox(), out: newFrameWriter(out), notices: stderr, fail: fail}
	parent := os.Getppid()
	go func() { fail(b.inbox.fill(in)) }()
	go func() { fail(watchParent(ctx, parent)) }()

	first, err := b.inbox.wait(ctx)
	if errors.Is(err, errGone) {
		return nil
	}
	if err != nil {
		return err
	}
	last := lastFrame{Type: "farewell"}
	if err := b.run(ctx, first); err != nil && !errors.Is(err, errGone) {
		last.Error = err.Error()
	}
	b.out.write(last)
	return nil
}

func (b *bridge) run(ctx context.Context, first *message) error {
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
	defer pipe.Close()
	b.results = newFrameWriter(pipe)
	defer func() {
		_ = pipe.SetWriteDeadline(time.Now().Add(lastResultsTimeout))
		b.results.write(lastFrame{Type: "farewell"}) // a child that Python forked may keep the pipe open
	}()
	session, err := cluster.Open(ctx, options)
	if err != nil {
		return causeOf(ctx, err)
	}
	b.session, b.client = session, session.Client
	b.network.session, b.dir = session, wanted.Dir
	b.earlier = earlierJobs{client: b.client, embedded: session.Embedded, jobs: map[task.JobID]*earlierJob{}}

	working, stop := context.WithCancel(ctx)
	err = causeOf(ctx, b.handleAll(working))
	stop()
	_ = pipe.SetWriteDeadline(time.Now().Add(lastResultsTimeout))
	b.background.Wait()
	b.leave(context.WithoutCancel(ctx), err)
	if err != nil {
		b.fail(err) // so that Close does not wait for the jobs that this job's tasks have submitted
	}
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
		if err != nil || m.Type == "close" {
			return err
		}
	}
}

func (b *bridge) handle(ctx context.Context, m *message) error {
	if b.job == 0 && m.Type != "create" && m.Type != "find" && m.Type != "resume" {
		return fmt.Errorf("a %q message came before the job", m.Type)
	}
	if m.Earlier != 0 {
		return b.handleEarlier(ctx, m)
	}
	switch m.Type {
	case "options", "step", "tasks", "retire":
		return b.compose(ctx, m)
	case "part":
		return b.blobs.addPart(ctx, m)
	case "drop", "release", "sweep":
		b.blobs.release(m)
		return b.blobs.sweep(ctx)
	}
	// The other messages must take effect after the tasks that came before them.
	if err := b.submit(ctx); err != nil {
		return err
	}
	switch m.Type {
	case "resume":
		b.answerResume(m)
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

// serveJob sets up the parts that need the job's id. See [forwarder] for keep.
func (b *bridge) serveJob(job task.JobID, keep bool) {
	b.job = job
	b.blobs = &blobStore{
		client: b.client, job: job, notices: b.notices, await: b.withoutBlocking, users: newBlobUsers(),
		refused: map[string]string{}, uncanceled: map[string][]task.Ordinal{},
	}
	if access, err := b.session.Dir.Access(); err == nil && b.session.Remote == nil {
		b.blobs.local = clusterdir.BlobsHere(access)
	}
	b.forwarder = &forwarder{
		client: b.client, job: job, keep: keep, blobs: b.blobs,
		inbox: b.inbox, offers: b.out, results: b.results, notices: b.notices,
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
	b.serveJob(job.ID, true)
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

// leave closes the job, or cancels the job after a fault. Its own errors change nothing for Python, and are dropped.
func (b *bridge) leave(ctx context.Context, fault error) {
	if !b.owned {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, leaveTimeout)
	defer cancel()
	aborted := errors.Is(fault, errAborted)
	if fault != nil && b.resumable && !b.session.Embedded && !aborted {
		b.leaveRunning(ctx)
		b.inbox.remove(removeDraft)
		return
	}
	b.earlier.leave(ctx, aborted)
	if fault != nil {
		_, _ = b.client.Cancel(ctx, b.job, api.Cancel{Reason: fault.Error()})
	} else {
		_, _ = b.client.Submit(ctx, b.composer.take(false))
	}
	b.inbox.remove(removeDraft)
	b.blobs.users.releaseAll()
	if !b.session.Embedded {
		_ = b.blobs.sweep(ctx)
	}
}

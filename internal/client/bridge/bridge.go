// Package bridge connects a Python executor to a cluster, so that Python needs no network code.
// The executor starts `sortie bridge`, which calls [Serve], and the two exchange frames over its
// stdin and stdout; messages.go lists them. One bridge serves one job. If Python goes away
// without closing or detaching, the bridge cancels the job.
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
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/client/cluster"
	"github.com/sortie-hpc/sortie/internal/store/blobs"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

const (
	// leaveTimeout bounds the last requests. A server that misses them cancels the job by itself.
	leaveTimeout = 5 * time.Second
	// readerPatience bounds the last results, whose reader may be held up in a user's callback.
	readerPatience = time.Second
)

type bridge struct {
	client     *client.Client
	dir        clusterdir.Dir
	embedded   bool
	far        *cluster.Remote // nil unless the cluster is behind ssh
	inbox      *inbox
	out        *frameWriter
	results    *frameWriter
	notices    io.Writer
	fail       context.CancelCauseFunc
	background sync.WaitGroup

	job      task.JobID
	owned    bool        // the job ends with this bridge
	keep     bool        // its values are kept for a later program, and its failed calls for a retry
	chained  atomic.Bool // a call has taken the value of another
	composer *composer
	blobs    *blobUsers
	refusals *refusals
	here     *blobs.Blobs // nil unless this host has them
	page     localPage
}

// Serve runs until Python closes the job or goes away. A fault that Python can be told is
// raised there, and not returned.
func Serve(ctx context.Context, in io.Reader, out, stderr io.Writer) error {
	// Otherwise a write to a dead Python would end the process before it has cleaned up.
	broken := make(chan os.Signal, 1)
	signal.Notify(broken, syscall.SIGPIPE)
	defer signal.Stop(broken)

	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	b := &bridge{inbox: newInbox(), out: newFrameWriter(out), notices: stderr, fail: fail, blobs: newBlobUsers(), refusals: newRefusals()}
	parent := os.Getppid()
	go func() { fail(b.inbox.fill(in)) }()
	go func() { fail(watchParent(ctx, parent)) }()

	first, err := b.inbox.wait(ctx)
	if errors.Is(err, errGone) {
		return nil
	} else if err != nil {
		return err
	}
	last := farewell{Type: "farewell"}
	if err := b.run(ctx, first, stderr); err != nil && !errors.Is(err, errGone) {
		last.Error = err.Error()
	}
	b.out.write(last)
	return nil
}

func (b *bridge) run(ctx context.Context, first *message, notices io.Writer) error {
	if (first.Type != "open" && first.Type != "survey") || first.Version != version {
		program, _ := os.Executable()
		return fmt.Errorf("the sortie package speaks protocol %d, but %s speaks %d; install the two together, or unset SORTIE_BINARY",
			first.Version, program, version)
	}
	wanted := first.Cluster
	options := cluster.Options{
		Flags: cluster.Flags{LocalWorkers: wanted.LocalWorkers, LocalCPUs: wanted.LocalCPUs, LocalGPUs: wanted.LocalGPUs, Interface: wanted.Interface,
			Site: wanted.Site, Set: wanted.Set},
		Dir: wanted.Dir, AtLeastCPUs: wanted.AtLeastCPUs, Standing: wanted.Standing, Notices: notices,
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
		_ = pipe.SetWriteDeadline(time.Now().Add(readerPatience))
		b.results.write(farewell{Type: "farewell"}) // a child that Python forked may keep the pipe open
	}()
	session, err := cluster.Open(ctx, options)
	if err != nil {
		return causeOf(ctx, err)
	}
	b.client, b.dir, b.embedded, b.far = session.Client, session.Dir, session.Embedded, session.Remote
	if access, err := b.dir.Access(); err == nil && b.far == nil {
		b.here = clusterdir.BlobsHere(access)
	}

	working, stop := context.WithCancel(ctx)
	err = causeOf(ctx, b.handleAll(working))
	stop()
	_ = pipe.SetWriteDeadline(time.Now().Add(readerPatience))
	b.background.Wait()
	b.leave(context.WithoutCancel(ctx), err)
	if err != nil {
		b.fail(err) // so that Close does not wait for the jobs that our tasks submitted
	}
	return errors.Join(err, session.Close())
}

// causeOf prefers the reason why ctx ended to an error that only follows from it.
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
			if err = b.submit(ctx); err == nil {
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
	if b.job == 0 && m.Type != "create" && m.Type != "find" {
		return fmt.Errorf("a %q message came before the job", m.Type)
	}
	switch m.Type {
	case "options", "step", "tasks", "retire":
		return b.compose(ctx, m)
	case "release":
		b.blobs.releaseValues(m.Ordinals)
		return b.sweep(ctx)
	case "part":
		return b.addPart(ctx, m)
	case "drop":
		b.blobs.release(b.blobs.ofPart(m.Name))
		return b.sweep(ctx)
	case "sweep":
		return b.sweep(ctx)
	}
	// The rest must see the tasks that came before them.
	if err := b.submit(ctx); err != nil {
		return err
	}
	switch m.Type {
	case "create":
		return b.create(ctx, m)
	case "find":
		job, err := b.find(ctx, m.Name)
		b.answer(m, reply{Job: job.ID, Tasks: job.Counts.Total()}, err)
	case "follow":
		b.sustain(func() error { return b.forwardResults(ctx, true) })
		b.answer(m, reply{}, nil)
	case "cancel":
		b.background.Go(func() { b.cancel(ctx, m) }) // it waits for workers
	case "workers":
		workers, err := b.client.Workers(ctx)
		b.answer(m, reply{Workers: workers}, err)
	case "dashboard":
		b.background.Go(func() { b.dashboard(ctx, m) })
	case "hosts":
		hosts, err := b.hosts()
		b.answer(m, reply{Hosts: hosts}, err)
	case "address":
		b.background.Go(func() { b.address(ctx, m) })
	case "seal":
		_ = b.send(ctx, false) // only a job that has been canceled refuses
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

// sustain runs something in the background that the job cannot do without.
func (b *bridge) sustain(work func() error) {
	b.background.Go(func() {
		if err := work(); err != nil && !errors.Is(err, context.Canceled) {
			b.fail(err)
		}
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
	b.job, b.keep = job.ID, true
	return job, nil
}

func (b *bridge) cancel(ctx context.Context, m *message) {
	canceled, err := b.cancelTasks(ctx, m.Ordinals, m.Unstarted)
	b.answer(m, reply{Ordinals: canceled.Tasks}, err)
}

func (b *bridge) cancelTasks(ctx context.Context, ordinals []task.Ordinal, unstarted bool) (api.Canceled, error) {
	if len(ordinals) == 0 { // which the server would take to mean all
		return api.Canceled{}, nil
	}
	return b.client.Cancel(ctx, b.job, api.Cancel{Tasks: ordinals, Unstarted: unstarted, Reason: "canceled from Python"})
}

// hosts are the server's own addresses if it is here. There are none when all workers are here too.
func (b *bridge) hosts() ([]string, error) {
	if b.far != nil {
		return nil, fmt.Errorf("the workers of %s cannot reach this machine; run the program there", b.far)
	}
	if access, err := b.dir.Access(); err == nil && access.Here() {
		return access.Addresses, nil
	}
	host, err := os.Hostname()
	addresses, _ := wire.OutsideAddresses("") // for nodes that cannot look the name up
	return append([]string{host}, addresses...), err
}

func (b *bridge) address(ctx context.Context, m *message) {
	wanted := func(s api.Service) bool { return slices.Contains(m.Ordinals, s.Ordinal) }
	_, services, err := b.client.AwaitServices(ctx, fmt.Sprint(b.job), wanted, func(*api.Job, *api.Service) {})
	var answer reply
	if len(services) > 0 && err == nil {
		answer.Address = services[0].Address
	}
	b.answer(m, answer, err)
}

func (b *bridge) detach(ctx context.Context) error {
	if b.embedded {
		return errors.New("this executor's cluster ends with it, so it cannot detach; run `sortie up` before making the executor")
	}
	if !b.owned {
		return nil
	}
	// Closed first: a job that is detached but open would never end.
	if err := b.send(ctx, false); err != nil {
		return err
	}
	if err := b.client.Update(ctx, b.job, api.Update{Attached: new(false)}); err != nil {
		return err
	}
	b.owned = false
	return nil
}

// leave closes the job, or cancels it after a fault. Its own faults change nothing for Python.
func (b *bridge) leave(ctx context.Context, fault error) {
	if !b.owned {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, leaveTimeout)
	defer cancel()
	if fault != nil {
		_, _ = b.client.Cancel(ctx, b.job, api.Cancel{Reason: fault.Error()})
	} else {
		_, _ = b.client.Submit(ctx, b.composer.take(false))
	}
	b.inbox.remove(removeDraft)
	b.blobs.releaseAll()
	if !b.embedded {
		_ = b.sweep(ctx)
	}
}

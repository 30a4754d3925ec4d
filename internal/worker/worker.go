// Package worker is the agent on a node. It keeps a connection to the server, runs the attempts
// that it is sent, and holds their results until the server has them safe. Start with [Run].
//
// An attempt (attempt.go) waits in a slot (slot.go), which is a goroutine for each set of cores.
// The other files are named for the stage that they serve:
//
//   - link: the connection to the server, and what is still to be sent on it.
//   - launch: making an attempt ready to start, with its directory, variables and output files.
//   - group: running the processes of a command or of some ranks, and deciding how they ended.
//   - python: feeding calls to a warm runner, in place of a group.
//   - mpi: starting ranks on several nodes, by the worker's own PMI, by an outside launcher, or when a script asks.
//
// No file operation runs under the worker's lock, and launch_hung.go says how those on a user's files are done.
// What needs none of the worker's state is in the packages below this one.
package worker

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/provider/allocation"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/system/container"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
	"github.com/sortie-hpc/sortie/internal/worker/data/localblobs"
	"github.com/sortie-hpc/sortie/internal/worker/launch/shellreport"
	"github.com/sortie-hpc/sortie/internal/worker/node"
	"github.com/sortie-hpc/sortie/internal/worker/node/oom"
	"github.com/sortie-hpc/sortie/internal/worker/node/ports"
	"github.com/sortie-hpc/sortie/internal/worker/node/scratch"
	"github.com/sortie-hpc/sortie/internal/worker/python/logrecords"
	"github.com/sortie-hpc/sortie/internal/worker/uplink/locator"
)

// leavePatience is how long a leaving worker waits for its attempts to end and be acknowledged.
const leavePatience = 8 * time.Second

// Config is how a worker was asked for.
type Config struct {
	// Locate says where the server is. It is asked again before each connection.
	Locate func() (*wire.Access, error)
	Size   node.Request
	Local  int       // see core.Identity
	End    time.Time // when it must have left, if ever
	Tag    string    // of its block
	// OwnEnv makes tasks start from the worker's own environment, directory and Python.
	OwnEnv bool
	// Patience is how long the worker stays when it is idle and has no server.
	Patience time.Duration
	Placing  site.Placing   // of its pool
	Scratch  scratch.Folder // which the caller removes
}

type worker struct {
	Config
	node     *node.Node
	identity protocol.Identity
	reaper   *process.Reaper
	client   *client.Client
	dir      string // the cluster's
	locator  *locator.Locator
	blobs    localblobs.Links
	cwd      string // the worker's own, if tasks start from it
	// clusterTag tells this cluster from others on the node, and is the same on all its workers.
	clusterTag string
	// clusterID tells it from every other cluster, also from one that later has the same directory.
	clusterID    string
	link         atomic.Pointer[link] // the latest connection
	key          string               // the fingerprint of that connection's key, which changes if access.json was purged
	epoch        uint32
	embedded     bool
	oomKills     *oom.Kills
	signaled     <-chan struct{} // closed once the worker has had SIGTERM or the like
	shellReports shellreport.Source
	removals     sync.WaitGroup // of attempts' leftover files
	records      logrecords.Sender

	mu       sync.Mutex
	changed  sync.Cond // an attempt has finished or been acknowledged
	jobs     map[task.JobID]*job
	slots    map[protocol.AttemptID]*slot
	attempts map[protocol.AttemptID]*attempt // from their assignment until they are acknowledged
	outbox   *outbox                         // of the current connection, if any
	leaving  string                          // why
	left     chan struct{}
	lastBusy time.Time
	dials    uint64
	address  string // at which others reach this host, if not by its name
	// saidGoodbye is set when the server has been sent all that it needs to know of the leaving.
	saidGoodbye bool
	sampler     sampler
	unkillable  unkillables
}

// Run works until the server says to leave, ctx ends, or the server stays away too long.
func Run(ctx context.Context, config Config) error {
	part, err := node.Measure(config.Size, config.Placing)
	if err != nil {
		return err
	}
	w := &worker{
		Config: config, node: part, locator: locator.New(config.Locate), left: make(chan struct{}),
		jobs: map[task.JobID]*job{}, slots: map[protocol.AttemptID]*slot{}, attempts: map[protocol.AttemptID]*attempt{},
		identity: protocol.Identity{
			Token: rand.Text(), PID: os.Getpid(), Local: config.Local, Tag: config.Tag, Allocation: part.Allocation,
			Size: part.Size, FirstPort: ports.Free(part.Size.CPUs),
		},
	}
	w.client, w.shellReports.Folder = client.New(w.locator.Access), config.Scratch
	if w.OwnEnv {
		w.cwd, _ = os.Getwd()
	}
	if !w.End.IsZero() {
		w.End = w.End.Add(-protocol.LeaveMargin)
		w.identity.Size.End = task.At(w.End)
		defer time.AfterFunc(time.Until(w.End), func() { w.leave("its block reached its walltime") }).Stop()
	}
	w.changed.L, w.client.Conn.RetryTimeout, w.signaled = &w.mu, config.Patience, ctx.Done()
	w.identity.Birth, _ = process.Birth(w.identity.PID)
	if w.identity.Host, err = os.Hostname(); err != nil {
		return err
	}
	w.identity.Node = allocation.NodeName(os.Getenv)
	if w.reaper, err = process.NewReaper(); err != nil {
		return err
	}
	w.oomKills = oom.Watch(ctx, w.reaper, part.Size.CPUs)
	w.sampler.gpus = &node.GPUMeter{Node: part, Reaper: w.reaper, Host: w.identity.Host, MaxAge: 3 * protocol.SampleInterval}
	defer context.AfterFunc(ctx, func() { w.leave(toldToEnd) })()
	defer container.RemoveAll()

	err = w.stayConnected()
	w.leave("its worker lost the server")
	w.await(time.Now().Add(leavePatience), func() bool { return len(w.slots) == 0 })
	err = errors.Join(err, w.leaveParcel())
	w.awaitRemovals()
	return err
}

// obey carries out one batch from the server.
func (w *worker) obey(batch *protocol.ToWorker) {
	w.mu.Lock()
	defer w.mu.Unlock()
	var touched []*slot
	for i := range batch.Orders {
		switch order := &batch.Orders[i]; {
		case order.Start != nil:
			touched = append(touched, w.accept(order.Start))
		case order.Ack != 0:
			w.forget(order.Ack)
		case order.Recall != nil:
			touched = append(touched, w.recall(order.Recall)...)
		case order.Stop != 0:
			touched = append(touched, w.stop(w.attempts[order.Stop], stopEnding(order)))
		case order.Welcome != nil:
			w.discard(order.Welcome.Stale)
		case order.Leave:
			w.startLeaving("the cluster was stopped")
		}
	}
	for _, signal := range batch.Signals {
		if a := w.attempts[signal.Attempt]; a != nil {
			w.takeSignal(a, signal)
		}
	}
	for _, read := range batch.OutputRead {
		if a := w.attempts[read.Attempt]; a != nil {
			a.output[0].Release(read.Offsets[0])
			a.output[1].Release(read.Offsets[1])
			touched = append(touched, a.slot)
		}
	}
	for _, read := range batch.RecordsRead {
		if j := w.jobs[read.Job]; j != nil {
			j.records.Confirm(read)
		}
	}
	for _, question := range batch.Stacks {
		go w.answerStacks(question)
	}
	if batch.SampleFor > 0 {
		w.sampleFor(batch.SampleFor)
	}
	for _, id := range batch.Release {
		w.release(id)
	}
	for _, sl := range slices.Compact(touched) {
		sl.wake()
	}
	w.changed.Broadcast()
}

// discard ends attempts that count no longer, and waits, so that their cores are free before any new task starts.
func (w *worker) discard(stale []protocol.AttemptID) {
	for _, id := range stale {
		w.abandon(w.attempts[id], task.Ending{Cause: task.Stopped})
	}
	for _, id := range stale {
		for a := w.attempts[id]; a != nil && a.report == nil && w.attempts[id] != nil; {
			w.changed.Wait()
		}
		w.forget(id)
	}
	if len(stale) > 0 {
		log.Printf("worker on %s: ended %s that the server had given up on", w.identity.Host, task.Plural(len(stale), "attempt"))
	}
}

// leave ends every attempt, and lets the connection close once they are acknowledged.
func (w *worker) leave(reason string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.startLeaving(reason)
}

func (w *worker) startLeaving(reason string) {
	if w.leaving != "" {
		return
	}
	w.leaving = fmt.Sprintf("%s (on %s)", reason, w.identity.Host)
	w.outbox.leave()
	for _, a := range slices.Collect(maps.Values(w.attempts)) {
		w.stop(a, w.interruption()).wake()
	}
	go func() {
		w.await(time.Now().Add(leavePatience), func() bool {
			w.saidGoodbye = w.outbox != nil && len(w.attempts) == 0 && w.outbox.empty()
			return w.outbox == nil || w.saidGoodbye
		})
		close(w.left)
	}()
}

// await waits until a condition on the worker's tables holds, or until a deadline.
func (w *worker) await(deadline time.Time, condition func() bool) {
	timer := time.AfterFunc(time.Until(deadline), func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.changed.Broadcast()
	})
	defer timer.Stop()
	w.mu.Lock()
	defer w.mu.Unlock()
	for !condition() && time.Now().Before(deadline) {
		w.changed.Wait()
	}
}

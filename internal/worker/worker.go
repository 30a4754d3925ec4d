// Package worker is the agent on a node. It runs the attempts that the server sends, and holds their results until the
// server has them safe. Start with [Run].
//
// This package holds the slots in which attempts wait, and joins the parts that do the work:
//
//   - [uplink] is the connection to the server, and what is still to be sent on it.
//   - [attempt] is what all parts know of one attempt, and how they use files that may hang.
//   - [launch] makes an attempt ready to start, with the help of data, results, staging and service.
//   - [supervise] runs processes under their limits.
//   - [python] feeds calls to warm runners.
//   - [mpi] starts ranks, on one node or several.
//   - [node] measures the worker's part of its machine.
//
// Each part has its own locks. The lock of the slots comes before all others, and the uplink's comes last.
// No file operation runs under either.
package worker

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"sync"
	"time"

	"github.com/sortie-hpc/sortie/internal/peer"
	"github.com/sortie-hpc/sortie/internal/peer/sockets"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/provider/allocation"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/system/container"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
	"github.com/sortie-hpc/sortie/internal/worker/attempt"
	"github.com/sortie-hpc/sortie/internal/worker/data"
	"github.com/sortie-hpc/sortie/internal/worker/node"
	"github.com/sortie-hpc/sortie/internal/worker/node/oom"
	"github.com/sortie-hpc/sortie/internal/worker/node/ports"
	"github.com/sortie-hpc/sortie/internal/worker/node/scratch"
	"github.com/sortie-hpc/sortie/internal/worker/uplink"
)

// ErrRunGone says that the embedded server which started the worker has died.
var ErrRunGone = uplink.ErrRunGone

// Config is how a worker was asked for.
type Config struct {
	// Locate says where the server is. It is asked again before each connection.
	Locate func() (*wire.Access, error)
	Access *wire.Access // what Locate said at the start
	Size   node.Request
	Local  int       // see [protocol.Identity]
	End    time.Time // when the worker must have left, if ever
	Tag    string    // of its block
	// OwnEnv makes tasks start from the worker's own environment, directory and Python.
	OwnEnv bool
	// ServerTimeout is how long the worker stays when it is idle and has no server.
	ServerTimeout time.Duration
	Placing       site.Placing   // of its pool
	Scratch       scratch.Folder // which the caller removes
}

// worker is the [uplink.Handler]. It passes each of the server's messages to the part that the message is for.
type worker struct {
	slots   *slots
	sampler *sampler
	timeout time.Duration
}

// Run works until the server says to leave, ctx ends, or the server stays away too long.
func Run(ctx context.Context, config Config) error {
	process.CollectLessOften()
	host, err := newHost(ctx, config)
	if err != nil {
		return err
	}
	defer host.Port.Close()
	s := newSlots(host, oom.Watch(ctx, host.Reaper, host.Node.Size.CPUs))
	w := &worker{slots: s, sampler: newSampler(host, s.unfinished), timeout: config.ServerTimeout}
	if !host.End.IsZero() {
		defer time.AfterFunc(time.Until(host.End), func() { s.Leave("its block reached its walltime") }).Stop()
	}
	defer context.AfterFunc(ctx, func() { s.Leave(attempt.WorkerSignaled) })()
	defer container.RemoveAll()

	err = host.Link.Run(w)
	s.Leave("its worker lost the server")
	await(&s.running, uplink.LeaveTimeout)
	err = errors.Join(err, host.Link.SaveResults(w))
	await(&s.removals, time.Second) // some leftovers are in users' folders, where they should not stay
	return err
}

// newHost measures the node, and sets up what all attempts share.
func newHost(ctx context.Context, config Config) (*attempt.Host, error) {
	part, err := node.Measure(config.Size, config.Placing)
	if err != nil {
		return nil, err
	}
	host := &attempt.Host{
		Node: part, Placing: config.Placing, Scratch: config.Scratch, OwnEnv: config.OwnEnv,
		FirstPort: ports.Free(part.Size.CPUs), Scheduled: config.Tag != "" || part.Allocation != "", Unsignaled: ctx,
	}
	host.ShellReports.Folder = config.Scratch
	host.Name, err = os.Hostname()
	if err != nil {
		return nil, err
	}
	if host.OwnEnv {
		host.Cwd, _ = os.Getwd()
	}
	identity := protocol.Identity{
		Token: rand.Text(), Host: host.Name, Node: allocation.NodeName(os.Getenv), PID: os.Getpid(),
		Local: config.Local, Tag: config.Tag, Allocation: part.Allocation, Size: part.Size, FirstPort: host.FirstPort,
		OwnEnv: host.OwnEnv,
	}
	identity.Birth, _ = process.Birth(identity.PID)
	if !config.End.IsZero() {
		host.End = config.End.Add(-protocol.LeaveMargin)
		identity.Size.End = task.At(host.End)
	}
	host.Port = peer.Listen(config.Access, identity.Token)
	identity.PeerAddresses, identity.PeerPort = host.Port.Peer().Addresses, host.Port.Peer().Port
	identity.Socket = sockets.PathIn(string(host.Scratch))
	host.Link = uplink.New(identity, config.Locate, config.ServerTimeout)
	host.Peers = peer.NewClient(config.Access.Key, host.Link.Client.Relay)
	gateway := sockets.ForWorker(host.Link.Client, host.Peers, host.Port)
	host.OpenGateway = sync.OnceFunc(func() {
		go gateway.ServeAt(identity.Socket, func() error { return host.Scratch.Make("") })
	})
	host.Values = data.NewStore(host, config.ServerTimeout)
	host.Reaper, err = process.NewReaper()
	return host, err
}

// await waits for some goroutines, but no longer than a timeout.
func await(group *sync.WaitGroup, timeout time.Duration) {
	ctx, done := context.WithTimeout(context.Background(), timeout)
	go func() {
		group.Wait()
		done()
	}()
	<-ctx.Done()
}

func (w *worker) Jobs() []task.JobID { return w.slots.jobIDs() }

func (w *worker) Obey(batch *protocol.ToWorker) {
	w.slots.obey(batch)
	for _, question := range batch.Stacks {
		go w.answerStacks(question)
	}
	for _, relay := range batch.DialBack {
		go w.slots.host.Port.DialBack(w.slots.host.Link.Client.AnswerRelay, relay)
	}
	if batch.SampleFor > 0 {
		w.sampler.sampleFor(batch.SampleFor)
	}
}

func (w *worker) Disconnected() { w.slots.giveBackWaiting() }

func (w *worker) ServerAway(lastContact time.Time) time.Duration {
	for _, h := range w.slots.unfinished() {
		if h.mpi != nil {
			h.mpi.ServerAway(lastContact, w.timeout)
		}
	}
	return w.slots.idleFor()
}

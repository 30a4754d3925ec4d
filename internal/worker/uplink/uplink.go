// Package uplink is a worker's side of its connection to the server. [Link.Run] dials, dials again after each loss, and
// passes the server's orders to a [Handler]. The link's other methods send messages. Any goroutine may call them,
// and they never wait for the network or for a disk.
//
// What is sent, and sent again after a loss, is decided in [mailbox]. If the worker must exit while there is no
// server, [Link.SaveResults] leaves the mailbox's contents in the cluster's directory.
package uplink

import (
	"context"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
	"github.com/sortie-hpc/sortie/internal/worker/data/localblobs"
	"github.com/sortie-hpc/sortie/internal/worker/data/valuestore"
	"github.com/sortie-hpc/sortie/internal/worker/python/logrecords"
	"github.com/sortie-hpc/sortie/internal/worker/uplink/locator"
	"github.com/sortie-hpc/sortie/internal/worker/uplink/mailbox"
)

// LeaveTimeout is how long a leaving worker waits for its attempts to end and be acknowledged.
const LeaveTimeout = 8 * time.Second

// Handler is the worker, as the link sees it. The link calls one method at a time, except for ServerAway,
// and holds no lock meanwhile.
type Handler interface {
	// Jobs lists the jobs for which the worker keeps something.
	Jobs() []task.JobID
	// Obey carries out one batch from the server.
	Obey(*protocol.ToWorker)
	// Disconnected gives back the attempts that have not started, so that the next hello leaves them out.
	Disconnected()
	// ServerAway follows each failed dial. It returns how long the worker has had nothing to run.
	ServerAway(lastContact time.Time) (idle time.Duration)
}

// Link is a worker's way to the server, through any number of connections.
type Link struct {
	// Client makes the requests that go beside the connection, for blobs and for standard input.
	Client *client.Client
	// Blobs is a short cut to the server's blobs, if the server is on this host.
	Blobs localblobs.Links
	// Records holds the log records of calls, which are sent ahead of the calls' reports.
	Records logrecords.Sender
	// Values must be set before [Link.Run].
	Values *valuestore.Store

	dialer dialer
	token  string
	latest atomic.Pointer[connection]
	wakeUp chan struct{}
	loads  chan *api.Load
	// staying ends when the worker has left, or has waited long enough to do so.
	staying context.Context
	left    context.CancelFunc

	mu      sync.Mutex
	mailbox *mailbox.Mailbox
	// batching says that a timer will wake the writer, for reports that wait for others to join them.
	batching bool
	leaving  bool
	// settled says that the server has been sent all that it needs to know of the worker's leaving.
	settled bool
}

// New returns a link that is not connected yet. Locate is asked where the server is before each connection.
// The timeout is how long an idle worker stays without a server.
func New(identity protocol.Identity, locate func() (*wire.Access, error), timeout time.Duration) *Link {
	l := &Link{
		dialer: dialer{
			locator: locator.New(locate), host: identity.Host, inBlock: identity.Tag != "", timeout: timeout,
		},
		token:   identity.Token,
		wakeUp:  make(chan struct{}, 1),
		loads:   make(chan *api.Load, 1),
		mailbox: mailbox.New(identity),
	}
	l.staying, l.left = context.WithCancel(context.Background())
	l.Client = client.New(l.dialer.locator.Access)
	l.Client.Conn.RetryTimeout = timeout
	return l
}

// Cluster describes the worker's cluster. It is fixed before the first attempt arrives.
func (l *Link) Cluster() *Cluster { return &l.dialer.cluster }

// Healthy reports whether the server would be heard if it had something to say.
func (l *Link) Healthy() bool { return l.latest.Load().healthy() }

// Lapsed reports whether the server has been silent for so long that it may have given the worker up. The worker's
// attempts may then have gone to others, so the worker must start none until a new connection has settled that.
func (l *Link) Lapsed() bool { return l.latest.Load().lapsed() }

// Address is the IP address from which the server was last reached, or "" if that was always a loopback address.
func (l *Link) Address() string {
	if c := l.latest.Load(); c != nil {
		return c.address
	}
	return ""
}

// Connections counts the connections so far, and reports whether the latest is still in use.
func (l *Link) Connections() (count uint64, connected bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.mailbox.Connections()
}

// Send lets a function add messages to the mailbox, and has them written at once.
func (l *Link) Send(add func(*mailbox.Mailbox)) {
	l.Update(add)
	l.wake()
}

// Update lets a function change the mailbox in a way that gives nothing new to send.
func (l *Link) Update(change func(*mailbox.Mailbox)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change(l.mailbox)
	l.checkLeft()
}

// Report sends how an attempt ended. With a delay, the report waits that long for others to join it in one frame.
func (l *Link) Report(e *mailbox.Entry, report *protocol.Report, values []mailbox.Value, delay time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.mailbox.Report(e, report, values)
	if delay == 0 {
		l.wake()
	} else if !l.batching {
		l.batching = true
		time.AfterFunc(delay, l.wake)
	}
}

// Printed arranges for an attempt's new output to be sent.
func (l *Link) Printed(e *mailbox.Entry, bytes int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	full, delay := l.mailbox.Printed(e, bytes)
	if full {
		l.wake()
	}
	if delay == 0 {
		return
	}
	time.AfterFunc(delay, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.mailbox.StreamDue(e) {
			l.wake()
		}
	})
}

// Load sends a sample of the worker's load. It drops the sample if the one before has yet to be sent.
func (l *Link) Load(load *api.Load) {
	if _, connected := l.Connections(); connected && len(l.loads) == 0 {
		l.loads <- load
	}
}

// Leave tells the server that the worker takes no more work. [Link.Run] then returns as soon as every attempt is
// acknowledged, or the connection is lost, and at the latest after [LeaveTimeout].
func (l *Link) Leave() {
	time.AfterFunc(LeaveTimeout, l.left)
	l.Send(func(m *mailbox.Mailbox) {
		l.leaving = true
		m.Leave()
	})
}

// checkLeft needs the lock.
func (l *Link) checkLeft() {
	if !l.leaving {
		return
	}
	l.settled = l.settled || (l.mailbox.Settled() && !l.Values.Saving())
	if _, connected := l.mailbox.Connections(); l.settled || !connected {
		l.left()
	}
}

func (l *Link) wake() {
	select {
	case l.wakeUp <- struct{}{}:
	default:
	}
}

// connect starts the messages of a new connection.
func (l *Link) connect(handler Handler) *mailbox.Connection {
	jobs := handler.Jobs()
	l.Records.Connect(l.wake)
	l.Values.Connect(l.wake)
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.mailbox.Connect(jobs)
}

// flush writes frames until nothing is left.
func (l *Link) flush(to io.Writer, messages *mailbox.Connection) error {
	send := func(frame *protocol.FromWorker) error { return wire.WriteFrame(to, frame) }
	for first := true; l.take(messages, first); first = false {
		if err := messages.Write(send); err != nil {
			return err
		}
	}
	return nil
}

// take reports whether there is a frame to write.
func (l *Link) take(messages *mailbox.Connection, woken bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !woken && l.batching && !messages.Unfinished() {
		return false // the timer will wake the writer, and so will any urgent message
	}
	l.batching = false
	if news := l.Values.News(); news != nil {
		l.mailbox.Values(news)
	}
	// The records are fetched under the lock, so that they include all that the calls logged whose reports are taken.
	more := messages.Take(l.Records.Unsent())
	l.checkLeft()
	return more
}

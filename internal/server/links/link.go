package links

import (
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// samplingLease is how long a worker goes on sampling its load after it was last asked to. The lease is renewed
// when half of it is over, so a worker gets one message in that time, however many users watch.
const samplingLease = 20 * time.Second

// Conn carries messages to one worker. No method may block, as the server's loop calls them.
type Conn interface {
	// Send queues a message, and starts to send the queue.
	Send(Message)
	// Acknowledge queues an acknowledgement, which leaves with the next frame.
	Acknowledge(protocol.AttemptID)
	// Flush sends a frame now.
	Flush()
	Close()
	// Active reports whether the worker has shown a sign of life since the last call.
	Active() bool
	// Load returns the worker's load, or nil if there is no recent sample. Any goroutine may call it.
	Load() *api.Load
}

// Message is one thing to send. One field is set.
type Message struct {
	Order protocol.Order
	// Other holds whatever is not an order. The connection merges it into its next frame.
	Other *protocol.ToWorker
	// Encoded is a whole frame, whose bytes are shared with other connections.
	Encoded []byte
}

// Arrival is a frame from a worker or, with no frame, the end of the worker's connection.
type Arrival struct {
	Link  *Link
	Frame *protocol.FromWorker
	// Unstored lists the values that came in the frame and could not be written to the disk.
	Unstored []Unstored
}

// Unstored is a value that a worker has sent, and that is not on the disk.
type Unstored struct {
	Blob string
	Size int64
	// Failure is the error of the write, if one was tried and may succeed later.
	Failure error
	// Fatal is set if the value can never be stored. The value's call then fails with this cause, code and reason.
	Fatal *task.Ending
}

// Link is what the server knows about one connection to a worker. A worker that dials again gets a new link.
// The server's loop owns it.
type Link struct {
	Conn Conn
	// Worker is 0 until the hello has been accepted.
	Worker placement.WorkerID
	// Leaving says that the worker will exit once its attempts are acknowledged.
	Leaving bool
	// Unstored keeps each value that is not on the disk, by its blob's name, until the report of its call comes.
	Unstored map[string]Unstored
	// MustResend says that the server has dropped something, which the worker must send again on a new link.
	MustResend bool

	jobs                       map[task.JobID]bool // for which the worker keeps something
	samplingBegan, samplingEnd time.Time
}

// New returns the link of a connection that has just been opened.
func New(conn Conn) *Link {
	return &Link{Conn: conn, Unstored: map[string]Unstored{}, jobs: map[task.JobID]bool{}}
}

// Send sends anything but orders. A nil link, which stands for a worker that is not connected, drops the message.
func (l *Link) Send(message *protocol.ToWorker) {
	if l != nil {
		l.Conn.Send(Message{Other: message})
	}
}

// Acknowledge tells the worker that an attempt's end is safe. While the worker has a job, the acknowledgement waits
// for the next frame or heartbeat, as a frame of its own would cost both sides more than a short task does.
func (l *Link) Acknowledge(id protocol.AttemptID) {
	l.Conn.Acknowledge(id)
	if l.Leaving || len(l.jobs) == 0 {
		l.Conn.Flush()
	}
}

// KeepSampling has the worker sample its load for a while longer, and returns when the sampling began.
func (l *Link) KeepSampling(now time.Time) (began time.Time) {
	if now.After(l.samplingEnd) {
		l.samplingBegan = now
	}
	if l.samplingEnd.Sub(now) < samplingLease/2 {
		l.samplingEnd = now.Add(samplingLease)
		l.Send(&protocol.ToWorker{SampleFor: samplingLease})
	}
	return l.samplingBegan
}

package attempt

import (
	"context"
	"time"

	"github.com/sortie-hpc/sortie/internal/peer"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/data/valuestore"
	"github.com/sortie-hpc/sortie/internal/worker/launch/shellreport"
	"github.com/sortie-hpc/sortie/internal/worker/node"
	"github.com/sortie-hpc/sortie/internal/worker/node/scratch"
	"github.com/sortie-hpc/sortie/internal/worker/uplink"
)

// Host is what is the same for all attempts of a worker. Its fields are set before the first attempt arrives.
type Host struct {
	Name    string
	Node    *node.Node
	Placing site.Placing // of the worker's pool
	Scratch scratch.Folder
	// FirstPort starts the ports that the server gives to MPI tasks, one for each core.
	FirstPort int
	// OwnEnv makes tasks start from the worker's own environment, Python and directory, which is Cwd.
	OwnEnv bool
	Cwd    string
	// End is when the worker ends its tasks because its block ends, or zero.
	End time.Time
	// Scheduled says that the worker runs in a block or an allocation, whose end sends SIGTERM to every process.
	Scheduled bool
	// Unsignaled ends once the worker has had SIGTERM or a similar signal.
	Unsignaled context.Context

	// Port answers other workers and the scripts' bridges, and Peers calls other workers.
	Port  *peer.Port
	Peers *peer.Client
	// OpenGateway lets this node's calls listen, and connect to other tasks. It does not block, and may be repeated.
	OpenGateway func()

	Link         *uplink.Link
	Values       *valuestore.Store
	Reaper       *process.Reaper
	Slots        Slots
	ShellReports shellreport.Source
	Unkillable   Unkillables
}

// Slots is what an attempt needs of the queues in which attempts wait.
type Slots interface {
	// Stop gives an attempt back to the server if it has not started. Otherwise it calls [Attempt.NoteStop], and wakes
	// the goroutine that runs the attempt.
	Stop(*Attempt, task.Ending)
	// Runner returns the Python runner that is running a call, or nil.
	Runner(*Attempt) *process.Process
	// Leave stops every attempt because the worker must exit, and returns the ending that they get.
	Leave(reason string) task.Ending
}

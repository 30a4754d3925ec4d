package bridge

import (
	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/client/cluster"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/request"
)

// version changes with any change to the messages. Python has the same number in _client/job/bridge.py.
const version = 8

// message is a frame from Python. Messages take effect in order, except as [bridge.handleUrgent] says.
// Those marked * get a [reply].
//
//	open      Version, Cluster, Results       always the first
//	survey*   Version, Cluster, Variables     or else the only one: says where open would work
//	resume*                                   before create: says where to keep results for a later run
//	other_files*                              before create: whether some nodes do not see this host's files
//	create*   Name, MaxRunning, MaxCalls,     body: the runner's program and its setup
//	          Executable, Fingerprint
//	find*     Name                            instead of create: read another program's job
//	follow*                                   start to send that job's results
//	options*  Options, Flags, Limit, Cwd, Env gives a number to a set of task flags
//	          Actor
//	step      Options, Shell                  body: its function, if any; steps count from 0
//	part      Name, File                      a blob that calls may name among their Parts: that file, or the body;
//	                                          with an ID, it is answered once the server has the blob
//	drop      Name                            no more calls will name that part
//	tasks     Runs, Sizes, Inputs, Parts,     body: each task's arguments or command
//	          Digests, Handles
//	retire    Step                            no more tasks will use that step's function
//	release   Ordinals, NeededBy              Python has dropped the futures of those tasks
//	fetch*    Job, Ordinal, Values, Copy      the values that a [detail] has left on the cluster; or with Name, a part
//	cancel*   Ordinals, Unstarted
//	workers*
//	dashboard* Ports                          its address, and one tunnel to it and to those ports of this host
//	hosts*                                    the addresses at which workers may reach this host
//	address*  Ordinals                        answered once that service is ready
//	gateway*                                  opens the socket through which the script connects to tasks
//	seal                                      the job has all its tasks, so its services end with the others
//	task      Ordinal                         the script is a call, and is now that task of its job
//	sync*                                     answered once the server has all that came before
//	detach*                                   the job may outlive the bridge
//	close                                     the job has all its tasks; send no more results
//	abort                                     cancel the job and send no more results, ahead of other messages
//	interrupt                                 Ctrl-C, which counts as leave once the last fetches have proved slow
//	leave                                     no more fetches will follow the last results; ahead of other messages
//
// These are about the job of an earlier run of the script, which Earlier names:
//
//	claim*    Fingerprint, Ordinals           says which of those tasks have ended or are running
//	follow*                                   start to send their outcomes
//	end       Ordinals                        cancel those tasks
//	end_at_close                              cancel the job when leaving
type message struct {
	Type string `json:"type"`
	ID   int    `json:"id"`

	Version   int            `json:"version"`
	Cluster   clusterOptions `json:"cluster"`
	Variables []string       `json:"variables"`
	// Results is the descriptor of a pipe for [results] frames. Those travel apart from replies, so that one Python
	// thread can read them and settle futures while a future's callback waits for a reply.
	Results int `json:"results"`

	Name       string `json:"name"`
	File       string `json:"file"`
	MaxRunning int    `json:"max_running"`
	MaxCalls   int    `json:"max_calls"` // for each runner
	Executable string `json:"executable"`
	// Python is the interpreter that the user named. PythonName is the script's own interpreter as a bare name, for a
	// cluster behind ssh.
	Python     string `json:"python"`
	PythonName string `json:"python_name"`

	// Fingerprint is set for the job of a resumable executor, which outlives its script.
	Fingerprint string     `json:"fingerprint"`
	Earlier     task.JobID `json:"earlier"`

	Options int             `json:"options"` // 0 is the set with no flags
	Flags   request.Options `json:"flags"`
	Shell   bool            `json:"shell"`
	Step    int             `json:"step"`
	Actor   bool            `json:"actor"` // the services that have these options are actors
	// The steps of all option sets with the same Limit, unless it is 0, share one count of running tasks.
	Limit int `json:"limit"`
	// Stream says that the calls with these options are streams.
	Stream bool `json:"stream"`
	// Cwd and Env are what the script has changed since create, as in [task.Step]. They need not be UTF-8.
	Cwd []byte   `json:"cwd"`
	Env [][]byte `json:"env"`

	Runs    [][2]int               `json:"runs"` // a step, and how many consecutive tasks it has
	Sizes   []int                  `json:"sizes"`
	Inputs  map[int][]task.Ordinal `json:"inputs"`  // by position in this frame
	Parts   map[int][]string       `json:"parts"`   // likewise
	Digests map[int]string         `json:"digests"` // likewise
	Handles map[int][]task.ID      `json:"handles"` // likewise

	Ordinal   task.Ordinal   `json:"ordinal"`
	Ordinals  []task.Ordinal `json:"ordinals"`
	Unstarted bool           `json:"unstarted"`

	// NeededBy gives, for each of the Ordinals, how many tasks must reach the server before its release does.
	NeededBy []task.Ordinal `json:"needed_by"`
	Job      task.JobID     `json:"job"` // 0 for the bridge's own
	Values   []task.Value   `json:"values"`
	Copy     bool           `json:"copy"` // the reply must have bytes, and no path

	Ports []int `json:"ports"`

	body      []byte
	previewed bool // cancelAhead has seen this message before its turn
}

type clusterOptions struct {
	cluster.Flags
	Dir         string `json:"dir"`
	AtLeastCPUs int    `json:"at_least_cpus"`
	Standing    bool   `json:"standing"`
}

// reply answers one message.
type reply struct {
	Type    string `json:"type"`
	ID      int    `json:"id"`
	Error   string `json:"error,omitempty"`
	Invalid bool   `json:"invalid,omitempty"` // the error is in what the user wrote

	Job       task.JobID     `json:"job,omitempty"`
	Folder    string         `json:"folder,omitempty"`  // in which Python may write the files of parts
	Durable   bool           `json:"durable,omitempty"` // so that Python must sync them
	Tasks     int            `json:"tasks,omitempty"`
	Ranks     bool           `json:"ranks,omitempty"`      // each rank of an MPI task makes the call
	Ordinals  []task.Ordinal `json:"ordinals,omitempty"`   // canceled without having started
	AfterJobs []task.JobID   `json:"after_jobs,omitempty"` // that the option after_any names
	Hosts     []string       `json:"hosts,omitempty"`
	Address   string         `json:"address,omitempty"`
	Workers   []api.Worker   `json:"workers,omitempty"`

	OtherFiles bool `json:"other_files,omitempty"`

	Gateway string `json:"gateway,omitempty"`
	Client  string `json:"client,omitempty"` // tells the job from those of other clusters

	// A fetch gets one detail, whose parts are the reply's body, or else the reason why its values are lost.
	Details []detail `json:"details,omitempty"`
	Lost    string   `json:"lost,omitempty"`

	Prospect *cluster.Preview `json:"prospect,omitempty"`
	URL      string           `json:"url,omitempty"`
	SSH      string           `json:"ssh,omitempty"`
}

// results holds outcomes. Most outcomes are one small value and nothing else, and need only Ordinals and Sizes. The
// body has those values, then the log records, and then the parts of each detail. A call's records come no later than
// the frame with the call's outcome.
type results struct {
	Type         string         `json:"type"`
	Ordinals     []task.Ordinal `json:"ordinals,omitempty"`
	Sizes        []int          `json:"sizes,omitempty"`
	Records      []int          `json:"records,omitempty"` // the size of each
	Details      []detail       `json:"details,omitempty"`
	Running      []task.Ordinal `json:"running,omitempty"` // started since the last frame
	RunningCount int            `json:"running_count"`
	// Earlier is set if the tasks are those of an earlier run's job. IsLast says that no more of those will come.
	Earlier task.JobID `json:"earlier,omitempty"`
	IsLast  bool       `json:"is_last,omitempty"`
}

type detail struct {
	Ordinal  task.Ordinal   `json:"ordinal"`
	State    task.State     `json:"state"`
	Cause    task.Cause     `json:"cause"`
	Reason   string         `json:"reason"`
	ExitCode int            `json:"exit_code"`
	Skipped  bool           `json:"skipped,omitempty"`
	Sizes    []int          `json:"sizes"`             // of stdout, stderr and each value
	Files    map[int]string `json:"files,omitempty"`   // by position, values that are to be read from there
	Blobs    bool           `json:"blobs,omitempty"`   // its values wait for a release
	Refused  bool           `json:"refused,omitempty"` // one of its arguments, or its function, could not be stored
	// Held are its values, if they stay on the cluster until Python fetches them. Sizes then has none.
	Held []task.Value `json:"held,omitempty"`
}

// lastFrame is the last frame, on both pipes.
type lastFrame struct {
	Type  string `json:"type"`
	Error string `json:"error,omitempty"`
}

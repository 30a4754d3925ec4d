package task

import (
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// State is where a task or a job stands, as users see it.
type State string

// The states. The last three are final, unless the user retries the task.
const (
	Waiting  State = "waiting"
	Running  State = "running"
	Done     State = "done"
	Failed   State = "failed"
	Canceled State = "canceled"
)

// Final reports whether the state is an outcome.
func (s State) Final() bool { return s == Done || s == Failed || s == Canceled }

// Counts are a job's tasks by state.
type Counts struct {
	Waiting  int `json:"waiting"`
	Running  int `json:"running"`
	Done     int `json:"done"`
	Failed   int `json:"failed"`
	Canceled int `json:"canceled"`
}

// Ended counts the tasks that have an outcome.
func (c Counts) Ended() int { return c.Done + c.Failed + c.Canceled }

// Add adds other counts to these.
func (c *Counts) Add(other Counts) {
	*c = Counts{
		c.Waiting + other.Waiting, c.Running + other.Running,
		c.Done + other.Done, c.Failed + other.Failed, c.Canceled + other.Canceled,
	}
}

// Total counts all tasks.
func (c Counts) Total() int { return c.Waiting + c.Running + c.Ended() }

// String sums the tasks up, as in "3 of 5 tasks done, 2 failed".
func (c Counts) String() string {
	parts := []string{fmt.Sprintf("%s of %s done", humanize.Comma(int64(c.Done)), Plural(c.Total(), "task"))}
	states := []State{Failed, Canceled, Running, Waiting}
	for i, count := range []int{c.Failed, c.Canceled, c.Running, c.Waiting} {
		if count > 0 {
			parts = append(parts, fmt.Sprintf("%s %s", humanize.Comma(int64(count)), states[i]))
		}
	}
	return strings.Join(parts, ", ")
}

// Cause is how an attempt ended.
type Cause string

// The causes.
const (
	Succeeded        Cause = ""
	Exited           Cause = "exited"       // with a code other than 0, or by a signal
	Raised           Cause = "raised"       // a Python exception, which is the attempt's value
	Aborted          Cause = "aborted"      // a rank called MPI_Abort
	TimedOut         Cause = "timed_out"    // past --time
	Silent           Cause = "silent"       // past --silence
	Hung             Cause = "hung"         // MPI's start-up did not finish in time
	NotReady         Cause = "not_ready"    // a service did not open its port in time
	LauncherFailed   Cause = "launcher"     // mpirun or a similar launcher failed, and no rank is known to have failed
	OutOfSteps       Cause = "out_of_steps" // its Slurm job allows no more Slurm job steps, so srun can start nothing
	OutOfMemory      Cause = "memory"       // past --mem
	NotStarted       Cause = "not_started"  // its program, directory or output file was wrong
	NotCreated       Cause = "not_created"  // --creates is missing afterwards
	NoStdin          Cause = "no_stdin"     // it read a standard input that it could not be given
	Stopped          Cause = "stopped"      // on the server's order
	Interrupted      Cause = "interrupted"  // its worker was told to leave
	Checkpointed     Cause = "checkpointed" // it ended after its --checkpoint signal, and goes on in a later block
	CheckpointFailed Cause = "unsaved"      // its --checkpoint signal killed it, or it did not end before its block
	OutlastsBlocks   Cause = "outlasted"    // no block is long enough for it
	Lost             Cause = "lost"         // its worker died or fell silent
	InputLost        Cause = "input_lost"   // it did not start, because a value that it takes must be made again
	Unplaced         Cause = "unplaced"     // no worker could hold the task, so no attempt has this cause
)

// Ending is how one attempt went.
type Ending struct {
	Cause Cause `json:"cause,omitempty" cbor:"1,keyasint,omitempty"`
	// Reason explains the ending to a person. It may be set on success too, as when --creates skipped the task.
	Reason string `json:"reason,omitempty" cbor:"2,keyasint,omitempty"`
	// ExitCode follows the shell: 128+N for signal N, 127 and 126 for a program that is missing
	// or cannot run, and 124 for a time limit.
	ExitCode int           `json:"exit_code" cbor:"3,keyasint,omitempty"`
	Signal   int           `json:"signal,omitempty" cbor:"4,keyasint,omitempty"`
	Started  Instant       `json:"started" cbor:"5,keyasint,omitempty"`
	Ended    Instant       `json:"ended" cbor:"6,keyasint,omitempty"`
	CPUTime  time.Duration `json:"cpu_time" cbor:"7,keyasint,omitempty"`
	PeakMem  int64         `json:"peak_mem" cbor:"8,keyasint,omitempty"`
	// Missing names the ranks on one worker that had not finished MPI's start-up. See [Combine].
	Missing string `json:"-" cbor:"9,keyasint,omitempty"`
	// Abort is an MPI_Abort that one worker heard of, although its ranks ended for another cause. See [Combine].
	Abort *Abort `json:"-" cbor:"10,keyasint,omitempty"`
	// Skipped says that nothing ran, because all the task's --creates paths were up to date.
	Skipped bool `json:"skipped,omitempty" cbor:"11,keyasint,omitempty"`
	// Version is that of the task's --creates paths, after a success. Making is set for a task that was skipped.
	Version Version `json:"-" cbor:"13,keyasint,omitempty"`
	Making  *Making `json:"-" cbor:"14,keyasint,omitempty"`
	// Doubtful says that the attempt succeeded, but that an earlier attempt may have written to the same paths.
	Doubtful bool `json:"doubtful,omitempty" cbor:"12,keyasint,omitempty"`
	// LastLine is the last line of stdout. It is set only if the log may lack that line, as with --stdout.
	LastLine string `json:"-" cbor:"17,keyasint,omitempty"`
	// Stayed tells the job's owner of files that the attempt has left on a node which shares no files.
	Stayed string `json:"-" cbor:"85,keyasint,omitempty"`
	// StdinRead is how many bytes of its standard input the attempt read.
	StdinRead int64 `json:"-" cbor:"20,keyasint,omitempty"`
	// Unchanged says that the attempt of an actor has certainly run no method.
	Unchanged bool `json:"-" cbor:"95,keyasint,omitempty"`
}

// With returns the ending with some remarks after its reason.
func (e Ending) With(remarks ...string) Ending {
	for _, remark := range remarks {
		if e.Reason != "" && remark != "" {
			e.Reason += "; "
		}
		e.Reason += remark
	}
	return e
}

// Abort is a rank's call of MPI_Abort.
type Abort struct {
	Reason   string `cbor:"1,keyasint,omitempty"`
	ExitCode int    `cbor:"2,keyasint,omitempty"`
}

// AbortedBy returns the ending with an abort as its cause.
func (e Ending) AbortedBy(abort *Abort) Ending {
	e.Cause, e.Reason = Aborted, abort.Reason
	e.ExitCode, e.Signal = abort.ExitCode, 0
	return e
}

// Instant is a time in Unix nanoseconds. Zero is "never".
type Instant int64

// At converts a time to an Instant.
func At(t time.Time) Instant { return Instant(t.UnixNano()) }

// Time converts an Instant to a time.
func (i Instant) Time() time.Time { return time.Unix(0, int64(i)) }

// Add returns a later instant.
func (i Instant) Add(d time.Duration) Instant { return i + Instant(d) }

// Since returns how long after an earlier instant this one is.
func (i Instant) Since(earlier Instant) time.Duration { return time.Duration(i - earlier) }

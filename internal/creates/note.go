// Package creates decides whether the paths that a task is to make are there and complete. A result is
// recorded, never inferred: before an attempt starts, it leaves a [Note] for each path, which only its
// success takes away. A path with such a note never counts, and one with no note at all does.
//
// Start with [Claim]. The package does no I/O, so the simulator can run it too. Package notestore implements [Files] on
// a real file system, and package uptodate implements [Recipe].
package creates

import (
	"errors"
	"fmt"
	"time"

	"github.com/sortie-hpc/sortie/internal/task"
)

// State is what a note says of its path.
type State string

// The states. A note that cannot be read has none, and counts as [Making].
const (
	// Making says that the owner may be writing to the path.
	Making State = "making"
	// Unfinished says that the owner has ended without success.
	Unfinished State = "unfinished"
	// Made says that the owner succeeded. The note stays only because it has a Rival.
	Made State = "made"
)

// Note says which attempt a path belongs to. Later releases read it, so a field's tag never changes.
type Note struct {
	Path  string `json:"path"` // for people, as a note is found by its name
	State State  `json:"state"`
	Owner Owner  `json:"owner"`
	// Inputs is a digest of the owner's command and of what it reads or follows.
	Inputs string `json:"inputs,omitempty"`
	// Complete is the stamp that the path had when it was last known to be complete, if it ever was.
	Complete string `json:"complete,omitempty"`
	// Rival is an earlier owner that was never seen to end. A note with a rival is never removed, so that the rival can
	// see, if it wakes, that it has lost the path. Rival is the zero Owner for an attempt that was lost before it
	// began, and so has written nothing.
	Rival *Owner `json:"rival,omitempty"`

	// Age is how long ago the note was written or renewed.
	Age time.Duration `json:"-"`
}

// Allows reports whether the note's path is complete even though it has a note.
func (n *Note) Allows(files Files, path string) (bool, error) {
	if n.State != Made || n.Rival == nil || *n.Rival == (Owner{}) {
		return n.State == Made, nil
	}
	stamp, err := files.Stamp(path)
	return stamp == n.Complete, err
}

// Abandoned reports whether the note's path is unfinished, and no attempt is still making it.
func (n *Note) Abandoned(files Files) bool {
	return n.State == Unfinished || (n.State != Made && (n.Age >= abandonedAfter || files.Gone(n.Owner.Worker)))
}

// Owner is an attempt, and the worker that runs it.
type Owner struct {
	Cluster string       `json:"cluster"`
	Job     task.JobID   `json:"job"`
	Ordinal task.Ordinal `json:"ordinal"`
	Attempt uint64       `json:"attempt"` // rises with each attempt in the cluster
	Worker  Process      `json:"worker"`
	// Staged says that the attempt runs elsewhere, and that the server writes for it. The server stops doing so before
	// it starts the task again.
	Staged bool `json:"staged,omitempty"`
}

// Process identifies one process on one host, even though pids are reused.
type Process struct {
	Host string `json:"host"`
	// Namespace is equal for processes that see each other under the same numbers.
	Namespace string `json:"namespace"`
	PID       int    `json:"pid"`
	Birth     uint64 `json:"birth"`
}

func (o Owner) sameTask(other Owner) bool {
	return o.Cluster == other.Cluster && o.Job == other.Job && o.Ordinal == other.Ordinal
}

func (o Owner) String() string {
	if o.Worker.Host == "" {
		return "another task"
	}
	return fmt.Sprintf("a task of job %d on %s (under process %d)", o.Job, o.Worker.Host, o.Worker.PID)
}

// ErrNoted is the answer to adding a note where there is one.
var ErrNoted = errors.New("the path has a note")

// Files are the results of one attempt and their notes, by the paths that the user gave.
type Files interface {
	Exists(path string) (bool, error)
	// Stamp differs after any change to a file, or to anything in a folder. It is empty if the path is missing.
	Stamp(path string) (string, error)
	// MoveAside renames a result so that nothing takes it for one, and returns its new name.
	MoveAside(path string) (string, error)

	// Note returns nil for a path with no note.
	Note(path string) (*Note, error)
	// AddNote lets only one of several callers succeed. The others get [ErrNoted].
	AddNote(path string, note Note) error
	WriteNote(path string, note Note) error
	// RenewNote sets a note's age to zero.
	RenewNote(path string) error
	RemoveNote(path string) error

	// Gone reports whether a process is known to have ended.
	Gone(Process) bool
}

// Recipe is what one attempt makes its results from. It knows what earlier results were made from too.
type Recipe interface {
	// UpToDate reports whether the results, which are complete, were made from the same.
	UpToDate() (bool, error)
	// Begin looks at the inputs before the task starts, and returns a digest of them and of the command.
	Begin() (inputs string, err error)
	// Record makes a result safe on its disk, keeps what it was made from, and disposes of the result that was hidden.
	Record(path string) error
	// Recorded reports whether a task has made a path before.
	Recorded(path string) bool
	// Hide moves a complete result out of the way. It stays there until the task has succeeded.
	Hide(path string) error
}

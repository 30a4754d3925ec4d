package api

import (
	"io/fs"
	"time"

	"github.com/sortie-hpc/sortie/internal/task"
)

// These messages are between a worker whose attempt has files that travel, and the submitter's side, where those files
// are. Each request describes its attempt in full, so that a new server can answer it.

// FileTask is an attempt, as its submitter would see it.
type FileTask struct {
	ID      task.ID
	Attempt uint64
	Job     task.Job
	Step    task.Step
	Item    task.Item
	Ranks   int
	// These are as in the attempt's assignment.
	CallDigest              string
	Upstream                task.Upstream
	Force, Again, AfterLoss bool
	// OnNode has, by path, a digest of each program and input that the task finds on its node.
	OnNode map[string]string
}

// FileTree is a file, or a folder with all that is in it.
type FileTree struct {
	Path    string      // from the task's directory
	Entries []FileEntry // each folder comes before what is in it
}

// FileEntry is a file, a folder or a symbolic link.
type FileEntry struct {
	Path     string // from the top of its tree, which is "."
	Mode     fs.FileMode
	Size     int64
	Modified task.Instant
	Link     string
	// Value names a file's content among the job's large values. It is set for an input that is not empty.
	Value string
}

// TaskInputs are what an attempt is given.
type TaskInputs struct {
	// Dir is the task's directory on the submitter's side.
	Dir string
	// Reads are its inputs and programs. A tree comes before those that are inside it.
	Reads []FileTree
	// Folders are those that hold its results, as far as they exist.
	Folders []string
	// Earlier are the results and output files from which the attempt goes on.
	Earlier []FileTree
}

// TaskOutputs are what an attempt gives back. In a request, the content of each file follows, in this order.
type TaskOutputs struct {
	Task  FileTask
	Trees []FileTree
	// Given has, by path, the stamp of each of the [TaskInputs.Earlier].
	Given map[string]string
	// Claim is the latest [ClaimAnswer.State], if the attempt's results are claimed.
	Claim []byte
}

// ClaimRequest is one step in the life of an attempt's claim on its results. Without State it begins the claim.
type ClaimRequest struct {
	Task FileTask
	// State is that of the last answer.
	State      []byte
	Renew      bool
	Conclusion *Conclusion
}

// ClaimAnswer says how a claim stands.
type ClaimAnswer struct {
	State []byte
	// Wait is the time until the attempt asks again, and Reason is set if that may go on for long.
	Wait   time.Duration
	Reason string
	// Ending is that of an attempt that is up to date, or that has been concluded.
	Ending *task.Ending
	// Fault says why the attempt cannot start, or why it must end.
	Fault string
}

// Conclusion is how an attempt has ended, for the record of its results.
type Conclusion struct {
	Ending   task.Ending
	Took     time.Duration
	LastLine string
	// Alone says that none of the attempt's processes can still write.
	Alone bool
}

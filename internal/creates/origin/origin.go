// Package origin is the submitter's side of an attempt whose files travel: it lists what the attempt is given, claims
// its results, and puts what comes back in its place. Start with [Open].
//
// The server uses it for a worker that shares no files. For --scratch, a worker that sees the files uses it by itself.
// Only relative paths travel. An absolute path names a file of the node, and is no concern of this package.
package origin

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/creates"
	"github.com/sortie-hpc/sortie/internal/creates/claims"
	"github.com/sortie-hpc/sortie/internal/creates/notestore"
	"github.com/sortie-hpc/sortie/internal/creates/uptodate"
	"github.com/sortie-hpc/sortie/internal/system/filetree"
	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/task/template"
)

// Side is one attempt's files on the submitter's side. One goroutine at a time may use it.
type Side struct {
	attempt *api.FileTask
	task    uptodate.Task
}

// Travels reports whether a path that a task names is one whose file travels.
func Travels(path string) bool { return path != "" && !filepath.IsAbs(path) }

// Open fails if the attempt has outputs, and its job's directory is not on this host.
func Open(attempt *api.FileTask) (*Side, error) {
	compiled, err := template.Compile(&attempt.Step)
	if err != nil {
		return nil, err
	}
	command, err := compiled.Expand(attempt.Item)
	if err != nil {
		return nil, err
	}
	command.Reads = slices.DeleteFunc(command.Reads, func(read template.Read) bool { return !Travels(read.Path) })
	jobCwd := cmp.Or(attempt.Step.JobCwd, attempt.Job.Cwd)
	results, outputFiles := Outputs(&command)
	if len(results)+len(outputFiles) > 0 && program.CheckDirectory(jobCwd) != nil {
		return nil, fmt.Errorf("its files would come back to %s, but the server's host has no such directory; "+
			"submit from one that it has, or keep them on the node with an absolute --cwd", jobCwd)
	}
	return &Side{attempt, uptodate.Task{
		Job: &attempt.Job, Step: &attempt.Step, Template: compiled, Item: attempt.Item, Command: &command,
		CallDigest: attempt.CallDigest, Ranks: attempt.Ranks, Upstream: attempt.Upstream, Force: attempt.Force,
		Files: claims.Files(&attempt.Step, program.Within(jobCwd, command.Cwd), jobCwd), OnlyRelative: true,
	}}, nil
}

// Claim returns the attempt's claim on its results, all of which must travel.
func (s *Side) Claim(cluster string) *claims.Claim {
	a, t := s.attempt, s.task
	// A task that is given something runs in a fresh folder, where no relative path finds a file of the node.
	fresh := a.Step.Scratch || len(t.Command.Reads)+len(t.ProgramPaths()) > 0
	t.OnNode = uptodate.DigestOnNode(a.OnNode, func(path string) bool { return !fresh || !Travels(path) })
	owner := creates.Owner{
		Cluster: cluster, Job: a.ID.Job, Ordinal: a.ID.Ordinal, Attempt: a.Attempt, Worker: notestore.Self(),
		Staged: fresh,
	}
	return claims.New(t, creates.Claim{Owner: owner, MaySkip: !a.Again, AfterLoss: a.AfterLoss})
}

// Outputs sorts the paths that a task gives back. Results are its --creates paths, without those inside another and
// those that are output files. Output files are its --stdout and --stderr. All are clean, and none is there twice.
func Outputs(command *template.Command) (results, outputFiles []string) {
	for _, path := range []string{command.Stdout, command.Stderr} {
		if Travels(path) && !slices.Contains(outputFiles, filepath.Clean(path)) {
			outputFiles = append(outputFiles, filepath.Clean(path))
		}
	}
	for _, path := range command.Creates {
		outermost := Around(command, path)
		if Travels(path) && !slices.Contains(outputFiles, outermost) && !slices.Contains(results, outermost) {
			results = append(results, outermost)
		}
	}
	return results, outputFiles
}

// Around returns the outermost of a task's --creates paths that is a path or holds it, or "" if none does.
func Around(command *template.Command, path string) (outermost string) {
	for _, result := range command.Creates {
		if filetree.Holds(result, cmp.Or(outermost, path)) {
			outermost = filepath.Clean(result)
		}
	}
	return outermost
}

// Path is where a path that the task names is on this side.
func (s *Side) Path(path string) string { return s.task.Files.Absolute(path) }

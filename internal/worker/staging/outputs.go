package staging

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/creates/claims"
	"github.com/sortie-hpc/sortie/internal/system/filestate"
	"github.com/sortie-hpc/sortie/internal/system/filetree"
	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/attempt"
	"github.com/sortie-hpc/sortie/internal/worker/results"
)

// shipment is what goes back, with the place of each tree on the node.
type shipment struct {
	api.TaskOutputs
	tops    []string
	claimed *results.Results
}

func (s *shipment) add(path, top string) error {
	entries, err := filetree.List(top, filetree.Options{})
	if err == nil {
		s.Trees, s.tops = append(s.Trees, api.FileTree{Path: path, Entries: entries}), append(s.tops, top)
	}
	return err
}

// files yields each file that is not empty, with the place of its tree.
func (s *shipment) files(yield func(top string, entry *api.FileEntry) bool) {
	for i, tree := range s.Trees {
		for j := range tree.Entries {
			if tree.Entries[j].Size > 0 && !yield(s.tops[i], &tree.Entries[j]) {
				return
			}
		}
	}
}

func (s *shipment) write(to io.Writer) error {
	for top, entry := range s.files {
		if err := filetree.Copy(to, top, entry); err != nil {
			return err
		}
	}
	return nil
}

// Return gives back the output files of an attempt whose processes have ended, and its results if they count. A success
// becomes a failure unless all of them are in their places.
func (f *Files) Return(ending task.Ending) task.Ending {
	if f == nil || !f.started {
		return ending
	}
	a := f.attempt
	if !a.IsLead() {
		return f.reportToLead(ending)
	}
	if len(f.results)+len(f.outputFiles) == 0 {
		return ending
	}
	if a.Abandoned() {
		return notReturned(a, ending, errGivenUp)
	}
	defer transferring(a, "it has ended, and its files are on their way back")()
	own := *f
	sent, finished := afterTask(a, func(ctx context.Context) delivery { return own.giveBack(ctx, ending) })
	if !finished {
		return notReturned(a, ending, errGivenUp)
	}
	f.returned, f.stranded = sent.hasResults, sent.stranded
	return sent.ending
}

// delivery is how an attempt has ended once its files have been sent.
type delivery struct {
	ending task.Ending
	// hasResults says that its results were among them. Stranded says that the files of a task that ended well could
	// not be sent.
	hasResults, stranded bool
}

func (f *Files) giveBack(ctx context.Context, ending task.Ending) delivery {
	ending = f.gatherParts(ctx, ending)
	s := &shipment{TaskOutputs: api.TaskOutputs{Task: f.request, Given: f.folder.given}, claimed: f.claimed}
	if f.atServer != nil {
		s.Claim = f.atServer.state
	}
	ending = f.checkMade(ending)
	stranded := endedWell(ending)
	var unlisted, err error
	if ending.Cause == task.Succeeded || f.task.Step.Resumes() {
		unlisted = f.addResults(s, ending)
	}
	if unlisted != nil {
		s.Trees, s.tops, ending = nil, nil, notReturned(f.attempt, ending, unlisted)
	}
	hasResults := len(s.Trees) > 0
	copies := f.copiesAmong(s.tops)
	var remarks []string
	for position, path := range f.outputFiles {
		failure := s.add(path, f.folder.outputFile(position))
		if ending.Cause != task.NotStarted { // a task that could not start may have no such file
			err = cmp.Or(err, failure)
		}
	}
	if err == nil && len(s.Trees) > 0 {
		remarks, err = f.source.give(ctx, s)
	}
	if err != nil {
		return delivery{ending: notReturned(f.attempt, ending, err), stranded: stranded}
	}
	if ending.Cause == task.Succeeded {
		f.source.share(s)
	}
	removeCopies(copies)
	for position := range f.outputFiles {
		_ = os.Remove(f.folder.outputFile(position)) // if it stays, the user is told
	}
	return delivery{ending.With(remarks...), hasResults, stranded && unlisted != nil}
}

// copiesAmong notes the results that a task has made in its usual directory, before they are sent.
func (f *Files) copiesAmong(tops []string) map[string]fs.FileInfo {
	copies := map[string]fs.FileInfo{}
	for _, top := range tops {
		if info, err := os.Lstat(top); err == nil && !f.Fresh() {
			copies[top] = info
		}
	}
	return copies
}

// removeCopies removes results that have come back, because a later task would find them when they are out of date.
// A link or a mount may make a path the very place to which its result has come back. It is then another file than was
// sent, and stays. Only an open file gives that answer for sure on NFS.
func removeCopies(copies map[string]fs.FileInfo) {
	for top, sent := range copies {
		file, err := os.Open(top)
		if err != nil {
			continue
		}
		now, err := file.Stat()
		_ = file.Close()
		if err == nil && os.SameFile(now, sent) && filestate.Changed(now).Equal(filestate.Changed(sent)) {
			_ = filetree.Remove(top) // the next attempt at this path hides whatever stays
		}
	}
}

// checkMade fails a success that lacks a result.
func (f *Files) checkMade(ending task.Ending) task.Ending {
	for _, path := range f.made() {
		_, err := os.Stat(program.Within(f.Dir(), path))
		if ending.Cause == task.Succeeded && len(f.results) > 0 && err != nil {
			ending = claims.NotCreated(ending, path)
		}
	}
	return ending
}

// addResults adds all the results of a success, or whatever a task with checkpoints has saved.
func (f *Files) addResults(s *shipment, ending task.Ending) error {
	for _, path := range f.results {
		top := filepath.Join(f.Dir(), path)
		if _, err := os.Stat(top); filestate.Missing(err) && ending.Cause != task.Succeeded {
			continue
		}
		if err := s.add(path, top); err != nil {
			return err
		}
	}
	return nil
}

func endedWell(ending task.Ending) bool {
	return ending.Cause == task.Succeeded || ending.Cause == task.Checkpointed
}

// notReturned is the ending of an attempt whose files are not in their places. If the task is not at fault, that costs
// it no retry.
func notReturned(a *attempt.Attempt, ending task.Ending, err error) task.Ending {
	reason := "its files could not be brought back from " + a.Host.Name + ": " + err.Error()
	if !endedWell(ending) {
		return ending.With(reason)
	}
	if stop := a.StopRequest(); stop != nil {
		return attempt.WithUse(*stop, ending).With(reason)
	}
	ending.Cause, ending.Reason, ending.ExitCode = task.NotCreated, "it ended well, but "+reason, program.CodeOtherFault
	if errors.Is(err, client.ErrNoServer) {
		ending.Cause = task.Interrupted
	}
	return ending
}

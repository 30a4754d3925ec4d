package staging

import (
	"cmp"
	"context"
	"errors"
	"io"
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
	if len(f.results)+len(f.streams) == 0 {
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
	f.returned = sent.hasResults
	return sent.ending
}

// delivery is how an attempt has ended once its files have been sent, and whether its results were among them.
type delivery struct {
	ending     task.Ending
	hasResults bool
}

func (f *Files) giveBack(ctx context.Context, ending task.Ending) delivery {
	ending = f.gatherParts(ctx, ending)
	s := &shipment{TaskOutputs: api.TaskOutputs{Task: f.request, Given: f.folder.given}, claimed: f.claimed}
	if f.atServer != nil {
		s.Claim = f.atServer.state
	}
	ending, hasResults := f.addResults(s, ending)
	var remarks []string
	var err error
	for position, path := range f.streams {
		failure := s.add(path, f.folder.streamFile(position))
		if ending.Cause != task.NotStarted { // a task that could not start may have no such file
			err = cmp.Or(err, failure)
		}
	}
	if err == nil && len(s.Trees) > 0 {
		remarks, err = f.source.give(ctx, s)
	}
	if err != nil {
		return delivery{ending: notReturned(f.attempt, ending, err)}
	}
	if ending.Cause == task.Succeeded {
		f.source.share(s)
	}
	for position := range f.streams {
		_ = os.Remove(f.folder.streamFile(position)) // if it stays, the user is told
	}
	return delivery{ending.With(remarks...), hasResults}
}

// addResults adds all the results of a success, and whatever a task with checkpoints has saved. It reports whether it
// has added any.
func (f *Files) addResults(s *shipment, ending task.Ending) (_ task.Ending, added bool) {
	for _, path := range f.made() {
		_, err := os.Stat(program.Within(f.Dir(), path))
		if ending.Cause == task.Succeeded && len(f.results) > 0 && err != nil {
			ending = claims.NotCreated(ending, path)
		}
	}
	if ending.Cause != task.Succeeded && !f.task.Step.Resumes() {
		return ending, false
	}
	for _, path := range f.results {
		top := filepath.Join(f.Dir(), path)
		if _, err := os.Stat(top); filestate.Missing(err) && ending.Cause != task.Succeeded {
			continue
		}
		if err := s.add(path, top); err != nil {
			s.Trees, s.tops = nil, nil
			return notReturned(f.attempt, ending, err), false
		}
	}
	return ending, len(s.Trees) > 0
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

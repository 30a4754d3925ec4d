// Package uptodate decides whether a task's results were made from what the task would use now. Start with
// [Task.Check], which the submitter and the worker both call. [Recipe] adds what only an attempt does.
package uptodate

import (
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/sortie-hpc/sortie/internal/creates/notestore"
	"github.com/sortie-hpc/sortie/internal/system/filestate"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/template"
)

// Task is all that decides the results of one task. One goroutine at a time may use it.
type Task struct {
	Job      *task.Job
	Step     *task.Step
	Template *template.Template
	Item     task.Item
	Command  *template.Command
	// CallDigest takes the place of the command for a Python call.
	CallDigest string
	Ranks      int
	Upstream   task.Upstream
	Force      bool // as the step's own Force

	Files *notestore.Files // whose Dir is the task's directory
	// Shared lists only once the files that all the tasks of a step use. It may be nil.
	Shared *Shared

	// These are for a task whose files travel. OnlyRelative says that this is the submitter's side, where an absolute
	// path means nothing. OnNode then stands for the files that the task finds on its node; see [DigestOnNode].
	// InFreshFolder says that this is the node, and that the task's directory has another name each time.
	OnlyRelative, InFreshFolder bool
	OnNode                      string
	// OwnEnv says that this is a node which shares no files, and that Job has the node's directory and environment.
	OwnEnv bool

	checked map[string]*notestore.Record // gets the records that a check has read, unless it is nil
}

// Verdict says whether a task must run.
type Verdict struct {
	// Reason completes "it runs because". It is empty if the task is up to date.
	Reason string
	// Absent says that a result is missing. LacksInput says that an input is, or that a file of a folder or a pattern
	// may be.
	Absent, LacksInput bool
	// AfterUpstream says that the tasks that it waits for are the only reason.
	AfterUpstream bool
	// OnNode says that the reason is in the files of a node, which only that node can judge.
	OnNode bool

	// These are set for a task that is up to date.
	Version task.Version
	Making  task.Making
	// Found holds a new record for each result that the user has made or edited.
	Found map[string]notestore.Record
}

// Check compares a task with the records of its results. The caller makes sure that the results are complete.
func (t *Task) Check() (Verdict, error) {
	var whole Verdict
	forced := t.Step.Force || t.Force
	for _, path := range t.Command.Creates {
		one, err := t.checkResult(path)
		if one.AfterUpstream && forced {
			break
		}
		if one.Reason != "" || err != nil {
			return one, err
		}
		if max(one.Version, -one.Version) > max(whole.Version, -whole.Version) {
			whole.Version, whole.Making = one.Version, one.Making
		}
		whole.Found = merged(whole.Found, one.Found)
	}
	if forced {
		return Verdict{Reason: "it is forced"}, nil
	}
	return whole, nil
}

func merged(all, more map[string]notestore.Record) map[string]notestore.Record {
	if all == nil {
		return more
	}
	maps.Copy(all, more)
	return all
}

func (t *Task) checkResult(path string) (Verdict, error) {
	info, err := filestate.Stat(t.Files.Place(path))
	if filestate.Missing(err) {
		return Verdict{Reason: path + " is missing", Absent: true}, nil
	}
	if err != nil {
		return Verdict{}, err
	}
	record, err := t.Files.Record(path)
	if err != nil {
		return Verdict{}, err
	}
	if t.checked != nil {
		t.checked[path] = record
	}
	changed := filestate.Changed(info).UnixNano()
	if record == nil {
		return t.checkUnrecorded(path, info)
	}
	verdict := t.compare(record)
	if verdict.Reason == "" {
		verdict.Reason = t.findLoss(path, info, record)
	}
	if verdict.Reason == "" && t.FollowsUpstream() && record.Upstream != t.Upstream.Digest {
		verdict.Reason, verdict.AfterUpstream = upstreamChanged, true
	}
	if verdict.Reason != "" {
		return verdict, nil
	}
	verdict.Version, verdict.Making = record.Version, t.Files.Making(path, record)
	// Later tasks may add files to a folder, which does not make it another result.
	if info.IsDir() || changed == record.Time {
		return verdict, nil
	}
	result, err := filestate.Of(t.Files.Place(path), notestore.IsOwn)
	if err == nil && !result.Same(record.Result) { // the user has edited it, so what follows from it is out of date
		record.Version, record.Result, record.ByHand = task.Version(changed), result.State(), true
		verdict.Version, verdict.Found = record.Version, map[string]notestore.Record{path: *record}
	}
	return verdict, err
}

// findLoss tells a result that has lost data from one that the user has edited. A purge of old files leaves the folders
// in place, and a command that fails behind a redirection leaves an empty file.
func (t *Task) findLoss(path string, info fs.FileInfo, record *notestore.Record) string {
	if record.Count == 0 && !isEmptyFile(info) {
		return ""
	}
	result, err := filestate.Of(t.Files.Place(path), notestore.IsOwn)
	switch {
	case err != nil:
	case result.Count() < record.Count:
		return "files are missing from " + path
	case isEmptyFile(info) && !result.Same(record.Result):
		return path + " has been emptied"
	}
	return ""
}

func isEmptyFile(info fs.FileInfo) bool { return info.Mode().IsRegular() && info.Size() == 0 }

const upstreamChanged = "the tasks that it waits for have run again, or are not the same ones"

// FollowsUpstream reports whether the task depends on all that it waits for, and not only on the files that it names.
// A call always does, because it waits only for its arguments.
func (t *Task) FollowsUpstream() bool {
	return len(t.Command.Reads) == 0 || t.Step.Source == task.Calls
}

// compare finds the first thing that is not as a record says.
func (t *Task) compare(record *notestore.Record) Verdict {
	switch {
	case record.Damaged:
		return Verdict{Reason: "its record is damaged"}
	case record.Command != t.commandDigest():
		return Verdict{Reason: "its command has changed", OnNode: record.OwnEnv}
	case record.OnNode != t.OnNode:
		return Verdict{Reason: "a program or an input on its node has changed", OnNode: true}
	case !t.sameStdin(record.Stdin):
		return Verdict{Reason: "its standard input may have changed"}
	}
	for _, program := range record.Programs {
		// A program that has gone was one that the task wrote for itself, or else the task could not run anyway.
		if files, err := t.listProgram(program.Path); err == nil && !files.Same(program.State) {
			return Verdict{Reason: program.Path + " has changed"}
		}
	}
	for position, read := range t.Command.Reads {
		files, err := t.ListRead(position)
		known := slices.IndexFunc(record.Reads, func(source notestore.Source) bool { return source.Path == read.Path })
		switch {
		case err != nil:
			return Verdict{Reason: err.Error(), LacksInput: true}
		case known < 0:
			return Verdict{Reason: read.Path + " is a new input"}
		case !files.Same(record.Reads[known].State):
			return Verdict{Reason: read.Path + " has changed", LacksInput: !files.IsFile()}
		}
	}
	return Verdict{}
}

// checkUnrecorded judges a result that sortie has not made as make would, by the times of modification.
func (t *Task) checkUnrecorded(path string, info fs.FileInfo) (Verdict, error) {
	result, err := filestate.Of(t.Files.Place(path), notestore.IsOwn)
	if err != nil {
		return Verdict{}, err
	}
	// Any other empty file may be a mark that the work is done.
	if (info.IsDir() && result.Count() == 0) || (isEmptyFile(info) && t.redirectsTo(t.commands(), path)) {
		return Verdict{Reason: path + " is empty", Absent: true}, nil
	}
	for _, program := range t.ProgramPaths() {
		if files, err := t.listProgram(program); err == nil && files.Modified().After(result.Modified()) {
			return Verdict{Reason: fmt.Sprintf("%s is newer than %s", program, path)}, nil
		}
	}
	for position, read := range t.Command.Reads {
		files, err := t.ListRead(position)
		if err != nil {
			return Verdict{Reason: err.Error(), LacksInput: true}, nil
		}
		if files.Modified().After(result.Modified()) {
			return Verdict{Reason: fmt.Sprintf("%s is newer than %s", read.Path, path)}, nil
		}
	}
	if t.FollowsUpstream() && t.Upstream.Latest > 0 && t.Upstream.Latest > task.At(result.Modified()) {
		return Verdict{Reason: upstreamChanged, AfterUpstream: true}, nil
	}
	record, err := t.describe()
	version := task.Version(-filestate.Changed(info).UnixNano())
	record.Version, record.Result, record.Count, record.ByHand = version, result.State(), result.Count(), true
	return Verdict{Version: version, Found: map[string]notestore.Record{path: record}}, err
}

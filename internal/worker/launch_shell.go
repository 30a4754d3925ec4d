package worker

import (
	"fmt"
	"os"

	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/shell"
	"github.com/sortie-hpc/sortie/internal/task/template"
	"github.com/sortie-hpc/sortie/internal/worker/launch/shellreport"
)

// shellRun is one start of shell text. It is nil for any other process.
type shellRun struct {
	text        string
	source      *shellreport.Source
	inContainer bool
	// The shell of an image is chosen inside it, so there may be a script for each dialect.
	scripts map[string]*shell.Script // by the id of its reports
	pipe    *shellreport.Pipe
}

// args returns the arguments for a shell.
func (r *shellRun) args(dialect shell.Dialect) []string {
	script := shell.Check(r.text, dialect)
	var path string
	if !script.Plain() {
		r.pipe, path = r.source.Open(r.inContainer)
	}
	if r.pipe == nil {
		return script.Args(os.DevNull, "0")
	}
	id := r.pipe.Expect()
	if r.scripts == nil {
		r.scripts = map[string]*shell.Script{}
	}
	r.scripts[id] = script
	return script.Args(template.Quote(path), id)
}

// reports returns the script that ran and what it has reported, if anything.
func (r *shellRun) reports() (*shell.Script, []string) {
	if r == nil {
		return nil, nil
	}
	for id, script := range r.scripts {
		if reports := r.pipe.Reports(id); len(reports) > 0 {
			return script, reports
		}
	}
	return nil, nil
}

// ending is how the text failed, or nil if its reports add nothing to the shell's own exit.
func (r *shellRun) ending(who string, exit *process.Exit) *task.Ending {
	script, reports := r.reports()
	if script == nil {
		return nil
	}
	return describeShellFailure(script.Failure(reports, exit.Code), who, exit)
}

// lateEnding is how a background job failed after its shell had exited, or nil.
func (r *shellRun) lateEnding(who string, reaper *process.Reaper) *task.Ending {
	script, reports := r.reports()
	if script == nil {
		return nil
	}
	return describeShellFailure(script.LateFailure(reports, reaper.OrphanFailure), who, &process.Exit{})
}

func describeShellFailure(failure *shell.Failure, who string, exit *process.Exit) *task.Ending {
	switch {
	case failure == nil:
		return nil
	case failure.Fault != "":
		return &task.Ending{Cause: task.Exited, ExitCode: failure.Code, Reason: failure.Fault}
	case failure.Code != exit.Code:
		exit = &process.Exit{Code: failure.Code}
	}
	ending := exited(who, exit)
	ending.Reason = fmt.Sprintf("%s at %s", ending.Reason, failure.Where)
	return &ending
}

// blameAdoptedJobs must come before the worker kills what is left, as that is no failure of the job's own.
// The pids in a container may not be the node's.
func (g *group) blameAdoptedJobs() {
	for _, m := range g.members {
		if failure := m.shell.lateEnding(g.who(m), g.worker.reaper); failure != nil && g.image == "" {
			g.decide(*failure, 0)
		}
	}
}

// blameLateFailures looks for a failure in what shell text left at work when it exited with 0.
func (g *group) blameLateFailures() {
	for _, m := range g.members {
		if failure := m.shell.ending(g.who(m), &process.Exit{}); failure != nil && m.exited {
			g.decide(*failure, 0)
		}
		m.shell.close()
	}
}

func (r *shellRun) close() {
	if r == nil {
		return
	}
	for id := range r.scripts {
		r.pipe.Forget(id)
	}
}

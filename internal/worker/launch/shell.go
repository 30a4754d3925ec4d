package launch

import (
	"os"

	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/shell"
	"github.com/sortie-hpc/sortie/internal/task/template"
	"github.com/sortie-hpc/sortie/internal/worker/attempt"
	"github.com/sortie-hpc/sortie/internal/worker/launch/shellreport"
)

// Shell is one start of shell text, which reports to the worker which of its commands failed.
// Any other process has a nil Shell, which reports nothing.
type Shell struct {
	text        string
	source      *shellreport.Source
	inContainer bool
	// scripts are by the id of their reports. There can be one for each dialect, because the shell of an image
	// is chosen inside the container.
	scripts map[string]*shell.Script
	pipe    *shellreport.Pipe
}

// args returns the arguments for a shell of some dialect.
func (s *Shell) args(dialect shell.Dialect) []string {
	script := shell.Check(s.text, dialect)
	var path string
	if !script.Plain() {
		s.pipe, path = s.source.Open(s.inContainer)
	}
	if s.pipe == nil {
		return script.Args(os.DevNull, "0")
	}
	id := s.pipe.Expect()
	if s.scripts == nil {
		s.scripts = map[string]*shell.Script{}
	}
	s.scripts[id] = script
	return script.Args(template.Quote(path), id)
}

// reports returns the script that ran and what it has reported, or nil if nothing was reported.
func (s *Shell) reports() (*shell.Script, []string) {
	if s == nil {
		return nil, nil
	}
	for id, script := range s.scripts {
		if reports := s.pipe.Reports(id); len(reports) > 0 {
			return script, reports
		}
	}
	return nil, nil
}

// Failure says at which command the text failed. It is nil if the reports add nothing to the shell's own exit.
// Who names the process.
func (s *Shell) Failure(who string, exit *process.Exit) *task.Ending {
	script, reports := s.reports()
	if script == nil {
		return nil
	}
	return describeFailure(script.Failure(reports, exit.Code), who, exit)
}

// LateFailure says which background job failed after the shell had exited, or returns nil.
// It knows nothing of a container, whose pids may not be the node's.
func (s *Shell) LateFailure(who string, reaper *process.Reaper) *task.Ending {
	script, reports := s.reports()
	if script == nil || s.inContainer {
		return nil
	}
	return describeFailure(script.LateFailure(reports, reaper.OrphanFailure), who, &process.Exit{})
}

func describeFailure(failure *shell.Failure, who string, exit *process.Exit) *task.Ending {
	switch {
	case failure == nil:
		return nil
	case failure.Fault != "":
		return &task.Ending{Cause: task.Exited, ExitCode: failure.Code, Reason: failure.Fault}
	case failure.Code != exit.Code:
		exit = &process.Exit{Code: failure.Code}
	}
	ending := attempt.Exited(who, exit)
	ending.Reason += " at " + failure.Where
	return &ending
}

// Close drops the reports.
func (s *Shell) Close() {
	if s == nil {
		return
	}
	for id := range s.scripts {
		s.pipe.Forget(id)
	}
}

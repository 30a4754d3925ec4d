// Package claims joins the rules of package creates to real files and records, for one attempt. Start with [New].
//
// A [Claim] lives where the results are: on the worker, or on the server if the worker shares no files with it. The
// server keeps no claim between requests, so a claim can be saved and restored.
package claims

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/creates"
	"github.com/sortie-hpc/sortie/internal/creates/notestore"
	"github.com/sortie-hpc/sortie/internal/creates/uptodate"
	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/codec"
)

// Claim holds an attempt's --creates paths. One goroutine at a time may use it.
type Claim struct {
	rules  creates.Claim
	recipe uptodate.Recipe
}

// Files returns the files of a task that runs in cwd, and whose job runs in jobCwd.
func Files(step *task.Step, cwd, jobCwd string) *notestore.Files {
	homes := []string{jobCwd}
	for _, path := range step.Creates {
		// All tasks of the step share the directories before the first placeholder, so one folder of notes serves them.
		fixed, _, _ := strings.Cut(program.Within(program.Within(jobCwd, step.Cwd), path), "{")
		for dir := filepath.Dir(fixed); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
			homes = append(homes, dir)
		}
	}
	return &notestore.Files{Dir: cwd, Homes: homes, HideUnfinished: step.HideUnfinished}
}

// New returns a claim that has not begun. Rules has the owner, and what is known of the task's earlier attempts.
func New(t uptodate.Task, rules creates.Claim) *Claim {
	c := &Claim{rules: rules, recipe: uptodate.Recipe{Task: t}}
	owner := rules.Owner
	c.recipe.Maker = notestore.Maker{Job: fmt.Sprint(owner.Cluster, "/", owner.Job), Ordinal: owner.Ordinal}
	c.rules.Files, c.rules.Recipe, c.rules.Paths = t.Files, &c.recipe, t.Command.Creates
	c.rules.Resumes, c.rules.Forced = t.Step.Resumes(), t.Step.Force
	return c
}

// Begin is [creates.Claim.Begin]. It also returns the ending of an attempt that is up to date.
func (c *Claim) Begin() (next creates.Next, skipped *task.Ending, err error) {
	next, err = c.rules.Begin()
	if next.Skip {
		skipped = new(c.recipe.Skip())
	}
	return next, skipped, err
}

// Renew is [creates.Claim.Renew].
func (c *Claim) Renew() error { return c.rules.Renew() }

// Conclude records the results of a success, or moves aside those of a failure. It adds to the ending what it did.
func (c *Claim) Conclude(how api.Conclusion) task.Ending {
	ending := how.Ending
	if ending.Cause == task.Succeeded {
		ending = c.succeed(how)
	}
	if ending.Cause != task.Succeeded {
		c.rules.Fail(how.Alone)
		return ending.With(c.rules.Remarks...).With(c.recipe.StillHidden()...)
	}
	return ending.With(c.rules.Remarks...)
}

// NotCreated turns a success into the failure of an attempt that has not made one of its results.
func NotCreated(ending task.Ending, path string) task.Ending {
	ending.Cause, ending.Reason = task.NotCreated, "it ended well, but did not create "+path
	return ending
}

func (c *Claim) succeed(how api.Conclusion) task.Ending {
	ending := how.Ending
	if path := c.rules.Missing(); path != "" {
		ending = NotCreated(ending, path)
		if c.recipe.Step.Cwd != "" && !filepath.IsAbs(path) {
			ending.Reason += " in its directory " + c.recipe.Files.Dir
		}
		return ending
	}
	making := task.Making{Took: how.Took, PeakMem: ending.PeakMem, LastLine: how.LastLine}
	version := c.recipe.Succeeded(making, ending.StdinRead > 0)
	if err := c.rules.Succeed(); err != nil {
		ending.Cause = task.NotCreated
		ending.Reason = "it ended well, but its result could not be recorded: " + err.Error()
		return ending
	}
	ending.Version, ending.Doubtful = version, c.rules.Doubt != ""
	if reason := c.recipe.Verdict.Reason; reason != "" {
		ending = ending.With("it ran again because " + reason)
	}
	return ending.With(c.rules.Doubt).With(c.recipe.Remarks...)
}

// state is all that a claim has learned since [New].
type state struct {
	Owner  creates.Owner // which names the process that began the claim
	Rules  creates.Progress
	Recipe uptodate.Progress
}

// Save returns what [Claim.Restore] takes.
func (c *Claim) Save() []byte {
	return codec.Encode(&state{c.rules.Owner, c.rules.Progress, c.recipe.Save()})
}

// Restore lets a new claim of the same attempt go on from where a saved claim was.
func (c *Claim) Restore(saved []byte) error {
	var s state
	if err := codec.Decode(saved, &s); err != nil {
		return err
	}
	c.rules.Owner, c.rules.Progress = s.Owner, s.Rules
	c.recipe.Restore(s.Recipe)
	return nil
}

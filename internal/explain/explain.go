// Package explain puts the core's causes into English. Start with [Describe], which is handed to core.New.
//
// A cause becomes a reason and some advice. Each is one or more clauses with no capital letter and no full stop, so
// that it can follow "Job 3 waits: " or "Next: ". In a reason, "it" is the job or the task that was asked about.
// Advice names the command to run. The package decides nothing, and knows only what a cause holds.
package explain

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/core/cause"
	"github.com/sortie-hpc/sortie/internal/task/template"
)

// Describe gives the reason that a cause stands for, and the advice on what to do next. It is a [cause.Wording].
func Describe(c cause.Cause) (reason, advice string) {
	switch c := c.(type) {
	case cause.Simple:
		return Describe(simple[c])
	case cause.Verbatim:
		return c.Reason, c.Advice
	case cause.Several:
		reasons, advices := make([]string, len(c)), make([]string, len(c))
		for i := range c {
			reasons[i], advices[i] = Describe(c[i])
		}
		return clauses(reasons...), clauses(slices.Compact(advices)...)
	}
	topics := []cause.Wording{describeJob, describeTask, describeWait, describeLimit, describeWorker, describePool}
	for _, describe := range topics {
		if reason, advice := describe(c); reason != "" {
			return reason, advice
		}
	}
	return "", ""
}

var simple = [...]cause.Verbatim{
	cause.ExecutorIdle: {
		Reason: "its Python executor is open, and has no call left to run",
		Advice: "the job ends when the program shuts the executor down",
	},
	cause.OtherRun: {
		Reason: "no server runs it, because the server in this directory belongs to another job's run",
		Advice: "when that run has ended, start a server with `sortie up`",
	},
	cause.ServerStopping: {
		Reason: "the cluster is being stopped",
		Advice: "`sortie up` starts the cluster again, and the job goes on",
	},
	cause.ServiceQueued: {Reason: "it waits for cores"},
	cause.Unplaced:      {Reason: "it fits no worker"},
	cause.Disconnected:  {Reason: "it is not connected"},

	cause.FetchingInputs: {Reason: "its worker is still fetching its inputs"},
	cause.ValueRemade:    {Reason: "it has run before, but its value was lost with a worker"},
	cause.InputRemade:    {Reason: "an input was lost with a worker, and is being made again"},
}

func reasonFor(c cause.Cause) string { return cause.Wording(Describe).Reason(c) }

// clauses joins the clauses that are not empty.
func clauses(all ...string) string {
	return strings.Join(slices.DeleteFunc(all, func(clause string) bool { return clause == "" }), "; ")
}

// when returns the text if the condition holds, and otherwise nothing.
func when(condition bool, text string) string { return either(condition, text, "") }

func either(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}

// command quotes a sortie command for the user to run.
func command(format string, arguments ...any) string {
	return "`sortie " + fmt.Sprintf(format, arguments...) + "`"
}

// argumentsFor is how a command names a task: JOB INDEX.
func argumentsFor(t cause.Task) string { return fmt.Sprint(t.Job.ID, " ", template.Quote(t.Name)) }

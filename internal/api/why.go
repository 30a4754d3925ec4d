package api

import "github.com/sortie-hpc/sortie/internal/task"

// Why says how a job or a task stands, and what to do next.
type Why struct {
	State  task.State `json:"state"`
	Reason string     `json:"reason"`
	Advice string     `json:"advice"`
	// Outdated says, for a whole job, which results were out of date when it was submitted, and why.
	Outdated []string `json:"outdated,omitempty"`
	// Task is set if the question was about one task, or if the job has only one.
	Task *Task `json:"task,omitempty"`
	// Failures is set for a job of several tasks, of which some failed.
	Failures *Failures `json:"failures,omitempty"`
	// Values is set if the job or the task has large values.
	Values *Values `json:"values,omitempty"`
}

// Failures groups a job's failed tasks, or a sample of them. The groups' counts add up to Examined.
type Failures struct {
	Failed   int            `json:"failed"`
	Examined int            `json:"examined"`
	Groups   []FailureGroup `json:"groups"` // largest first
}

// FailureGroup is tasks that failed in the same way. Reason, Message, Item and Location belong to the first of Tasks.
type FailureGroup struct {
	Count    int        `json:"count"`
	Cause    task.Cause `json:"cause"`
	ExitCode *int       `json:"exit_code"`
	Reason   string     `json:"reason"`
	Message  string     `json:"message"`            // the last line of stderr, or the Python exception
	Item     string     `json:"item,omitempty"`     // the line or row, if it has one
	Location string     `json:"location,omitempty"` // its file and line
	Tasks    []TaskRef  `json:"tasks"`              // a few examples
}

// TaskRef names a task in two ways: by ordinal for a program, and by name for a command such as `sortie logs`.
type TaskRef struct {
	Ordinal task.Ordinal `json:"ordinal"`
	Name    string       `json:"name"`
}

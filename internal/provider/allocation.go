package provider

import (
	"context"
	"os/exec"
	"time"
)

// Environment describes the variables that a scheduler sets inside its jobs. Its first three functions are required.
type Environment struct {
	// Current finds the job that this process runs in. It returns nil outside a job.
	Current func(getenv func(string) string) (Allocation, error)
	// Granted returns the job's share of this node. The result is false outside a job.
	Granted func(getenv func(string) string) (Grant, bool)
	// HostVariables picks, from a worker's environment, the scheduler's variables that its tasks keep.
	HostVariables func(environ []string) []string
	// NodeVariables returns what to add to the environment of this node's worker. It may be nil.
	NodeVariables func(*Plan) []string

	// JobPrefixes start the variables that describe a job or a node. They are not copied to other nodes or
	// to tasks. A prefix that ends with "=" is a whole name.
	JobPrefixes []string
	// WorkPrefixes start the few of those that tasks do get, because they say which work to do, and where.
	WorkPrefixes []string
	// ArrayIndex names the variables that tell the jobs of an array apart. A resumed run must have the same values.
	ArrayIndex []string
	// NodeName and SubmitHost name the variables that hold the scheduler's name for this node, and the
	// host from which the job was submitted.
	NodeName, SubmitHost string
}

// Allocation is a scheduler's job, as seen by a process that runs in it.
type Allocation interface {
	// Job returns what the environment says about the job.
	Job() Job
	// Hosts lists the job's nodes.
	Hosts(ctx context.Context) ([]string, error)
	// End returns when the job reaches its time limit, or the zero time if that is not known.
	// It may ask the scheduler, and keep the rest of the answer for Describe.
	End(ctx context.Context) time.Time
	// Describe adds to a plan what the nodes cannot find out for themselves.
	Describe(plan *Plan)
	// Launcher returns the command that runs argv on every node. The options are for the scheduler's launcher.
	Launcher(environ []string, plan *Plan, options, argv []string) (*exec.Cmd, error)
}

// Job holds the plain facts about an [Allocation].
type Job struct {
	ID    string
	Nodes int
	// PassesInput says that the launcher copies its standard input and its environment to every node.
	// Workers can then be started with a nil plan.
	PassesInput bool
	// NeedsLauncher says that even the worker of a one-node job must be started by the launcher.
	NeedsLauncher bool
}

// Grant is one node's share of an allocation.
type Grant struct {
	JobID string
	CPUs  int   // 0 means all of the node's cores
	Mem   int64 // in bytes; 0 means no limit
}

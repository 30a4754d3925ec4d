package cause

import (
	"time"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Dependency is what a task waits for, or with Failed what did not succeed. It is a whole Job, unless it has a Step
// or a Task. A step that has only one task has both.
type Dependency struct {
	Job        Job
	Step, Task string
	// Done and Total count the tasks of a step.
	Done, Total     int
	Service, Failed bool
	// Unknown says that the dependency is some task of the Job, which can no longer be named.
	Unknown bool
}

// List is a file that the step Maker makes, and that has yet to give Step its tasks. It is being read, unless it has a
// Fault, was Canceled, or has a Dependency that is not met.
type List struct {
	Job               task.JobID
	Step, File, Maker string
	Fault             string
	Canceled          bool
	Dependency        Cause
}

// NeedsActor says that a call takes an Actor that is not ready, or that has Ended.
type NeedsActor struct {
	Actor Task
	Ended bool
}

// BegunAfterEnd is a Job that started after the end of another, which has since been retried.
type BegunAfterEnd struct{ Job Job }

// AwaitsEnd says that a task waits for a Job to end in any way. Services says that the job does not end by itself soon.
type AwaitsEnd struct {
	Job      Job
	Services bool
}

// Why a task waits whose dependencies are met.
type (
	// AboutToStart says that nothing holds the task back.
	AboutToStart struct{ Job task.JobID }
	// UnreadOutput says that the job's client is behind in reading the output.
	UnreadOutput struct{ Bytes int64 }
	// JobLimit says that the job runs as many tasks as its --max-running allows.
	JobLimit struct {
		Job   task.JobID
		Limit int
	}
	// StepLimit says that a step runs as many tasks as its max_running allows.
	StepLimit struct {
		Step  string
		Limit int
	}
	// Unfit says that no worker could hold the task, even if the worker were idle.
	Unfit struct {
		Job                 task.JobID
		Needs               task.Needs
		HasSite, HasWorkers bool
		// Obstacle is what the workers lack, and PoolObstacle what the pools lack if none of them suits the task.
		Obstacle, PoolObstacle string
		// Resources says that the task uses a counted resource that is not declared, or more of one than there is.
		Resources string
		// Supply is what holds up a new block, if some pool suits the task.
		Supply Cause
	}
	// GaveUp says that an Unfit task fails, because it would otherwise wait for ever.
	GaveUp struct {
		Unfit                     Unfit
		Stalled, Embedded, Python bool
	}
	// NoOpenWorker says that the workers which could hold the task take no tasks now.
	NoOpenWorker struct{ Closed *ClosedWorker }
	// Reserved says that the free room is kept for another task. If that task is Wider, WiderJob and Cores
	// describe it.
	Reserved struct {
		Job      task.JobID
		Wider    bool
		WiderJob Job
		Cores    int
		Avoids   *Avoidance
	}
	// NoRoom says that other tasks hold what the task needs.
	NoRoom struct {
		Job      task.JobID
		Needs    task.Needs
		Shortage placement.Shortage
		// Holders lists the jobs that hold what is short, the largest holder first.
		Holders []Holding
		// Ahead counts the waiting tasks that go first. First is their first job, if that is another job, and
		// Priority is what this job would need to overtake them.
		Ahead    int
		First    *Job
		Priority int

		Reservation *Reservation
		Avoids      *Avoidance
		Closed      *ClosedWorker
		// Detail is a Ulimit or an Unkillable that takes room, and Supply is what holds up a new block.
		Detail, Supply Cause
		HasSite        bool
	}
	// BesideServices says that the job's own services, which may be Actors, take the room that its tasks need.
	BesideServices struct {
		Supply Cause
		Actors bool
	}
)

// Reservation describes the workers that keep room for a task, and the tasks that still run on them.
type Reservation struct {
	First            Worker
	Workers, Running int
	Longest          Task
}

// Avoidance is the worker on which a task has failed, and which its retry avoids for a time.
type Avoidance struct {
	Worker Worker
	For    time.Duration
}

// Deadlock is tasks that wait for each other for ever. It would end with Job. With a Waiter, the waits form a circle.
// Without one, tasks of Job find no room beside the waiting tasks of the Holders.
type Deadlock struct {
	Job    Job
	Waiter *Task

	Needs    task.Needs
	Shortage placement.Shortage
	Holders  []Holding
	Resource string // the counted resource that is short, if one is
}

// Deadlocked is a Deadlock that still lasts. WillBreak says that the server will end it.
type Deadlocked struct {
	Deadlock  Deadlock
	WillBreak bool
}

// Standstill says that a job runs only actors and tasks that wait, and that those keep another task from starting.
type Standstill struct {
	Job             task.JobID
	Actors, Waiting int
	// Needs are those of the task. It has a Shortage, or else a limit on running tasks has been reached.
	Needs    task.Needs
	Shortage placement.Shortage
	AtLimit  bool
}

// Location is where an attempt runs: on a Host, and perhaps on further Nodes.
type Location struct {
	Host  string
	Nodes int
}

// How a task stands that has been sent to a worker.
type (
	// Running is the usual case. Awaits is the job that the task waits for from inside, if there is one.
	Running struct {
		Where      Location
		For, Limit time.Duration
		Awaits     *Job
		Output     Output
		// These say that the task waits for a stream or an actor, and that it is a stream that waits for its reader.
		AwaitsTask, AwaitsReader bool
	}
	// Unresponsive says that the task's worker does not answer, and will be given up when Left has passed.
	Unresponsive struct {
		Worker Worker
		Left   time.Duration
	}
	// Stopping says that the task is being stopped.
	Stopping struct {
		Where  Location
		Output Output
	}
	// AwaitsHolder says that a call waits for room on the worker that has so many bytes of its input.
	AwaitsHolder struct {
		Worker Worker
		Bytes  int64
	}
	// SentAhead says that the task waits on its worker, behind another task.
	SentAhead struct {
		Where  Location
		Behind string
	}
	// ServiceReady is a service that listens.
	ServiceReady struct {
		Task    Task
		Address string
	}
	// ActorRunning is an actor on a worker. It is Ready once its object has been made.
	ActorRunning struct {
		Where  Location
		Ready  bool
		Output Output
	}
	// NotListening is why a service that is on a worker is not ready. BackOff is set while its restart is delayed.
	NotListening struct {
		Stopping, Closed bool
		Actor            bool
		Failures         int
		BackOff          time.Duration
	}
	// ServiceNotReady is a service that is NotListening. Name is set when the cause speaks for a whole job.
	ServiceNotReady struct {
		Name   string
		Why    NotListening
		Output Output
	}
)

// How a task has ended.
type (
	// TaskDone is a task that succeeded. Detail is set for a service, which is stopped when its job is done.
	TaskDone struct {
		Detail Cause
		Output Output
	}
	// TaskCanceled is a task that was canceled.
	TaskCanceled struct {
		Job    task.JobID
		Reason string
	}
)

package worker

import (
	"fmt"
	"os"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/attempt"
	"github.com/sortie-hpc/sortie/internal/worker/data/valuestore"
	"github.com/sortie-hpc/sortie/internal/worker/launch"
	"github.com/sortie-hpc/sortie/internal/worker/mpi"
	"github.com/sortie-hpc/sortie/internal/worker/node/scratch"
	"github.com/sortie-hpc/sortie/internal/worker/python"
)

// job is what the worker's parts keep for one job. The lock of the slots guards its steps and its users.
type job struct {
	id      task.JobID
	values  *valuestore.Store
	launch  *launch.Job
	python  *python.Pool
	choices mpi.Choices
	steps   map[int]*step
	// users counts the job's attempts that the worker holds, and the server until it releases the job.
	users int
}

// step is what the parts keep for one of a job's steps.
type step struct {
	launch *launch.Step
	calls  *python.Calls
}

// newJob takes the job from its first assignment, as later assignments do not carry it.
func newJob(host *attempt.Host, first *protocol.Assignment) *job {
	if first.Job.Python != nil {
		host.OpenGateway()
	}
	// The folder is named after the job's first attempt on this worker, because a job that was released can come back
	// while its old folder is still being removed.
	folder := &scratch.Subfolder{In: host.Scratch, Name: fmt.Sprint(first.Task.Job, "-", first.Attempt)}
	local := launch.NewJob(host, first.Job, folder)
	return &job{
		id: first.Task.Job, values: host.Values,
		launch: local, python: python.NewPool(host, first.Task.Job, local), steps: map[int]*step{}, users: 1,
	}
}

// stepOf returns an assignment's step, which only the step's first assignment carries.
func (j *job) stepOf(a *protocol.Assignment) *step {
	if known := j.steps[a.StepIndex]; known != nil {
		return known
	}
	local := j.launch.NewStep(a.Step)
	s := &step{launch: local, calls: j.python.ForStep(local)}
	if a.Fault == "" { // with a fault the step may lack its function, and the server sends the step again
		j.steps[a.StepIndex] = s
	}
	return s
}

// release counts one user less. After the last user it ends the job's runners, and removes the job's files.
func (j *job) release() {
	j.users--
	if j.users > 0 {
		return
	}
	go func() {
		j.python.Close()
		j.values.ReleaseJob(j.id)
		_ = os.RemoveAll(j.launch.Folder.Dir())
	}()
}

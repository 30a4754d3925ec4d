package worker

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/system/inherit"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/template"
	"github.com/sortie-hpc/sortie/internal/worker/data/valuecache"
	"github.com/sortie-hpc/sortie/internal/worker/python/logrecords"
	"github.com/sortie-hpc/sortie/internal/worker/python/runner"
)

// job is what the worker keeps for one job until the server releases it.
type job struct {
	*task.Job
	values   *valuecache.Cache
	records  *logrecords.Queue
	settings *inherit.Local         // its umask and limits on this node
	choices  sync.Map               // how the ranks of each program start
	reached  atomic.Pointer[string] // the last directory whose file system answered
	// wrongGroup fails every task, whose files would belong to another group than the submitter's.
	wrongGroup error
	// python is Job.Python with the path that its name has on this node. It can block, on a hung mount.
	python func() *task.Python

	// The worker's lock guards these.
	steps    map[int]*step
	attempts int
	released bool

	parents  runner.Parents  // by environment and directory
	failures runner.Failures // of runners in containers

	mu     sync.Mutex
	closed bool
	idle   []*callRunner   // least recently used first
	solo   *runner.Solo    // for runners in containers
	proven map[string]bool // the images in which Python has started
}

// step is a task.Step made ready to run many times.
type step struct {
	*task.Step
	prepare  func() error
	template *template.Template
	jobCwd   string   // the job's directory, or the one that the step has in its place
	env      []string // the part that is the same for every task
	programs sync.Map // where a program was found, by its name, PATH and directory

	// For calls.
	runnerKey string
	ownFiles  bool // each has files to check or open, so none is offered behind another
	// preloads is set once a rank has suited a parent with NumPy, and cannotPreload once one has not, or that failed to start.
	preloads, cannotPreload atomic.Bool
}

// notePreload takes a rank's word. Where each call brings its own function, one says nothing of the next.
func (s *step) notePreload(suits bool) {
	if suits && (len(s.Function.Data) > 0 || s.Function.Blob != "") {
		s.preloads.Store(true)
	} else {
		s.cannotPreload.Store(true)
	}
}

// learn returns an assignment's job and step, which it carries only the first time.
func (w *worker) learn(a *protocol.Assignment) (*job, *step) {
	j := w.jobs[a.Task.Job]
	if j == nil {
		j = &job{Job: w.localised(a.Job), steps: map[int]*step{}, proven: map[string]bool{}}
		j.values = valuecache.New(w.fetchBlob, a.Task.Job, w.Scratch, fmt.Sprint(a.Task.Job, "-", a.Attempt), w.node.Size.Mem)
		j.python = sync.OnceValue(func() *task.Python { return w.lookUpPython(j.Python) })
		j.records = w.records.NewQueue(a.Task.Job)
		j.settings = resolveSettings(j.Settings)
		if !w.OwnEnv {
			j.wrongGroup = inherit.CheckGroup(j.Settings)
		}
		w.jobs[a.Task.Job] = j
	}
	s := j.steps[a.StepIndex]
	if s == nil {
		if s = w.newStep(j, a.Step); a.Fault == "" { // or it may lack its function, and comes again
			j.steps[a.StepIndex] = s
		}
	}
	return j, s
}

func (w *worker) newStep(j *job, given *task.Step) *step {
	own := *given
	if w.OwnEnv { // the script's changes mean as little here as what they changed
		own.JobCwd, own.JobEnv = "", nil
	}
	s := &step{Step: &own, jobCwd: cmp.Or(own.JobCwd, j.Cwd), ownFiles: own.Stdout != "" || own.Stderr != "" || len(own.Creates) > 0}
	s.runnerKey = fmt.Sprintf("%q %q %q %q %t %q %q", valuecache.Name(s.Setup), s.jobCwd, s.Cwd, s.Container, s.CleanEnv, s.JobEnv, s.Env)
	s.prepare = sync.OnceValue(func() (err error) {
		s.env = inheritedEnv(j.Job, s.Step)
		// In a container the seed counts as inherited, so that one which the image sets still wins.
		if s.Source == task.Calls && cmp.Or(s.Container, w.Placing.Container) != "" {
			s.env = runner.WithHashSeed(s.env, j.Python)
		}
		s.template, err = template.Compile(s.Step)
		return cmp.Or(j.wrongGroup, err)
	})
	return s
}

func (w *worker) release(id task.JobID) {
	if j := w.jobs[id]; j != nil {
		delete(w.jobs, id)
		if j.released = true; j.attempts == 0 {
			go j.close()
		}
	}
}

func (j *job) close() {
	j.mu.Lock()
	idle := j.idle
	j.idle, j.closed = nil, true
	j.mu.Unlock()
	for _, r := range idle {
		r.close()
	}
	j.parents.Close()
	j.records.Close()
	_ = os.RemoveAll(j.values.Dir())
}

// localised returns a job as this worker runs it. Where nothing is shared with the submitter,
// their environment, directory and Python would mean nothing. A pool may also name its Python.
func (w *worker) localised(job *task.Job) *task.Job {
	own, python := *job, w.pythonHere("")
	if w.OwnEnv {
		own.Env, own.Cwd = os.Environ(), w.cwd
	}
	if job.Python != nil && python != "" {
		own.Python = new(*job.Python)
		own.Python.Executable = python
	}
	return &own
}

// lookUpPython finds a Python that the pool names on the worker's own PATH. If there is none,
// the error at the first call names the plain one.
func (w *worker) lookUpPython(python *task.Python) *task.Python {
	found := *python
	if name := w.pythonHere(""); name != "" {
		if path, err := exec.LookPath(name); err == nil {
			found.Executable = path
		}
	}
	return &found
}

package worker

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/inherit"
	"github.com/sortie-hpc/sortie/internal/runner"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/template"
	"github.com/sortie-hpc/sortie/internal/worker/valuecache"
)

// job is what the worker keeps for one job until the server releases it.
type job struct {
	*task.Job
	values   *valuecache.Cache
	settings *inherit.Local         // its umask and limits on this node
	choices  sync.Map               // how the ranks of each program start
	reached  atomic.Pointer[string] // the last directory whose file system answered
	// wrongGroup fails every task, whose files would belong to another group than the submitter's.
	wrongGroup error

	// The worker's lock guards these.
	steps    map[int]*step
	attempts int
	released bool

	mu       sync.Mutex
	parents  map[string]*runner.Parent // by environment and directory
	idle     []*callRunner             // least recently used first
	failures map[string]startFailure   // by the same key as parents
	solo     *runner.Solo              // for runners in containers
	proven   map[string]bool           // the images in which Python has started
}

// step is a task.Step made ready to run many times.
type step struct {
	*task.Step
	prepare  func() error
	template *template.Template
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
func (w *worker) learn(a *core.Assignment) (*job, *step) {
	j := w.jobs[a.Task.Job]
	if j == nil {
		j = &job{Job: w.localised(a.Job), steps: map[int]*step{}, parents: map[string]*runner.Parent{}, failures: map[string]startFailure{}, proven: map[string]bool{}}
		j.values = valuecache.New(w.fetchBlob, a.Task.Job, filepath.Join(w.Scratch, fmt.Sprint(a.Task.Job, "-", a.Attempt)), w.node.Size.Mem)
		j.settings = resolveSettings(j.Settings)
		if !w.OwnEnv {
			j.wrongGroup = inherit.CheckGroup(j.Settings)
		}
		w.jobs[a.Task.Job] = j
	}
	s := j.steps[a.StepIndex]
	if s == nil {
		s = &step{Step: a.Step, ownFiles: a.Step.Stdout != "" || a.Step.Stderr != "" || len(a.Step.Creates) > 0}
		s.runnerKey = strings.Join(append([]string{valuecache.Name(s.Setup), s.Cwd, s.Container, fmt.Sprint(s.CleanEnv)}, s.Env...), "\x00")
		s.prepare = sync.OnceValue(func() (err error) {
			s.env = inheritedEnv(j.Job, s.Step)
			s.template, err = template.Compile(s.Step)
			return cmp.Or(j.wrongGroup, err)
		})
		j.steps[a.StepIndex] = s
	}
	return j, s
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
	defer j.mu.Unlock()
	for _, r := range j.idle {
		r.close()
	}
	for _, parent := range j.parents {
		parent.Close()
	}
	j.idle, j.parents = nil, nil
	_ = os.RemoveAll(j.values.Dir())
}

// localised returns a job as this worker runs it. Where nothing is shared with the submitter,
// their environment, directory and Python would mean nothing. A pool may also name its Python.
func (w *worker) localised(job *task.Job) *task.Job {
	own, python := *job, w.pythonHere("")
	if w.OwnEnv {
		own.Env = os.Environ()
		own.Cwd, _ = os.Getwd()
	}
	if job.Python != nil && python != "" {
		// If there is none, the error at the first call names the plain one.
		own.Python = &task.Python{Executable: python, Source: job.Python.Source}
		if path, err := exec.LookPath(python); err == nil {
			own.Python.Executable = path
		}
	}
	return &own
}

package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/system/inherit"
	"github.com/sortie-hpc/sortie/internal/task"
)

// This file has the messages by which Python makes its job and adds to it.

// newJob describes the job of a create message. The job gets the directory and the environment that this process has
// inherited from Python.
func newJob(m *message, runner []byte) (*task.Job, error) {
	if m.MaxCalls < 0 {
		return nil, fmt.Errorf("a runner cannot be limited to %d calls", m.MaxCalls)
	}
	cwd, err := os.Getwd()
	if err != nil {
		return nil, fmt.Errorf("tasks start in the current directory, which cannot be found: %w", err)
	}
	seed := 1 + rand.Uint32N(math.MaxUint32) // 0 would turn off Python's randomised hashing
	return &task.Job{
		Name: m.Name, MaxRunning: m.MaxRunning, Env: os.Environ(), Cwd: cwd, Attached: true, Settings: inherit.Own(),
		Python: &task.Python{Source: runner, MaxCalls: m.MaxCalls, HashSeed: seed},
	}, nil
}

// interpreter picks the Python of a job's calls. A bare name is looked up by the worker, after its pool's setup.
func interpreter(create *message, job *task.Job, remote bool) string {
	home, usual := os.Getenv("HOME"), create.Executable
	if remote {
		home, usual = job.Cwd, create.PythonName
	}
	switch named := create.Python; {
	case strings.HasPrefix(named, "~/"):
		return filepath.Join(home, named[2:])
	case strings.Contains(named, "/") && !filepath.IsAbs(named):
		return filepath.Join(job.Cwd, named)
	default:
		return cmp.Or(named, usual)
	}
}

// create makes the job, and starts to forward its results.
func (b *bridge) create(ctx context.Context, m *message) error {
	parts, err := m.parts()
	if err != nil || len(parts) != 2 {
		return errors.New("a create frame needs the runner's program and its setup")
	}
	job, err := newJob(m, parts[0])
	if err != nil {
		return err
	}
	c := newComposer(job)
	if remote := b.session.Remote; remote != nil {
		if err := remote.Adopt(ctx, job); err != nil {
			return err
		}
	}
	job.Python.Executable = interpreter(m, job, b.session.Remote != nil)
	job.Fingerprint = m.Fingerprint
	b.resumable = m.Fingerprint != ""
	if b.resumable && !b.session.Embedded {
		job.Grace = resumeGrace
	}
	id, err := b.client.Submit(ctx, c.take(true))
	if err != nil {
		return err
	}
	b.composer, b.owned = c, true
	b.serveJob(id)
	b.fetcher.attach(id)
	b.background.Go(func() { b.releases.run(ctx, b.client, id) })
	b.forward(ctx, true)
	c.setup, err = b.blobs.value(ctx, parts[1])
	if err != nil {
		return err
	}
	if reason, refused := b.blobs.refused[c.setup.Blob]; refused { // every call needs the setup
		return errors.New(reason)
	}
	created := reply{Job: id}
	if local := b.blobs.local; local != nil {
		created.Folder, _ = local.Folder(id) // without a folder, Python sends parts in frames
		created.Durable = local.Durable
	}
	b.answer(m, created, nil)
	return nil
}

// addOptions finds the jobs that a set of options waits for, and hands the set to the composer.
func (b *bridge) addOptions(ctx context.Context, m *message) (accepted reply, err error) {
	set := newOptionSet(m, b.session.Remote != nil)
	set.afterAny, err = b.client.JobIDs(ctx, set.flags["after-any"])
	if err != nil {
		return reply{}, fmt.Errorf("after_any: %w", err)
	}
	if slices.ContainsFunc(set.afterAny, func(id task.JobID) bool { return id >= b.job }) {
		return reply{}, fmt.Errorf("after_any takes only jobs that were submitted before this executor's job %d", b.job)
	}
	delete(set.flags, "after-any")
	ranks, err := b.composer.addOptions(m.Options, set)
	return reply{Ranks: ranks, AfterJobs: set.afterAny}, err
}

// compose handles a message that adds to the next submission, or retires a step.
func (b *bridge) compose(ctx context.Context, m *message) error {
	c := b.composer
	switch {
	case c == nil:
		return fmt.Errorf("a %q message came for another program's job", m.Type)
	case m.Type == "options":
		accepted, err := b.addOptions(ctx, m)
		accepted.Invalid = err != nil
		b.answer(m, accepted, err)
		return nil
	case m.Type == "step" && m.Shell:
		return c.addStep(task.Commands, m.Options, task.Value{})
	case m.Type == "step":
		function, err := b.blobs.function(ctx, m.body)
		if err != nil {
			return err
		}
		return c.addStep(task.Calls, m.Options, function)
	case m.Type == "tasks":
		return b.addTasks(ctx, m)
	case m.Step < 0 || m.Step >= len(c.steps):
		return fmt.Errorf("step %d cannot retire, as it does not exist", m.Step)
	default:
		b.blobs.retire(c.steps[m.Step].function, c.ordinal)
		return nil
	}
}

func (b *bridge) addTasks(ctx context.Context, m *message) error {
	parts, err := m.parts()
	if err != nil {
		return err
	}
	position := 0
	for _, run := range m.Runs {
		step, count := run[0], run[1]
		if step < 0 || step >= len(b.composer.steps) || count > len(parts)-position {
			return errors.New("a tasks frame names a step or a task that does not exist")
		}
		for range count {
			call := task.Call{Inputs: m.Inputs[position], Digest: m.Digests[position], Handles: m.Handles[position]}
			call.Once = call.Handles != nil
			if err := b.addTask(ctx, step, parts[position], call, m.Parts[position]); err != nil {
				return err
			}
			position++
		}
	}
	return nil
}

func (b *bridge) addTask(ctx context.Context, step int, data []byte, call task.Call, parts []string) (err error) {
	c := b.composer
	if info := c.steps[step]; !info.shell {
		// The upload comes before the task is added, because the gathered tasks may be submitted during the upload.
		call.Args, err = b.blobs.arguments(ctx, c.ordinal, data, info.function, parts)
	}
	if len(call.Inputs) > 0 && !b.resumable {
		b.forwarder.chained.Store(true)
	}
	if err == nil && c.addTask(step, data, call) {
		return b.submit(ctx)
	}
	return err
}

// submit sends the tasks that have gathered, if there are any.
func (b *bridge) submit(ctx context.Context) error {
	if b.composer == nil || b.composer.tasks == 0 {
		return nil
	}
	return b.send(ctx, true)
}

// send makes the next submission. Open says that more may follow.
func (b *bridge) send(ctx context.Context, open bool) error {
	submission := b.composer.take(open)
	submission.Released = b.releases.takeFutures(b.composer.ordinal)
	err := b.withoutBlocking(ctx, func() error {
		_, err := b.client.Submit(ctx, submission)
		return err
	})
	if err == nil {
		b.accepted = b.composer.ordinal
		b.releases.accept(b.accepted)
		b.blobs.cancelRefused(ctx, &b.background)
	}
	return err
}

package bridge

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/sortie-hpc/sortie/internal/system/inherit"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/request"
)

// A submission takes all that arrived while the one before was in flight, up to about this much.
// More would hold up the server's loop, and take its memory.
const (
	submissionTasks = 8192
	submissionBytes = 4 << 20
)

// composer gathers the steps and tasks of the job's next submission.
type composer struct {
	origin   request.Context
	setup    task.Value
	options  map[int]optionSet
	limits   map[int]int // the position of the first step of each shared limit
	steps    []stepInfo
	ordinal  task.Ordinal // of the next task
	accepted task.Ordinal // of the first task that the server may lack

	next         task.Submission
	tasks, bytes int // in next
}

type stepInfo struct {
	shell    bool
	needs    []task.Needs
	function string // its blob, if it has one
}

// take returns the submission, and starts the one after it.
func (c *composer) take(open bool) task.Submission {
	taken := c.next
	taken.Open = open
	c.next = task.Submission{Client: taken.Client, Seq: taken.Seq + 1}
	c.tasks, c.bytes = 0, 0
	return taken
}

func (c *composer) batchOf(step int) *task.Batch {
	if n := len(c.next.Batches); n == 0 || c.next.Batches[n-1].Step != step {
		c.next.Batches = append(c.next.Batches, task.Batch{Step: step, Needs: slices.Clone(c.steps[step].needs)})
	}
	return &c.next.Batches[len(c.next.Batches)-1]
}

// create makes the job. Its environment and directory are Python's, which this process inherited,
// unless the cluster is behind ssh.
func (b *bridge) create(ctx context.Context, m *message) error {
	parts, err := m.parts()
	if err != nil || len(parts) != 2 {
		return errors.New("a create frame needs the runner's program and its setup")
	}
	if m.MaxCalls < 0 {
		return fmt.Errorf("a runner cannot be limited to %d calls", m.MaxCalls)
	}
	cwd, err := os.Getwd()
	if err != nil {
		return fmt.Errorf("tasks start in the current directory, which cannot be found: %w", err)
	}
	c := &composer{
		origin:  request.Context{Cwd: cwd, Env: os.Environ(), Spell: request.Underscored},
		options: map[int]optionSet{},
		limits:  map[int]int{},
		next: task.Submission{Client: rand.Text(), Job: &task.Job{
			Name: m.Name, MaxRunning: m.MaxRunning, Env: os.Environ(), Cwd: cwd, Attached: true,
			Python:   &task.Python{Executable: m.Executable, Source: parts[0], MaxCalls: m.MaxCalls, HashSeed: newHashSeed()},
			Settings: inherit.Own(),
		}},
	}
	if b.far != nil {
		if err := b.far.Adopt(ctx, c.next.Job); err != nil {
			return err
		}
	}
	c.next.Job.Python.Executable = interpreter(m, c.next.Job, b.far != nil)
	if b.job, err = b.client.Submit(ctx, c.take(true)); err != nil {
		return err
	}
	b.composer, b.owned, b.keep = c, true, m.Name != ""
	b.background.Go(func() { _ = b.client.Attach(ctx, b.job) })
	b.sustain(func() error { return b.forwardResults(ctx, false) })
	if c.setup, err = b.store(ctx, parts[1]); err != nil {
		return err
	}
	if reason, refused := b.refusals.blobs[c.setup.Blob]; refused { // every call needs it
		return errors.New(reason)
	}
	created := reply{Job: b.job}
	if b.here != nil {
		created.Folder, _ = b.here.Folder(b.job) // without one, parts come in frames
		created.Durable = b.here.Durable
	}
	b.answer(m, created, nil)
	return nil
}

func (b *bridge) compose(ctx context.Context, m *message) error {
	c := b.composer
	if c == nil {
		return fmt.Errorf("a %q message came for another program's job", m.Type)
	}
	switch m.Type {
	case "options":
		step, batch, err := request.BuildFor(task.Calls, m.Flags, c.origin)
		c.options[m.Options] = newOptionSet(m, b.far != nil)
		ranks := step.Launcher != task.Script && slices.ContainsFunc(batch.Needs, func(needs task.Needs) bool { return needs.Ranks > 0 })
		b.answer(m, reply{Ranks: ranks, Invalid: err != nil}, err)
		return nil
	case "step":
		return b.addStep(ctx, m)
	case "retire":
		if m.Step < 0 || m.Step >= len(c.steps) {
			return fmt.Errorf("step %d cannot retire, as it does not exist", m.Step)
		}
		b.blobs.release(c.steps[m.Step].function)
		return b.sweep(ctx)
	default:
		return b.addTasks(ctx, m)
	}
}

func (b *bridge) addStep(ctx context.Context, m *message) error {
	c := b.composer
	source := task.Calls
	if m.Shell {
		source = task.Commands
	}
	step, batch, err := c.buildStep(source, m.Options)
	if err != nil {
		return err
	}
	if !m.Shell {
		step.Setup = c.setup
		if step.Function, err = b.store(ctx, m.body); err != nil {
			return err
		}
	}
	c.steps = append(c.steps, stepInfo{m.Shell, batch.Needs, step.Function.Blob})
	c.next.Steps = append(c.next.Steps, step)
	c.bytes += len(step.Setup.Data) + len(step.Function.Data)
	return nil
}

func (b *bridge) addTasks(ctx context.Context, m *message) error {
	c := b.composer
	parts, err := m.parts()
	if err != nil {
		return err
	}
	position := 0
	for _, run := range m.Runs {
		step, count := run[0], run[1]
		if step < 0 || step >= len(c.steps) || count > len(parts)-position {
			return errors.New("a tasks frame names a step or a task that does not exist")
		}
		for range count {
			if err := b.addTask(ctx, step, parts[position], m.Inputs[position], m.Parts[position]); err != nil {
				return err
			}
			position++
		}
	}
	return nil
}

func (b *bridge) addTask(ctx context.Context, step int, data []byte, inputs []task.Ordinal, parts []string) error {
	c := b.composer
	if c.steps[step].shell {
		batch := c.batchOf(step)
		batch.Values = append(batch.Values, string(data))
	} else {
		args, err := b.store(ctx, data)
		if err != nil {
			return err
		}
		for i, part := range parts {
			parts[i] = b.blobs.ofPart(part)
		}
		b.blobs.lend(c.ordinal, args.Blob, c.steps[step].function)
		b.blobs.lend(c.ordinal, parts...)
		b.blobs.release(args.Blob)
		args.Parts = parts
		b.refusals.check(c.ordinal, args, c.steps[step].function)
		if len(inputs) > 0 {
			b.chained.Store(true)
		}
		batch := c.batchOf(step) // no sooner, as a submission may be made during the upload
		batch.Calls = append(batch.Calls, task.Call{Args: args, Inputs: inputs})
	}
	c.ordinal++
	c.tasks++
	c.bytes += len(data)
	if c.tasks >= submissionTasks || c.bytes >= submissionBytes {
		return b.submit(ctx)
	}
	return nil
}

// submit sends the tasks that have gathered, if any.
func (b *bridge) submit(ctx context.Context) error {
	if b.composer == nil || b.composer.tasks == 0 {
		return nil
	}
	return b.send(ctx, true)
}

// send makes the next submission. Open says that more may follow.
func (b *bridge) send(ctx context.Context, open bool) error {
	submission := b.composer.take(open)
	err := b.withoutBlocking(ctx, func() error {
		_, err := b.client.Submit(ctx, submission)
		return err
	})
	if err != nil {
		return err
	}
	b.composer.accepted = b.composer.ordinal
	b.cancelRefused(ctx)
	return nil
}

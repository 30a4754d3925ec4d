package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/system/self"
	"github.com/sortie-hpc/sortie/internal/system/stacks"
	"github.com/sortie-hpc/sortie/internal/transport/codec"
)

// looking lets one question be answered at a time, as a process can have only one debugger.
var looking = make(chan struct{}, 1)

func (w *worker) answerStacks(question protocol.StacksQuestion) {
	ctx, cancel := context.WithTimeout(context.Background(), question.Timeout)
	defer cancel()
	answer := protocol.StacksAnswer{Fault: "it is busy with another `sortie stacks`"}
	select {
	case looking <- struct{}{}:
		var err error
		if answer, err = w.look(ctx, w.rootsOf(question)); err != nil {
			answer = protocol.StacksAnswer{Fault: "it could not look at the processes: " + err.Error()}
		}
		<-looking
	case <-ctx.Done():
	}
	answer.ID = question.ID
	w.mu.Lock()
	defer w.mu.Unlock()
	w.outbox.stacks(answer)
}

func (w *worker) rootsOf(question protocol.StacksQuestion) (roots []stacks.Root) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, id := range question.Attempts {
		a := w.attempts[id]
		if a == nil || a.report != nil {
			continue
		}
		for _, p := range a.processes() {
			roots = append(roots, stacks.Root{
				Attempt: id, Rank: p.rank, PID: p.process.PID, Mark: p.process.Mark(), Exited: p.process.Exit() != nil,
				Checkpoint: a.step.Checkpoint.Signal,
			})
		}
	}
	return roots
}

// look leaves the work to a child. The reaper would take a debugger's exit, and a read of /proc can block for ever.
func (w *worker) look(ctx context.Context, roots []stacks.Root) (answer protocol.StacksAnswer, err error) {
	path, argv, err := self.Command(stacks.Command)
	if err != nil {
		return answer, err
	}
	theirInput, input, inputErr := os.Pipe()
	output, theirOutput, outputErr := os.Pipe()
	defer input.Close()
	defer output.Close()
	var child *process.Process
	if err = cmp.Or(inputErr, outputErr); err == nil {
		child, err = w.reaper.Start(&process.Spec{
			Path: path, Argv: argv, Env: os.Environ(), Dir: "/", Files: []uintptr{theirInput.Fd(), theirOutput.Fd(), os.Stderr.Fd()},
		})
	}
	if _, _ = theirInput.Close(), theirOutput.Close(); err != nil {
		return answer, err
	}
	defer process.Release(false, child)

	deadline, _ := ctx.Deadline()
	_, _ = input.SetDeadline(deadline), output.SetDeadline(deadline)
	// It stops early enough to detach its debuggers, and to say what it has seen.
	_, err = input.Write(codec.Encode(stacks.Request{Roots: roots, Until: deadline.Add(-time.Until(deadline) / 4)}))
	_ = input.Close()
	data, readErr := io.ReadAll(output)
	if err = cmp.Or(err, readErr); errors.Is(err, os.ErrDeadlineExceeded) {
		return answer, errors.New("that took too long; try a longer --timeout")
	} else if err != nil || codec.Decode(data, &answer) != nil {
		return answer, fmt.Errorf("`sortie %s` failed; see the worker's log", stacks.Command)
	}
	return answer, nil
}

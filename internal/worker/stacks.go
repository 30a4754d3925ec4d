package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/system/self"
	"github.com/sortie-hpc/sortie/internal/system/stacks"
	"github.com/sortie-hpc/sortie/internal/transport/codec"
	"github.com/sortie-hpc/sortie/internal/worker/uplink/mailbox"
)

// debugging lets one question be answered at a time, because a process can have only one debugger.
var debugging = make(chan struct{}, 1)

// answerStacks answers `sortie stacks`.
func (w *worker) answerStacks(question protocol.StacksQuestion) {
	ctx, cancel := context.WithTimeout(context.Background(), question.Timeout)
	defer cancel()
	host := w.slots.host
	answer := protocol.StacksAnswer{Fault: "it is busy with another `sortie stacks`; try again in a moment"}
	select {
	case debugging <- struct{}{}:
		var err error
		answer, err = collectStacks(ctx, host.Reaper, rootsOf(question.Attempts, w.slots.unfinished()))
		if err != nil {
			answer = protocol.StacksAnswer{Fault: "it could not look at the processes: " + err.Error()}
		}
		<-debugging
	case <-ctx.Done():
	}
	answer.ID = question.ID
	host.Link.Send(func(m *mailbox.Mailbox) { m.Stacks(answer) })
}

func rootsOf(wanted []protocol.AttemptID, all []*held) (roots []stacks.Root) {
	slices.SortFunc(all, func(a, b *held) int { return cmp.Compare(a.attempt.Attempt, b.attempt.Attempt) })
	for _, h := range all {
		a := &h.attempt
		if !slices.Contains(wanted, a.Attempt) {
			continue
		}
		for _, p := range a.Processes() {
			roots = append(roots, stacks.Root{
				Attempt: a.Attempt, Rank: p.Rank, PID: p.PID, Mark: p.Mark(), Exited: p.Exit() != nil,
				Checkpoint: a.Step.Checkpoint.Signal,
			})
		}
	}
	return roots
}

// collectStacks leaves the work to a child process. In the worker itself, the reaper would take a debugger's exit,
// and a read of /proc could block for ever.
func collectStacks(ctx context.Context, reaper *process.Reaper, roots []stacks.Root) (protocol.StacksAnswer, error) {
	var answer protocol.StacksAnswer
	path, argv, err := self.Command(stacks.Command)
	if err != nil {
		return answer, err
	}
	theirInput, input, inputErr := os.Pipe()
	output, theirOutput, outputErr := os.Pipe()
	defer input.Close()
	defer output.Close()
	var child *process.Process
	err = cmp.Or(inputErr, outputErr)
	if err == nil {
		files := []uintptr{theirInput.Fd(), theirOutput.Fd(), os.Stderr.Fd()}
		child, err = reaper.Start(&process.Spec{Path: path, Argv: argv, Env: os.Environ(), Dir: "/", Files: files})
	}
	_, _ = theirInput.Close(), theirOutput.Close()
	if err != nil {
		return answer, err
	}
	defer process.Release(false, child)

	deadline, _ := ctx.Deadline()
	_, _ = input.SetDeadline(deadline), output.SetDeadline(deadline)
	// The child stops early enough to detach its debuggers, and to say what it has seen.
	_, err = input.Write(codec.Encode(stacks.Request{Roots: roots, Until: deadline.Add(-time.Until(deadline) / 4)}))
	_ = input.Close()
	data, readErr := io.ReadAll(output)
	switch err := cmp.Or(err, readErr); {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return answer, errors.New("that took too long; try a longer --timeout")
	case err != nil || codec.Decode(data, &answer) != nil:
		return answer, fmt.Errorf("`sortie %s` failed; see the worker's log", stacks.Command)
	}
	return answer, nil
}

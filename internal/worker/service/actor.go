package service

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/attempt"
)

// ActorVariable starts the names of the variables that python/sortie/_node/actors/lifecycle.py reads.
const ActorVariable = "SORTIE_ACTOR_"

// CallerResumes is in the environment of a call whose next attempt continues from a checkpoint. Such a call may tell
// its actors to take the calls of that attempt.
const CallerResumes = ActorVariable + "CALLER_RESUMES=true"

// Actor is one attempt of an actor. Its methods are called without the worker, so the actor tells the worker how far
// it has come through two files. It removes the first file just before it runs any method. If a cleaner removes that
// file instead, the actor only counts as changed too early. It makes the second file when its executor has stopped it.
type Actor struct {
	attempt           *attempt.Attempt
	starting, stopped string
	unwatch           context.CancelFunc
}

// OpenActor starts to watch for the moment at which an actor is ready.
func OpenActor(a *attempt.Attempt) (*Actor, error) {
	name := filepath.Join(string(a.Host.Scratch), fmt.Sprint("actor-", a.Attempt))
	actor := &Actor{attempt: a, starting: name + "-starting", stopped: name + "-stopped"}
	a.Leftovers = append(a.Leftovers, actor.starting, actor.stopped)
	if err := errors.Join(a.Host.Scratch.Make(""), os.WriteFile(actor.starting, nil, 0o600)); err != nil {
		return nil, err
	}
	if !a.Restores {
		a.Inputs = append(a.Inputs, nil) // the actor's call always reads a last input
	}
	ctx, unwatch := context.WithCancel(a.Context())
	actor.unwatch = unwatch
	go actor.watch(ctx)
	return actor, nil
}

// Env returns the variables that tell the actor its files, and whether it has a saved state.
func (ac *Actor) Env() []string {
	return []string{
		ActorVariable + "STARTING=" + ac.starting, ActorVariable + "STOPPED=" + ac.stopped,
		fmt.Sprint(ActorVariable, "RESTORES=", ac.attempt.Restores),
	}
}

func (ac *Actor) watch(ctx context.Context) {
	began := time.Now()
	for attempt.Sleep(ctx, min(5*time.Millisecond+time.Since(began)/20, time.Second)) {
		if isMissing(ac.starting) {
			announce(ctx, ac.attempt, task.Endpoint{Host: ac.attempt.Host.Name})
			return
		}
	}
}

func isMissing(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// Returned corrects the ending of an actor whose call has returned a value. That value is the actor's state, unless its
// executor has stopped it.
func (ac *Actor) Returned(ending task.Ending) task.Ending {
	if ending.Cause == task.Succeeded && isMissing(ac.stopped) {
		ending.Cause, ending.Reason = task.Checkpointed, "the actor saved its state, as its worker was about to end"
	}
	return ending
}

// Close stops watching, and notes in the ending if no method can have run. Signaled says that the actor has had its
// checkpoint signal, which kills an actor that is still starting.
func (ac *Actor) Close(ending task.Ending, signaled bool) task.Ending {
	ac.unwatch()
	_, err := os.Lstat(ac.starting)
	ending.Unchanged = err == nil
	if ending.Unchanged && signaled && ending.Signal == ac.attempt.Step.Checkpoint.Signal {
		ending.Cause, ending.Reason = task.Interrupted, "its block was about to end"
	}
	return ending
}

package core_test

import (
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/task"
)

// script is one executor's job, whose tasks wait for each other.
type script struct {
	*nest
	waits map[[2]int]bool // the waiter and the awaited task, by their ordinals
}

const theScript = -1

// call is one task of a script.
type call struct {
	step   task.Step
	needs  task.Needs
	inputs []task.Ordinal
}

var (
	plainCall  = call{needs: cores(1)}
	streamCall = call{step: task.Step{Stream: true}, needs: cores(1)}
	actorCall  = call{step: task.Step{Service: true, Actor: true}, needs: cores(1)}
)

func submissionOf(calls ...call) *task.Submission {
	sub := &task.Submission{Job: &task.Job{Python: &task.Python{}}, Open: true}
	for i, c := range calls {
		c.step.Source, c.step.LostRetries = task.Calls, task.DefaultLostRetries
		sub.Steps = append(sub.Steps, c.step)
		sub.Batches = append(sub.Batches,
			task.Batch{Step: i, Calls: []task.Call{{Inputs: c.inputs}}, Needs: []task.Needs{c.needs}})
	}
	return sub
}

func newScript(t *testing.T, size placement.Size, sub *task.Submission) *script {
	s := &script{nest: newNest(t, size), waits: map[[2]int]bool{}}
	s.submit(sub)
	return s
}

// waitsFor adds a wait, and announces all waits again.
func (s *script) waitsFor(waiter, awaited int) {
	s.waits[[2]int{waiter, awaited}] = true
	for w := range s.waits {
		who := new(id(1, task.Ordinal(w[0])))
		if w[0] == theScript {
			who = nil
		}
		s.Jobs.NoteTaskWait(who, id(1, task.Ordinal(w[1])))
	}
	s.settle()
}

func TestAWaitingStreamLendsOnlyToStreamsThatSomeoneReads(t *testing.T) {
	s := newScript(t, placement.Size{CPUs: 1}, submissionOf(streamCall, streamCall, streamCall))
	s.waitsFor(0, 0)
	s.expect("1.0 starts on a")
	s.waitsFor(theScript, 2)
	s.expect("1.2 starts on a")
	s.waitsFor(theScript, 1)
	s.expect()
	s.waitsFor(2, 2)
	s.expect("1.1 starts on a")
	for o := range task.Ordinal(3) {
		s.finish(1, o, task.Succeeded)
	}
	s.expect()
}

func TestAWaitingStreamLendsToTheOtherCallsOfItsJobAlone(t *testing.T) {
	sub := submissionOf(streamCall, plainCall, plainCall)
	sub.Job.MaxRunning = 1
	s := newScript(t, placement.Size{CPUs: 1}, sub)
	s.submit(array(1, cores(1)))
	s.waitsFor(0, 0)
	s.expect("1.0 starts on a", "1.1 starts on a")
	s.wait(4 * time.Second) // the stream no longer waits
	s.finish(1, 1, task.Succeeded)
	s.expect()
}

func TestAReaderLendsToItsStreamAndToWhatThatNeeds(t *testing.T) {
	stream := streamCall
	stream.inputs = []task.Ordinal{2}
	s := newScript(t, placement.Size{CPUs: 1}, submissionOf(plainCall, plainCall, plainCall, stream))
	s.waitsFor(0, 3)
	s.expect("1.0 starts on a", "1.2 starts on a")
	s.finish(1, 2, task.Succeeded)
	s.expect("1.3 starts on a")
}

func TestAJobInsideAStreamBorrowsFromTheReaderToo(t *testing.T) {
	s := newScript(t, placement.Size{CPUs: 1}, submissionOf(plainCall, streamCall))
	s.waitsFor(0, 1)
	s.inside(id(1, 1), array(2, cores(1)))
	s.expect("1.0 starts on a", "1.1 starts on a", "2.0 starts on a")
}

func TestAnActorLendsOnlyToCallsThatCouldNeverStartOtherwise(t *testing.T) {
	s := newScript(t, placement.Size{CPUs: 2}, submissionOf(actorCall, plainCall, plainCall))
	s.expectStates(1, "running running waiting")

	s = newScript(t, placement.Size{CPUs: 1}, submissionOf(actorCall, actorCall, plainCall))
	s.waitsFor(theScript, 1)
	s.expectStates(1, "running waiting running")
	s.finish(1, 2, task.Succeeded)
	s.expectStates(1, "running waiting done")
	s.expectStuck(1, "too few cores are free, and the job runs nothing but actors (1)", "stop an actor")
}

func TestWhatAWaitingStreamKeepsIsNamed(t *testing.T) {
	stream := streamCall
	stream.needs = oneGPU
	s := newScript(t, placement.Size{CPUs: 2, GPUs: 1}, submissionOf(stream, stream))
	s.waitsFor(0, 0)
	if reason := s.Status.Job(1).Reason; reason != "" {
		t.Fatalf("nobody waits for the second stream, but the job says: %s", reason)
	}
	s.waitsFor(theScript, 1)
	s.expectStuck(1, "too few GPUs are free", "read the running streams to their ends or close them")
	s.expectWhy(s.Status.WhyTask(id(1, 0)), "it waits for its stream to be read", "")
	if lending := s.Status.Job(1).Lending; lending != 1 {
		t.Fatalf("%d tasks lend", lending)
	}
}

func TestStreamsAreCanceledOnceNoCallCouldReadThem(t *testing.T) {
	sub := submissionOf(plainCall, streamCall, streamCall)
	open := newScript(t, placement.Size{CPUs: 2}, sub)
	open.finish(1, 0, task.Succeeded)
	open.wait(time.Minute)
	open.expectStates(1, "done running running")

	sub = submissionOf(plainCall, streamCall, streamCall)
	sub.Open = false
	sealed := newScript(t, placement.Size{CPUs: 2}, sub)
	sealed.wait(time.Minute)
	sealed.finish(1, 0, task.Succeeded)
	sealed.wait(4 * time.Second)
	sealed.expectStates(1, "done running running")
	sealed.wait(2 * time.Second)
	sealed.expectStates(1, "done canceled canceled")
	sealed.expectWhy(sealed.Status.WhyTask(id(1, 1)), "no call was left to read it", "")
}

func TestStreamsAreLeftToAScriptThatIsStillThere(t *testing.T) {
	sub := submissionOf(streamCall)
	sub.Open = false
	s := newScript(t, placement.Size{CPUs: 1}, sub)
	s.Jobs.Attend(1, 1)
	s.wait(time.Minute)
	s.expectStates(1, "running")
	s.Jobs.Attend(1, -1)
	s.wait(10 * time.Second)
	s.expectStates(1, "canceled")
}

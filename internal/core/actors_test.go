package core_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/task"
)

// actorWithUsers is a job whose first task is an actor, which each of the other tasks takes.
func actorWithUsers(users int) *task.Submission {
	sub := submissionOf(append([]call{actorCall}, slices.Repeat([]call{plainCall}, users)...)...)
	for _, batch := range sub.Batches[1:] {
		batch.Calls[0].Handles = []task.ID{id(1, 0)}
	}
	return sub
}

// endActor ends the attempt of the first task of job 1.
func (c *cluster) endActor(cause task.Cause, unchanged bool) {
	_, p := c.running(id(1, 0))
	p.Unchanged = unchanged
	c.finish(1, 0, cause)
}

func TestACallStartsOnlyWhileItsActorIsReady(t *testing.T) {
	c := newCluster(t, 2)
	c.submit(actorWithUsers(3))
	c.expect("1.0 starts on a")
	c.listen(id(1, 0), 0)
	c.expect("1.1 starts on a")

	c.restart(len(c.journal))
	c.rejoin("a")
	c.endActor(task.Checkpointed, false)
	c.finish(1, 1, task.Succeeded)
	c.expect("1.0 starts on a")
	c.listen(id(1, 0), 0)
	c.expect("1.2 starts on a")

	c.endActor(task.Exited, false)
	c.expectStates(1, "failed done running canceled")
}

func TestAnActorStartsAgainOnlyIfThatLosesNothing(t *testing.T) {
	type ending struct {
		cause     task.Cause
		unchanged bool
	}
	saved, early := ending{task.Checkpointed, false}, ending{task.Interrupted, true}
	for name, story := range map[string]struct {
		endings []ending
		want    string
	}{
		"saved":                 {[]ending{saved, saved}, "running"},
		"cut off while loading": {[]ending{early, early, saved, early, early}, "running"},
		"never ready in time":   {[]ending{early, early, early}, "failed"},
		"cut off":               {[]ending{saved, {task.Interrupted, false}}, "failed"},
		"crashed":               {[]ending{saved, {task.Exited, false}}, "failed"},
		"lost":                  {[]ending{saved, {task.Lost, false}}, "failed"},
		"stopped":               {[]ending{saved, {task.Succeeded, false}}, "done"},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, 1)
			sub := actorWithUsers(0)
			sub.Steps[0].Retries = 5
			c.submit(sub)
			for i, e := range story.endings {
				_, p := c.running(id(1, 0))
				hasSaved := slices.Contains(story.endings[:i], saved)
				if p.Restores != hasSaved || (len(p.InputRefs) == 1) != hasSaved || p.Fault != "" || p.Time != 0 {
					t.Fatalf("attempt %d is assigned %+v", i+1, p.Assignment)
				}
				c.endActor(e.cause, e.unchanged)
			}
			c.expectStates(1, story.want)
		})
	}
}

func TestARetryDoesNotResetAnActor(t *testing.T) {
	c := newCluster(t, 1)
	c.submit(actorWithUsers(0))
	c.endActor(task.Exited, false)
	_, err := c.Jobs.Retry(1, api.Retry{Failed: true})
	c.must(err)
	c.settle()
	if _, p := c.running(id(1, 0)); !strings.Contains(p.Fault, "cannot start again") {
		t.Fatalf("its next attempt has the fault %q", p.Fault)
	}
}

package core_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

func service(needs task.Needs) *task.Submission {
	return then(&task.Submission{Job: &task.Job{}}, task.Step{Name: "db", Service: true, Retries: 2}, 1, needs)
}

func (c *cluster) running(which task.ID) (*worker, *part) {
	c.t.Helper()
	for _, w := range c.workers {
		if i := slices.IndexFunc(w.parts, func(p *part) bool { return p.Task == which && !p.ended }); i >= 0 {
			return w, w.parts[i]
		}
	}
	c.t.Fatalf("task %v is not running", which)
	return nil, nil
}

func (c *cluster) listen(which task.ID, port int) {
	w, p := c.running(which)
	c.Attempts.Ready(w.id, &protocol.Ready{Attempt: p.Attempt, Endpoint: task.Endpoint{Host: w.Host, Port: port}})
	c.settle()
}

func TestUsersStartOnlyWhileTheirServiceIsReady(t *testing.T) {
	c := newCluster(t, 2)
	db := c.submit(service(cores(1)))
	users := c.submit(after(array(2, cores(1)), db))
	c.expect("1.0 starts on a")
	c.listen(id(db, 0), 80)
	c.expect("2.0 starts on a")

	c.restart(len(c.journal))
	if view := c.Status.Job(db).Services[0]; !view.Ready || view.Address != "a:80" {
		t.Fatalf("after a restart the service is %+v", view)
	}
	c.rejoin("a")
	c.finish(db, 0, task.Exited)
	c.finish(users, 0, task.Succeeded)
	c.expect("1.0 starts on a")
	c.listen(id(db, 0), 81)
	c.expect("2.1 starts on a")
	variables := []string{"SORTIE_SERVICE=a:81", "SORTIE_SERVICE_DB=a:81"}
	if _, p := c.running(id(users, 1)); !slices.Equal(p.Services, variables) {
		t.Fatalf("its user is told %q", p.Services)
	}
}

func TestAServiceBacksOffAndGivesUpUnlessItWasSteady(t *testing.T) {
	c := newCluster(t, 2)
	db := c.submit(service(cores(1)))
	users := c.submit(after(array(1, cores(2)), db))
	var waits []time.Duration
	crash := func() {
		_, p := c.running(id(db, 0))
		waits = append(waits, p.BackOff/time.Second)
		c.finish(db, 0, task.Succeeded)
	}
	crash()
	crash()
	c.listen(id(db, 0), 80)
	c.wait(2 * time.Minute)
	crash()
	crash()
	c.expectStates(db, "running")
	crash()
	c.expectStates(db, "failed")
	c.expectStates(users, "canceled")
	if !slices.Equal(waits, []time.Duration{0, 1, 2, 1, 2}) {
		t.Fatalf("it waited for %d seconds", waits)
	}
}

func TestAServicesTimeLimitCountsAllItsAttempts(t *testing.T) {
	c := newCluster(t, 1)
	db := c.submit(service(cores(1)))
	c.wait(time.Hour)
	c.kill("a")
	c.wait(time.Hour) // with no worker, it costs nothing
	c.join("b", 1)
	if _, p := c.running(id(db, 0)); p.Time != 11*time.Hour {
		t.Fatalf("it has %s left", p.Time)
	}
	c.must(c.Jobs.Update(db, api.Update{Change: task.Change{Time: 90 * time.Minute}}))
	c.wait(time.Hour)
	c.kill("b")
	c.expectStates(db, "failed")
}

func TestAWorkflowsServiceEndsWithItsOtherTasksAndReturnsForARetry(t *testing.T) {
	c := newCluster(t, 2)
	job := c.submit(then(service(cores(1)), task.Step{After: []int{0}}, 1, cores(1)))
	c.listen(id(job, 0), 80)
	c.finish(job, 1, task.Exited)
	c.expect("1.0 starts on a", "1.1 starts on a", "1.0 is stopped on a")
	c.expectStates(job, "done failed")

	_, err := c.Jobs.Retry(job, api.Retry{Failed: true})
	c.must(err)
	c.expect("1.0 starts on a")
	c.listen(id(job, 0), 81)
	c.finish(job, 1, task.Succeeded)
	c.expect("1.1 starts on a", "1.0 is stopped on a")
	c.expectStates(job, "done done")
}

func TestAJobSaysWhenItsServiceHoldsTheCores(t *testing.T) {
	c := newCluster(t, 1)
	job := c.submit(then(service(cores(1)), task.Step{After: []int{0}}, 1, cores(1)))
	reasons := []string{"service db is not ready: it has not yet opened the port", "wait for room beside its services"}
	for _, want := range reasons {
		c.wait(10 * time.Second)
		if reason := c.Status.Job(job).Reason; !strings.Contains(reason, want) {
			t.Fatalf("the reason is %q, want %q", reason, want)
		}
		c.listen(id(job, 0), 80)
	}
}

func TestAServicesFatalExitCancelsItsJob(t *testing.T) {
	c := newCluster(t, 2)
	submission := then(service(cores(1)), task.Step{Service: true, After: []int{0}}, 1, cores(1))
	submission.Steps[0].FatalExits = map[int]string{0: "it was idle"}
	job := c.submit(submission)
	c.listen(id(job, 0), 80)
	c.restart(len(c.journal))
	c.rejoin("a")
	c.finish(job, 0, task.Succeeded)
	c.restart(len(c.journal))
	c.expectStates(job, "canceled canceled")
	if reason := c.Status.Job(job).Reason; reason != "it was idle" {
		t.Fatalf("the reason is %q", reason)
	}
}

package core_test

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/task"
)

func TestViewsChangeNothing(t *testing.T) {
	y := newSiteCluster(t, pool("p", func(p *site.Pool) { p.MaxBlocks = 1 }))
	first := y.submit(array(6, cores(1)))
	y.submit(array(1, cores(4)))
	y.submit(array(1, cores(99)))
	y.submit(after(array(1, cores(1)), first))
	y.run(10 * time.Second)
	snapshot, mark := y.Snapshot(), y.Mark()

	for _, job := range y.Status.Overview(&api.Overview{}, 10) {
		if y.Status.WhyJob(job.ID).Reason == "" {
			t.Errorf("job %d has no reason", job.ID)
		}
		for o := range task.Ordinal(y.View.Size(job.ID)) {
			if y.Status.WhyTask(id(job.ID, o)).State != y.Status.Task(id(job.ID, o)).State {
				t.Errorf("task %d of job %d has two states", o, job.ID)
			}
		}
	}
	y.Status.Blocks()
	y.Status.Workers()
	y.Status.Usage()
	y.Status.Notices()
	y.Status.Ongoing()

	effects := y.Effects()
	if effects.Mark != mark || len(effects.Orders)+len(effects.Promises) > 0 || !bytes.Equal(y.Snapshot(), snapshot) {
		t.Errorf("the views changed the state, with the effects %+v", effects)
	}
	y.must(y.Validate())
}

func TestATaskIsLocatedByItsName(t *testing.T) {
	c := newCluster(t)
	flow := then(&task.Submission{Job: &task.Job{}}, task.Step{Name: "solve"}, 3, cores(1))
	job := c.submit(then(flow, task.Step{Name: "sum"}, 1, cores(1)))
	for name, want := range map[string]task.Ordinal{"solve:2": 2, "2": 2, "sum": 3, "sum:0": 3} {
		if got, err := c.View.Locate(job, name); got != want || err != nil {
			t.Errorf("%s is task %d, want %d: %v", name, got, want, err)
		}
	}
	for name, want := range map[string]string{"0": "several steps", "solve": "has 3 tasks", "solve:3": "has no task"} {
		if _, err := c.View.Locate(job, name); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %q", name, err, want)
		}
	}
}

func TestWhyNamesWhoHoldsTheResourceThatIsShort(t *testing.T) {
	c := newCluster(t)
	c.joinSized("a", placement.Size{CPUs: 8, GPUs: 1})
	c.submit(array(6, cores(1)))
	gpu := task.Needs{CPUs: 1, GPUs: task.WholeGPU}
	c.submit(array(1, gpu))
	const want = "it needs 1 core and 1 GPU, but too few GPUs are free: job 2 holds 1 GPU"
	if got := c.Status.WhyJob(c.submit(array(1, gpu))).Reason; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

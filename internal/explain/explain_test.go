package explain

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/cause"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/site/sitetest"
	"github.com/sortie-hpc/sortie/internal/task"
)

var pending = cause.PendingBlock{Pool: &site.Pool{Name: "p", Provider: sitetest.Slurm}}

// examples has one value of each type of cause.
var examples = []cause.Cause{
	cause.ExecutorIdle, cause.OtherRun, cause.ServerStopping, cause.ServiceQueued, cause.Unplaced, cause.Disconnected,
	cause.Several{cause.OtherRun}, cause.Verbatim{Reason: "r"}, cause.JobCanceled{Reason: "r"}, cause.SomeCanceled{},
	cause.JobDone{}, cause.JobFailed{}, cause.JobIncomplete{}, cause.JobBusy{}, cause.NoServer{},
	cause.AwaitingWorkers{}, cause.Doubtful{}, cause.MoreDoubtful{}, cause.Restarted{}, cause.Dependency{},
	cause.MoreStayed{}, cause.Remakes{},
	cause.AboutToStart{}, cause.UnreadOutput{}, cause.JobLimit{}, cause.StepLimit{}, cause.Unfit{Obstacle: "r"},
	cause.GaveUp{}, cause.NoOpenWorker{}, cause.Reserved{}, cause.NoRoom{}, cause.BesideServices{}, cause.Deadlock{},
	cause.Standstill{Actors: 1},
	cause.Deadlocked{}, cause.Running{}, cause.Unresponsive{}, cause.Stopping{}, cause.SentAhead{},
	cause.AwaitsHolder{},
	cause.ServiceReady{}, cause.NotListening{}, cause.ServiceNotReady{}, cause.TaskDone{},
	cause.ActorRunning{}, cause.NeedsActor{},
	cause.TaskCanceled{Reason: "r"}, cause.Exclusion{}, cause.WorkerExcluded{}, cause.Ulimit{},
	cause.Unkillable{Processes: make([]protocol.Unkillable, 1)}, cause.MoreUnkillable{},
	cause.BlockStatus{SchedulerSays: "r"}, pending, cause.IdleBlock{}, cause.JobWaits{}, cause.AboutToRequest{},
	cause.PoolRetrying{}, cause.PoolPaused{}, cause.BlockLimit{}, cause.OverBudget{}, cause.BudgetHeld{},
	cause.HostsDown{}, cause.HostsMissing{}, cause.HostsExcluded{}, cause.PausedNotice{},
	cause.PoolStalled{Block: pending}, cause.HostFailing{}, cause.List{}, cause.ResourceBusy{},
	cause.LimitGrows{}, cause.SucceededWith{}, cause.LimitHit{}, cause.OutgrewCluster{}, cause.SameLimit{Tasks: 1},
	cause.AwaitsEnd{}, cause.BegunAfterEnd{},
}

// The compiler cannot tell that a new type of cause has no wording, so this test reads the package's source.
func TestEveryCauseHasAReason(t *testing.T) {
	notCauses := "Cause Wording Job Task Worker Output Holding Reservation Avoidance Location ClosedWorker"
	covered := strings.Fields(notCauses)
	for _, c := range examples {
		covered = append(covered, reflect.TypeOf(c).Name())
		if reason, advice := Describe(c); reason == "" || strings.Contains(reason+advice, "%!") {
			t.Errorf("%T has the reason %q and the advice %q", c, reason, advice)
		}
	}
	paths, _ := filepath.Glob("../core/cause/*.go")
	if len(paths) == 0 {
		t.Fatal("the source of the causes was not found")
	}
	for _, path := range paths {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			if declared, ok := node.(*ast.TypeSpec); ok && !slices.Contains(covered, declared.Name.Name) {
				t.Errorf("cause.%s has no example", declared.Name.Name)
			}
		}
	}
}

func TestReasonsAreWholeSentences(t *testing.T) {
	job := func(id task.JobID) cause.Job { return cause.Job{ID: id} }
	gpus := cause.NoRoom{Job: 2, Needs: task.Needs{CPUs: 1, GPUs: task.WholeGPU}, Shortage: placement.FewGPUs}
	gpus.Holders = []cause.Holding{{Job: job(1), Cores: 1, GPUs: 2 * task.WholeGPU}, {Job: job(2), GPUs: 500}}
	cores := cause.NoRoom{Needs: task.Needs{CPUs: 2}, Shortage: placement.FewCores, Ahead: 9, First: new(job(1))}
	cores.Holders = []cause.Holding{{Job: job(1), Cores: 4}, {Job: job(3), Cores: 1}, {Job: job(4), Cores: 1}}
	circle := cause.Deadlock{Job: job(1), Waiter: &cause.Task{Job: job(1), Name: "0"}}
	for _, c := range []struct {
		cause cause.Cause
		want  string
	}{
		{nil, ""},
		{gpus, "it needs 1 core and 1 GPU, but too few GPUs are free: job 1 holds 2 GPUs and this job holds 0.5 GPU"},
		{cores, "it needs 2 cores, but too few cores are free: job 1 holds 4 cores, job 3 holds 1 core, " +
			"and 1 other job holds the rest; it is behind 9 waiting tasks, starting with those of job 1"},
		{circle, "deadlock: task 0 of job 1 waits for its own job, which cannot end before that task does"},
		{cause.Dependency{Job: job(1), Step: "db", Service: true}, "it waits for the service of step db to be ready"},
		{cause.BlockStatus{WithoutWorker: time.Minute}, ""},
		{cause.BlockStatus{WithoutWorker: 7 * time.Minute}, "it has run for over 4m with no worker; " +
			"if the pool's setup hangs, `sortie doctor --site FILE` shows where"},
	} {
		if got, _ := Describe(c.cause); got != c.want {
			t.Errorf("got  %q\nwant %q", got, c.want)
		}
	}
}

func TestSeveralPoolsWithTheSameAdviceGiveItOnce(t *testing.T) {
	reason, advice := Describe(cause.Several{cause.OverBudget{Pool: "a"}, cause.OverBudget{Pool: "b"}})
	if strings.Count(reason, "a block of pool") != 2 || strings.Count(advice, "raise budget_node_hours") != 1 {
		t.Errorf("the reason is %q, and the advice is %q", reason, advice)
	}
}

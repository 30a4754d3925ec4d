package mpi

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/system/environ"
	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/launch"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/launcher"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/pmi1"
)

// The looks at the ranks' processes are frequent at first, and grow rarer as the ranks run on.
const (
	shortestLookPause = 100 * time.Millisecond
	longestLookPause  = 5 * time.Second
)

const guardReason = "it uses Open MPI, and was not started by Open MPI's launcher, so its ranks would have run as " +
	"separate one-rank jobs; add --mpi openmpi"

// singletonCheck finds ranks that have run as singletons, that is, as separate one-rank jobs. An MPI that cannot find
// its peers does so without a word. If the command is known to use MPI, and the worker would have heard MPI start,
// then hearing nothing is proof. In other cases the worker has to look at the ranks' processes.
type singletonCheck struct {
	launch *launch.Launch
	plan   *plan
	pmi    *pmiServer

	proxy     launcher.PMIxProxy
	detector  launcher.StartDetector
	processes launcher.SingletonCheck
	// findable says that the ranks were given variables that lead to their peers.
	findable bool
	// guarded says that the ranks were given variables that make Open MPI abort, and tripped says that it has.
	guarded, tripped bool
	began, nextLook  time.Time
}

func (c *singletonCheck) applies() bool {
	return c.plan.Layout.Size() > 1 && c.plan.Launcher != task.NoMPI
}

// equip completes the variables that a rank gets from its launcher or from the worker. Ctx ends with the world.
func (c *singletonCheck) equip(ctx context.Context, given []string) ([]string, error) {
	c.findable = launcher.LeadsToPeers(given)
	library := &c.plan.Library
	// Slurm may offer PMIx beside the protocol that the program's MPI really speaks.
	needsPMIx := c.plan.Launcher == task.OpenMPI ||
		library.Family == launcher.OpenMPI || library.Family == launcher.PMIx
	switch {
	case !c.applies():
	case environ.Get(given, "PMIX_NAMESPACE") == "":
		c.guarded = true
		if c.detector == "" {
			c.detector = c.newDetector()
		}
		return slices.Concat(given, launcher.GuardVariables, c.detector.Variables()), nil
	case library.Expected && !library.Unwrapped && needsPMIx:
		return c.proxy.Divert(ctx, given)
	}
	return given, nil
}

// newDetector returns "" on a node with no room in /dev/shm, where ranks can run all the same.
func (c *singletonCheck) newDetector() launcher.StartDetector {
	dir, err := privateDir(c.launch.Attempt.Host)
	if err != nil {
		return ""
	}
	detector, err := launcher.NewStartDetector(dir)
	if err != nil {
		detector.Close()
		return ""
	}
	return detector
}

// hear looks in the world's output for Open MPI's abort at the guard.
func (c *singletonCheck) hear(lines []byte) {
	c.tripped = c.tripped || (c.guarded && launcher.TripsGuard(lines))
}

// joined reports whether the worker has heard a rank start MPI.
func (c *singletonCheck) joined() (joined bool) {
	c.pmi.inspect(func(engine *pmi1.Engine) { joined = engine.Joined() })
	return joined || c.proxy.Called()
}

// mustJoin reports whether the ranks are known to use MPI, and would begin its start-up through the worker.
func (c *singletonCheck) mustJoin() bool {
	heard := c.plan.Launcher == task.PMI || (c.plan.Library.Family == launcher.MPICH && c.guarded)
	return c.plan.Library.Expected && (heard || c.proxy.Serves())
}

// onlyAsksForHelp reports whether the command ends with a flag at which a program rightly exits before MPI_Init.
func (c *singletonCheck) onlyAsksForHelp() bool {
	words := strings.Fields(strings.Join(wordsOf(c.launch), " "))
	return len(words) > 0 && slices.Contains([]string{"--help", "-help", "-h", "--version"}, words[len(words)-1])
}

// check looks at the process groups of the running ranks if that is due, and returns when it is next due.
func (c *singletonCheck) check(now time.Time, running func() []int) time.Time {
	switch {
	case !c.applies() || !c.findable || c.launch.IsCall() || c.mustJoin():
		return time.Time{}
	case c.plan.Library.Unwrapped || c.processes.Settled():
		return time.Time{}
	case c.began.IsZero():
		c.began = now
	case now.Before(c.nextLook):
		return c.nextLook
	case c.joined():
		return time.Time{}
	default:
		go c.processes.Look(running(), c.plan.Launcher)
	}
	c.nextLook = now.Add(min(max(now.Sub(c.began)/4, shortestLookPause), longestLookPause))
	return c.nextLook
}

// conclude cleans up, and fails a world whose ranks did not run as one job.
func (c *singletonCheck) conclude(ending task.Ending) task.Ending {
	reason := c.reason(c.detector.Close())
	if ending.Cause == task.Succeeded && reason != "" {
		ending.Cause, ending.Reason = task.Exited, reason
		ending.ExitCode = program.CodeOtherFault
	}
	// A wrapper script may hide the abort at the guard behind the success of its last line.
	explained := []task.Cause{task.Succeeded, task.Exited, task.Raised, task.LauncherFailed}
	if c.tripped && slices.Contains(explained, ending.Cause) {
		ending.Cause, ending.Reason = task.Aborted, guardReason
		ending.ExitCode = max(ending.ExitCode, program.CodeOtherFault)
	}
	return ending
}

// reason says why the ranks count as singletons, or is "". Detected is what the start detector has found.
func (c *singletonCheck) reason(detected bool) string {
	switch {
	case !c.applies() || c.joined():
		return ""
	case detected:
		return launcher.NoLauncherReason
	case c.mustJoin() && c.launch.Attempt.IsLead() && !c.launch.Checkpoint.Signaled && !c.onlyAsksForHelp():
		return launcher.UnjoinedReason
	default:
		return c.processes.Reason()
	}
}

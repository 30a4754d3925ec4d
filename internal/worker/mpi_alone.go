package worker

import (
	"slices"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/system/environ"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/launcher"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/pmi1"
)

// The looks at the ranks' processes begin this often, and grow rarer as the ranks run on.
const firstStrayLook, rarestStrayLook = 100 * time.Millisecond, 5 * time.Second

// aloneCheck finds ranks that have run as separate one-rank jobs, which an MPI that cannot find its peers does
// without a word. Where the command is known to use MPI and the worker would hear it start, silence proves that.
// Elsewhere the worker has to look at the ranks' processes.
type aloneCheck struct {
	group   *group
	proxy   launcher.PMIxProxy
	witness launcher.StartDetector
	strays  launcher.SingletonCheck
	// findable says that the ranks were given variables that lead to their peers.
	findable        bool
	began, nextLook time.Time
}

func (c *aloneCheck) applies() bool {
	return c.group.world.Layout.Size() > 1 && c.group.world.Launcher != task.NoMPI
}

// equip completes the variables that a rank gets from its launcher or from the worker.
func (c *aloneCheck) equip(given []string) ([]string, error) {
	world := c.group.world
	c.findable = launcher.LeadsToPeers(given)
	switch {
	case !c.applies():
		return given, nil
	case environ.Get(given, "PMIX_NAMESPACE") == "":
		world.guarded = true
		if c.witness == "" {
			c.witness = c.newWitness()
		}
		return slices.Concat(given, launcher.GuardVariables, c.witness.Variables()), nil
	case world.Library.Expected && !world.Library.Unwrapped && c.needsPMIx():
		return c.proxy.Divert(world.outside.over, given)
	default:
		return given, nil
	}
}

// newWitness is "" on a node with no room in /dev/shm, where ranks can run all the same.
func (c *aloneCheck) newWitness() launcher.StartDetector {
	dir, err := c.group.worker.privateDir()
	if err != nil {
		return ""
	}
	witness, err := launcher.NewStartDetector(dir)
	if err != nil {
		witness.Close()
		return ""
	}
	return witness
}

func (c *aloneCheck) joined() (joined bool) {
	c.group.inspect(func(engine *pmi1.Engine) { joined = engine.Joined() })
	return joined || c.proxy.Called()
}

// mustJoin reports whether the ranks are known to use MPI, and would begin its start-up through the worker.
func (c *aloneCheck) mustJoin() bool {
	world := c.group.world
	overheard := world.Launcher == task.PMI || (world.Library.Family == launcher.MPICH && world.guarded)
	return world.Library.Expected && (overheard || c.proxy.Serves())
}

// needsPMIx is false where Slurm may only offer that beside the protocol that the program's MPI speaks.
func (c *aloneCheck) needsPMIx() bool {
	world, family := c.group.world, c.group.world.Library.Family
	return world.Launcher == task.OpenMPI || family == launcher.OpenMPI || family == launcher.PMIx
}

// onlyAsksForHelp reports whether the command has a flag at which a program rightly exits before MPI_Init.
func (c *aloneCheck) onlyAsksForHelp() bool {
	words := strings.Fields(strings.Join(c.group.words(), " "))
	return len(words) > 0 && slices.Contains([]string{"--help", "-help", "-h", "--version"}, words[len(words)-1])
}

// tend looks at the ranks' processes if that is due, and returns when it next is.
func (c *aloneCheck) tend(now time.Time) time.Time {
	g := c.group
	switch {
	case !c.applies() || !c.findable || g.isCall() || c.mustJoin():
		return time.Time{}
	case g.world.Library.Unwrapped || c.strays.Settled():
		return time.Time{}
	case c.began.IsZero():
		c.began = now
	case now.Before(c.nextLook):
		return c.nextLook
	case c.joined():
		return time.Time{}
	default:
		go c.strays.Look(g.world.groups(), g.world.Launcher)
	}
	c.nextLook = now.Add(min(max(now.Sub(c.began)/4, firstStrayLook), rarestStrayLook))
	return c.nextLook
}

// conclude clears up, and says why ranks that have all exited with 0 did not run as one job, or returns "".
func (c *aloneCheck) conclude() (reason string) {
	g := c.group
	switch touched := c.witness.Close(); {
	case !c.applies() || c.joined():
		return ""
	case touched:
		return launcher.NoLauncherReason
	case c.mustJoin() && g.onFirstNode() && !g.warned && !c.onlyAsksForHelp():
		return launcher.UnjoinedReason
	default:
		return c.strays.Reason()
	}
}

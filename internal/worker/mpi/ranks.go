package mpi

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/system/environ"
	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/system/self"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/attempt"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/launcher"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/pmi1"
	"github.com/sortie-hpc/sortie/internal/worker/node/scratch"
	"github.com/sortie-hpc/sortie/internal/worker/supervise"
)

// ranks are the ranks of one world on this node. Each is started here, whichever [Bootstrap] asks for it, so that
// binding, limits, output and clean-up exist once.
type ranks struct {
	attempt    *attempt.Attempt
	group      *supervise.Group
	plan       *plan
	first      int                 // the lowest rank on this node
	members    []*supervise.Member // by local rank; nil until the rank has started
	pmi        *pmiServer
	singletons *singletonCheck
}

func newRanks(g *supervise.Group, p *plan) *ranks {
	a, pmi := g.Launch.Attempt, newPMIServer(g, p)
	return &ranks{
		attempt: a, group: g, plan: p, first: pmi.first, members: make([]*supervise.Member, p.Layout[a.MPI.Part]),
		pmi: pmi, singletons: &singletonCheck{launch: g.Launch, plan: p, pmi: pmi},
	}
}

// newMember describes a rank that is about to start. The caller closes any descriptors that it gains.
func (r *ranks) newMember(local int) *supervise.Member {
	share, rank := &r.attempt.Share, r.first+local
	limit := share.Mem / int64(share.Ranks)
	return &supervise.Member{Name: rankName(r.attempt, rank), Rank: rank, Local: local, MemoryLimit: limit}
}

// start starts a rank with the variables that its bootstrap gives. With ownPMI the worker is the rank's PMI server.
// Ctx ends with the world.
func (r *ranks) start(ctx context.Context, m *supervise.Member, given []string, ownPMI bool) error {
	l, node := r.group.Launch, r.attempt.Host.Node
	size := r.plan.Layout.Size()
	if ownPMI {
		given = append(given, fmt.Sprint("PMI_RANK=", m.Rank), fmt.Sprint("PMI_SIZE=", size))
		if err := r.pmi.serve(m); err != nil {
			return err
		}
	}
	given, err := r.singletons.equip(ctx, given)
	if err != nil {
		return err
	}
	switch {
	case !node.Binds(): // ranks that spin would starve each other of the cores that are really there
		given = append(given, "OMPI_MCA_mpi_yield_when_idle=1")
	case r.plan.Launcher == task.OpenMPI && r.plan.Major < 5: // or each rank would read the topology to find this out
		given = append(given, "OMPI_MCA_orte_bound_at_launch=1")
	}
	if anyNIC := launcher.AnyNICVariables(l.SharedEnv()); anyNIC != nil && node.SplitsARank(&r.attempt.Share) {
		given = append(given, anyNIC...)
	}
	given = append(given, layoutVariables(r.attempt, size)...)
	given = append(given, fmt.Sprint("SORTIE_RANK=", m.Rank), fmt.Sprint("SORTIE_LOCAL_RANK=", m.Local))
	m.Env = environ.Without(environ.Overlay(l.Env(m.Local), given...), r.plan.Unset)
	err = r.group.Start(m)
	if err == nil {
		r.members[m.Local] = m
	}
	return err
}

func (r *ranks) allStarted() bool { return !slices.Contains(r.members, nil) }

// running lists the process groups of the ranks that run.
func (r *ranks) running() (groups []int) {
	for _, m := range r.members {
		if m != nil && !m.Done {
			groups = append(groups, m.Process.PID)
		}
	}
	return groups
}

// openMPIStages says, by pid, how far Open MPI has come in each rank. That costs a walk over all processes,
// so the answer is empty where there can be no Open MPI.
func (r *ranks) openMPIStages() map[int]pmi1.Stage {
	family := cmp.Or(r.plan.Library.Family, launcher.OpenMPI)
	if !r.plan.Launcher.External() || r.plan.Launcher == task.Hydra || family != launcher.OpenMPI {
		return nil
	}
	return launcher.OpenMPIStages(r.running())
}

// maxHostsText is within Linux's limit on one variable, past which no program would start.
const maxHostsText = 120 << 10

func layoutVariables(a *attempt.Attempt, size int) []string {
	hosts := strings.Join(a.MPI.Hosts, ",")
	if len(hosts) > maxHostsText {
		hosts = a.MPI.Hosts[0]
	}
	return []string{fmt.Sprint("SORTIE_RANKS=", size), "SORTIE_HOSTS=" + hosts, fmt.Sprint("SORTIE_PORT=", a.MPI.Port)}
}

// rankName also serves the worlds of a script, because each of those has the first so many of the attempt's ranks.
func rankName(a *attempt.Attempt, rank int) string {
	return fmt.Sprintf("rank %d on %s", rank, a.MPI.Hosts[pmi1.Layout(a.MPI.Ranks).PartOf(rank)])
}

// nameRanks names rising ranks of this node, as in "ranks 0-2, 5 on node1".
func nameRanks(a *attempt.Attempt, ranks []int) string {
	if len(ranks) == 1 {
		return rankName(a, ranks[0])
	}
	var runs []string
	for start, end := 0, 1; start < len(ranks); end++ {
		if end < len(ranks) && ranks[end] == ranks[end-1]+1 {
			continue
		}
		run := fmt.Sprint(ranks[start])
		if end-start > 1 {
			run += fmt.Sprint("-", ranks[end-1])
		}
		runs = append(runs, run)
		start = end
	}
	return "ranks " + strings.Join(runs, ", ") + " on " + a.MPI.Hosts[a.MPI.Part]
}

func describeAbort(a *attempt.Attempt, abort *pmi1.Abort) *task.Abort {
	what := cmp.Or(abort.Message, fmt.Sprint("called MPI_Abort with code ", abort.Code))
	code := cmp.Or(abort.Code&0xff, program.CodeOtherFault)
	return &task.Abort{ExitCode: code, Reason: rankName(a, abort.Rank) + " " + what}
}

// privateDir makes a folder in the node's memory, where sockets and shared memory work whatever TMPDIR is.
func privateDir(host *attempt.Host) (string, error) {
	folder := self.SharedMemory(string(host.Scratch))
	if err := scratch.Folder(folder).Make(""); err != nil {
		return "", err
	}
	return os.MkdirTemp(folder, "")
}

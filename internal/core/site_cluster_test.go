package core_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/core/supply"
	"github.com/sortie-hpc/sortie/internal/core/supply/scaling"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/site/sitetest"
	"github.com/sortie-hpc/sortie/internal/task"
)

// siteCluster is a cluster with a site, and a scheduler that acts once a second. In its own transcript,
// "+cpu" is a submission to the pool cpu, "+cpu>1" one that follows block 1, and "-1" the cancel of that block.
type siteCluster struct {
	*cluster
	site *site.Site
	// fateOf says how a block goes. Without it, each starts at once.
	fateOf func(e *supply.ActiveBlock) fate
	grants []*grant // the blocks that the scheduler has been given, in order
	calls  []string
	// unhandled says that the checkpoint signal kills the tasks, and ignored that they run on.
	unhandled, ignored bool
}

type fate struct {
	refusal        string
	passing        bool
	hopeless       bool
	stalled        time.Duration // after its submission
	broken         bool          // it ends where its workers would join
	queue, startUp time.Duration
	preempt        time.Duration // after its start
	missing        int           // nodes whose workers never join
	size           placement.Size
}

// grant is the scheduler's own knowledge of a block.
type grant struct {
	supply.ActiveBlock
	fate
	submitted, started, ended task.Instant
	joined                    bool
}

func pool(name string, change func(*site.Pool)) site.Pool {
	p := site.Pool{
		Name: name, Provider: sitetest.Slurm, Nodes: 1, CPUs: 4, MaxBlocks: 4,
		Walltime: time.Hour, Idle: 10 * time.Second,
	}
	if change != nil {
		change(&p)
	}
	return p
}

func sshPool(hosts ...string) site.Pool {
	return site.Pool{
		Name: "hosts", Provider: sitetest.SSH, Nodes: 1, Hosts: hosts, MaxBlocks: len(hosts), Idle: 10 * time.Second,
	}
}

func newSiteCluster(t *testing.T, pools ...site.Pool) *siteCluster {
	y := &siteCluster{cluster: newCluster(t), site: &site.Site{Pools: pools}}
	y.reload(func(*site.Site) {})
	return y
}

func (y *siteCluster) reload(change func(*site.Site)) {
	changed := *y.site
	changed.Pools = slices.Clone(changed.Pools)
	change(&changed)
	y.site = &changed
	y.Supply.SetSite(y.site, "tag")
	y.settle()
}

// outage kills the server, and starts another some time later.
func (y *siteCluster) outage(length time.Duration) {
	y.settle()
	y.now = y.now.Add(length)
	y.workers = slices.DeleteFunc(y.workers, func(w *worker) bool { return w.Size.End != 0 && w.Size.End <= y.now })
	for _, w := range y.workers {
		for _, p := range w.parts {
			p.ended = p.ended || (p.Ended != 0 && p.Ended <= y.now)
		}
	}
	y.restart(len(y.journal))
	y.Supply.SetSite(y.site, "tag")
	for _, w := range y.workers {
		y.rejoin(w.Host)
	}
}

func (y *siteCluster) run(duration time.Duration) {
	for range duration / time.Second {
		y.scale()
		y.serve()
		y.wait(time.Second)
		for _, g := range y.grants {
			if g.ended == 0 {
				y.advance(g)
			}
		}
		y.settle()
	}
}

func (y *siteCluster) scale() {
	if outlook, known := y.Supply.Outlook(); known {
		y.Supply.Scale(scaling.Decide(outlook))
	}
	y.settle()
}

func (y *siteCluster) grantOf(id supply.BlockID) *grant {
	if i := slices.IndexFunc(y.grants, func(g *grant) bool { return g.ID == id }); i >= 0 {
		return y.grants[i]
	}
	return nil
}

// serve does a provider's work.
func (y *siteCluster) serve() {
	for _, e := range y.Supply.ActiveBlocks() {
		switch g := y.grantOf(e.ID); {
		case e.State.Over():
			y.Supply.BlockCleared(e.ID)
		case g == nil && e.State == supply.Releasing:
			y.Supply.BlockWithdrawn(e.ID, e.Reason)
		case g == nil:
			y.accept(&e)
		case e.Overdue:
			y.Supply.BlockOverdue(e.ID, "waiting for a licence")
		case e.State == supply.Releasing:
			y.calls = append(y.calls, fmt.Sprint("-", e.ID))
			y.close(g, "CANCELLED")
		}
	}
	y.settle()
}

func (y *siteCluster) accept(e *supply.ActiveBlock) {
	g := &grant{ActiveBlock: *e, submitted: y.now}
	if y.fateOf != nil {
		g.fate = y.fateOf(e)
	}
	call := "+" + cmp.Or(e.Host, e.Pool.Name)
	if e.AfterID != "" {
		call += ">" + e.AfterID
	}
	y.calls = append(y.calls, call)
	if g.refusal != "" {
		y.Supply.BlockRefused(e.ID, g.refusal, g.passing)
		return
	}
	y.grants = append(y.grants, g)
	y.Supply.BlockSeen(e.ID, supply.BlockStatus{SchedulerID: fmt.Sprint(e.ID)})
}

func (y *siteCluster) advance(g *grant) {
	if g.started == 0 {
		if y.now.Since(g.submitted) < g.stalled {
			y.Supply.BlockSeen(g.ID, supply.BlockStatus{Reason: "PartitionNodeLimit", Stalled: true})
			return
		}
		if g.hopeless || y.now.Since(g.submitted) < g.queue || (g.AfterID != "" && y.grantOf(g.After).ended == 0) {
			y.Supply.BlockSeen(g.ID, supply.BlockStatus{Reason: "Priority", Hopeless: g.hopeless})
			return
		}
		g.started = y.now
	}
	ran, walltime := y.now.Since(g.started), cmp.Or(g.Pool.Walltime, 1000*time.Hour)
	switch {
	case ran >= walltime:
		y.close(g, "TIMEOUT")
	case g.preempt > 0 && ran >= g.preempt:
		y.close(g, "PREEMPTED")
	case ran >= g.startUp && g.broken:
		y.close(g, "FAILED")
	case ran >= walltime-protocol.LeaveMargin:
		y.dismiss(g)
	case ran >= g.startUp && !g.joined:
		y.joinWorkers(g)
	default:
		y.Supply.BlockSeen(g.ID, supply.BlockStatus{Running: true, Ran: ran})
		y.warn(g)
	}
}

func (y *siteCluster) joinWorkers(g *grant) {
	g.joined = true
	for node := range g.Pool.Nodes - g.missing {
		size := g.size
		size.CPUs, size.GPUs = cmp.Or(size.CPUs, g.Pool.CPUs, 4), cmp.Or(size.GPUs, g.Pool.GPUs)
		if g.Pool.Walltime > 0 {
			size.End = g.started.Add(g.Pool.Walltime - protocol.LeaveMargin)
		}
		host := fmt.Sprintf("b%dn%d", g.ID, node)
		identity := protocol.Identity{Token: host, Host: host, Tag: g.Tag, Size: size}
		y.workers = append(y.workers, &worker{Identity: identity})
		y.rejoin(host)
	}
}

func (y *siteCluster) warn(g *grant) {
	for _, w := range y.workers {
		for _, p := range w.parts {
			due := p.Step.Checkpoint.Signal != 0 && w.Size.End.Since(y.now) <= p.Step.Checkpoint.Before
			if due && w.Tag == g.Tag && !y.ignored && p.Started != 0 && !p.ended {
				y.end(w, p, map[bool]task.Cause{false: task.Checkpointed, true: task.CheckpointFailed}[y.unhandled])
			}
		}
	}
}

// dismiss has a block's workers end their tasks and leave.
func (y *siteCluster) dismiss(g *grant) {
	for _, w := range y.workers {
		if w.Tag != g.Tag {
			continue
		}
		y.Workers.Leaving(w.id)
		for _, p := range w.parts {
			if p.Started != 0 && !p.ended {
				y.end(w, p, task.Interrupted)
			}
		}
		w.parts = nil
	}
	y.settle()
	y.workers = slices.DeleteFunc(y.workers, func(w *worker) bool {
		if w.Tag == g.Tag {
			y.Workers.Disconnected(w.id)
		}
		return w.Tag == g.Tag
	})
}

func (y *siteCluster) close(g *grant, how string) {
	y.dismiss(g)
	g.ended = y.now
	end := supply.BlockEnd{How: how, Ran: g.ran(y.now), NeverRan: g.started == 0, Log: "setup: not found"}
	y.Supply.BlockEnded(g.ID, end)
}

func (g *grant) ran(now task.Instant) time.Duration {
	if g.started == 0 {
		return 0
	}
	ran := cmp.Or(g.ended, now).Since(g.started)
	return min(ran, cmp.Or(g.Pool.Walltime, ran))
}

// billed is the node-hours that the scheduler has counted.
func (y *siteCluster) billed() (hours float64) {
	for _, g := range y.grants {
		hours += g.ran(y.now).Hours() * float64(g.Pool.Nodes)
	}
	return hours
}

// expectCalls lets time pass, compares the calls since the last time, and checks the state and its replay.
func (y *siteCluster) expectCalls(within time.Duration, want string) {
	y.t.Helper()
	y.run(within)
	if got := strings.Join(y.calls, " "); got != want {
		y.t.Fatalf("the scheduler got %q, want %q", got, want)
	}
	y.calls, y.transcript = nil, nil
	y.expect()
}

func (y *siteCluster) expectReason(which task.ID, part string) {
	y.t.Helper()
	if got := y.Status.Task(which).Reason; !strings.Contains(got, part) {
		y.t.Fatalf("the reason is %q, want %q in it", got, part)
	}
}

func timed(limit time.Duration) task.Needs { return task.Needs{CPUs: 4, Time: limit} }

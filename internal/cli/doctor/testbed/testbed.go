// Package testbed gets the private cluster that the doctor checks: one block of a pool, the current allocation,
// or this machine. Each stage of getting it is a check. Start with [New], and end with [Testbed.Release].
package testbed

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/cli/doctor/report"
	"github.com/sortie-hpc/sortie/internal/client/cluster"
	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/site"
)

// Testbed is the doctor's cluster. Its exported fields are for reading.
type Testbed struct {
	// Target says what is checked. Remarks say how the requested block differs from the pool's own.
	Target  string
	Remarks []string
	// Pool is as the user wrote it. With no site file it is the zero pool.
	Pool site.Pool
	// Kind is the scheduler of the pool or of the allocation. With neither it is the zero kind.
	Kind *provider.Kind
	// Session and Workers are set once [Testbed.CheckWorkers] has passed.
	Session *cluster.Session
	Workers []api.Worker
	// WorkersLog is the end of the workers' log. [Testbed.Release] saves it, because the release removes the log.
	WorkersLog []string

	where    cluster.Options
	source   cluster.NodeSource // its site holds only the pool that is requested
	wait     time.Duration
	recorder *report.Recorder
	cancel   context.CancelFunc // makes the session's Close wait for no job
}

// New decides what to check, and starts nothing yet. Wait limits the time in the queue, and then that of the setup.
func New(where cluster.Options, poolName string, wait time.Duration, recorder *report.Recorder) (*Testbed, error) {
	source, err := cluster.FindNodeSource(&where.Flags, poolName != "")
	where.AtLeastCPUs = 2 // MPI cannot be tried on fewer
	t := &Testbed{
		Target: "this machine", Kind: &provider.Kind{}, where: where, source: source, wait: wait, recorder: recorder,
	}
	switch {
	case err != nil:
	case source.Site != nil:
		err = t.choosePool(poolName)
	case poolName != "":
		err = errors.New("--pool names a pool of a site file; give one with --site")
	case source.Allocation != nil:
		t.Target, t.Kind = source.Allocation.Name, source.Allocation.Kind
	}
	return t, err
}

// HasPool reports whether the nodes come from a pool of a site file.
func (t *Testbed) HasPool() bool { return t.source.Site != nil }

// SiteFile returns the path of the site file, or "".
func (t *Testbed) SiteFile() string { return t.where.Site }

func (t *Testbed) open(ctx context.Context) (err error) {
	ctx, t.cancel = context.WithCancel(ctx)
	t.Session, err = cluster.OpenPrivate(ctx, t.where, t.source)
	return err
}

// Release stops the cluster, and gives its block back.
func (t *Testbed) Release(ctx context.Context) report.Finding {
	session := t.Session
	if session == nil {
		return report.Finding{}
	}
	t.WorkersLog = t.readWorkersLog()
	t.Session = nil
	blocks, _ := session.Client.Blocks(ctx)
	blocks = slices.DeleteFunc(blocks, over)
	if len(blocks) > 0 {
		t.recorder.Note("releasing %s; if this is cut short, run `sortie down --dir %s`",
			t.nameBlocks(blocks), session.Dir)
	}
	t.cancel()
	if err := session.Close(); err != nil {
		return report.Fail("%v", err).Advise("cancel the block by hand if it stays in the queue")
	}
	if len(blocks) == 0 {
		return report.Finding{}
	}
	return report.Pass("released %s", t.nameBlocks(blocks))
}

// Package teardown ends the blocks and workers of a cluster whose server has died, when no other server
// can start, as on a full disk or with a damaged journal. Start with [Cluster.Stop].
//
// It writes nothing. The next server finds out for itself that the blocks and workers have gone.
package teardown

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/explain"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/store/journal"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

// Cluster is a cluster that has no live server.
type Cluster struct {
	Dir clusterdir.Dir
	// Key is empty if it is lost.
	Key wire.Key
	// ReadSite is nil if no site file is known. It is called only if the journal cannot be read.
	ReadSite func() (*site.Site, error)
	// Notices gets a line for each block and worker that was ended.
	Notices io.Writer
}

// remains is what may still be running.
type remains struct {
	blocks  []*provider.Block
	workers []protocol.Identity // that are in no block
	// guessed says that the blocks need not exist, and only show where to look.
	guessed bool
}

// Stop returns nil only if every block and worker is confirmed to have gone.
func (c Cluster) Stop(ctx context.Context) error {
	var failures []error
	left, err := c.readJournal()
	if err != nil {
		fmt.Fprintln(c.Notices, "sortie: the journal cannot be read, "+
			"so blocks are looked for by their names, and workers on this host alone")
		blocks, unsure := c.guessBlocks()
		left = remains{blocks: blocks, workers: workersHere(c.Dir), guessed: true}
		failures = append(failures, unsure)
	}
	var mu sync.Mutex
	report := func(ended []string, err error) {
		mu.Lock()
		defer mu.Unlock()
		for _, what := range ended {
			fmt.Fprintln(c.Notices, "sortie:", what)
		}
		failures = append(failures, err)
	}
	var work sync.WaitGroup
	for _, r := range releasesOf(left, c.tagPrefix()) {
		work.Go(func() { report(r.run(ctx)) })
	}
	for _, w := range left.workers {
		work.Go(func() { report(endWorker(w)) })
	}
	work.Wait()
	if err := errors.Join(failures...); err != nil {
		return fmt.Errorf("the cluster in %s may not be wholly down:\n%w", c.Dir, err)
	}
	return nil
}

// tagPrefix returns a prefix that matches no tag if the key is lost. An empty prefix would match every cluster's tags.
func (c Cluster) tagPrefix() string {
	if !c.Key.Valid() {
		return "-"
	}
	return provider.TagPrefix(c.Key)
}

func (c Cluster) readJournal() (left remains, err error) {
	state := core.New(explain.Describe)
	if err := journal.Read(c.Dir.Journal(), state.Restore, state.Replay); err != nil {
		return left, err
	}
	for _, b := range state.Supply.ActiveBlocks() {
		left.blocks = append(left.blocks, &provider.Block{
			Tag: b.Tag, Pool: b.Pool, SchedulerID: b.SchedulerID, Host: b.Host, Dir: string(c.Dir),
		})
	}
	for _, w := range state.Status.Workers() {
		if w.Identity.Tag == "" {
			left.workers = append(left.workers, w.Identity)
		}
	}
	return left, nil
}

// Package fleet carries the core's decisions about blocks to their providers, and brings the providers' news back.
// Schedulers are slow and may hang, so all of this runs outside the server's loop. Start with [Run].
package fleet

import (
	"context"
	"log"
	"sync"
	"time"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/core/supply"
	"github.com/sortie-hpc/sortie/internal/core/supply/scaling"
	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/provider/registry"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

// roundPause is the shortest pause between two rounds. After a slow decision, the pause is ten times as long
// as the decision took.
const roundPause = 200 * time.Millisecond

// Config is what the fleet needs of its server.
type Config struct {
	// Ask runs an event on the core, and returns once the event's records are committed, or the disk has stalled.
	// It fails when the server has stopped.
	Ask func(event func(*core.State)) error
	// DiskFull is called when there is no room for a block's files.
	DiskFull func(error)
	Stopped  <-chan struct{}
	Access   *wire.Access
	Prefix   string // of the blocks' tags
	Log      *log.Logger
}

// Run requests, watches and releases blocks until the server stops.
func Run(config Config) { run(config, registry.NewProvider) }

func run(config Config, providerFor func(name string) provider.Provider) {
	ctx, cancel := context.WithCancel(context.Background())
	var calls sync.WaitGroup
	defer calls.Wait()
	defer cancel()
	agents := map[string]*agent{}
	for {
		var outlook scaling.Outlook
		var known bool
		if err := config.Ask(func(state *core.State) { outlook, known = state.Supply.Outlook() }); err != nil {
			return
		}
		began := time.Now()
		plan := scaling.Decide(outlook)
		pause := max(roundPause, 10*time.Since(began))
		if known {
			_ = config.Ask(func(state *core.State) { state.Supply.Scale(plan) }) // if it fails, so does the next Ask
		}

		wasBusy := map[string]callsInProgress{}
		for name, a := range agents {
			wasBusy[name] = a.inProgress()
		}
		byProvider := map[string][]supply.ActiveBlock{}
		err := config.Ask(func(state *core.State) {
			for _, b := range state.Supply.ActiveBlocks() {
				byProvider[b.Pool.Provider] = append(byProvider[b.Pool.Provider], b)
			}
		})
		if err != nil {
			return
		}
		for name, active := range byProvider {
			if agents[name] == nil {
				agents[name] = &agent{Config: config, provider: providerFor(name), notes: map[supply.BlockID]*note{}}
			}
			agents[name].startCalls(ctx, &calls, active, wasBusy[name])
		}
		select {
		case <-time.After(pause):
		case <-config.Stopped:
			return
		}
	}
}

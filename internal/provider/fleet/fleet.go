// Package fleet carries the core's decisions about blocks to their providers, and their news back.
// Schedulers are slow and may hang, so all of it runs beside the server's loop. Start with [Run].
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

// roundPause is the least time between two rounds. A round that takes long pauses for ten times as long.
const roundPause = 200 * time.Millisecond

// Config is what the fleet needs of its server.
type Config struct {
	// Ask runs an event on the core, and returns once what it did is committed, or the disk has stalled.
	// It fails when the server has stopped.
	Ask func(event func(*core.State)) error
	// DiskFull hears that a block's files found no room.
	DiskFull func(error)
	Stopped  <-chan struct{}
	Access   *wire.Access
	Prefix   string // of the blocks' tags
	Log      *log.Logger
}

// Run scales and tends the blocks until the server stops.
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
		if config.Ask(func(state *core.State) { outlook, known = state.Supply.Outlook() }) != nil {
			return
		}
		began := time.Now()
		plan := scaling.Decide(outlook)
		pause := max(roundPause, 10*time.Since(began))

		if known && config.Ask(func(state *core.State) { state.Supply.Scale(plan) }) != nil {
			return
		}
		errands := map[string][]supply.ActiveBlock{}
		idle := map[string]idleness{}
		for name, a := range agents {
			idle[name] = a.idleness()
		}
		if config.Ask(func(state *core.State) {
			for _, errand := range state.Supply.ActiveBlocks() {
				errands[errand.Pool.Provider] = append(errands[errand.Pool.Provider], errand)
			}
		}) != nil {
			return
		}
		for name, own := range errands {
			if agents[name] == nil {
				agents[name] = &agent{Config: config, provider: providerFor(name), notes: map[supply.BlockID]*note{}}
				idle[name] = agents[name].idleness()
			}
			agents[name].tend(ctx, &calls, own, idle[name])
		}
		select {
		case <-time.After(pause):
		case <-config.Stopped:
			return
		}
	}
}

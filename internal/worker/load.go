package worker

import (
	"math"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/worker/node"
)

// firstWindow is short, as someone may be waiting, and still 30 ticks of the kernel's accounts.
const firstWindow = 300 * time.Millisecond

// sampler measures the worker's load while someone watches.
type sampler struct {
	until time.Time // zero while no goroutine samples; the worker's lock guards it
	gpus  *node.GPUMeter
}

// sampleFor is called with the worker's lock held.
func (w *worker) sampleFor(span time.Duration) {
	if w.sampler.until.IsZero() {
		go w.sample(len(w.slots) > 0)
	}
	w.sampler.until = time.Now().Add(span)
}

func (w *worker) sample(busy bool) {
	meter := w.reaper.NewMeter()
	if busy {
		time.Sleep(firstWindow)
	}
	for first := true; ; first = false {
		next := time.Now().Add(protocol.SampleInterval)
		load := &api.Load{}
		if load.CPUs, load.Mem = meter.Read(); first && !busy {
			load.CPUs = 0 // no time has passed
		}
		load.CPUs = hundredths(min(load.CPUs, float64(w.node.AllowedCPUs())))
		gpus := w.sampler.gpus.Read(w.heldGPUs())
		if load.GPUMem = gpus.Mem; gpus.Busy != nil {
			load.GPUs = new(hundredths(*gpus.Busy))
		}
		w.mu.Lock()
		w.outbox.load(load)
		w.mu.Unlock()
		if time.Sleep(time.Until(next)); !w.stillWatched() {
			return
		}
	}
}

func hundredths(x float64) float64 { return math.Round(x*100) / 100 }

func (w *worker) stillWatched() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if time.Now().After(w.sampler.until) {
		w.sampler.until = time.Time{}
	}
	return !w.sampler.until.IsZero()
}

func (w *worker) heldGPUs() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	var positions []int
	for _, a := range w.attempts {
		if a.report != nil {
			continue
		}
		if a.Exclusive && len(a.Share.GPUs) == 0 {
			return w.node.GPUs(nil, true)
		}
		positions = append(positions, a.Share.GPUs...)
	}
	slices.Sort(positions)
	return w.node.GPUs(slices.Compact(positions), false)
}

package worker

import (
	"math"
	"slices"
	"sync"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/worker/attempt"
	"github.com/sortie-hpc/sortie/internal/worker/node"
)

// firstWindow is short, because a user may be waiting, and is still 30 ticks of the kernel's accounts.
const firstWindow = 300 * time.Millisecond

// sampler measures the worker's load while someone watches.
type sampler struct {
	host       *attempt.Host
	gpus       *node.GPUMeter
	unfinished func() []*held

	mu    sync.Mutex
	until time.Time // zero while no goroutine samples
}

func newSampler(host *attempt.Host, unfinished func() []*held) *sampler {
	gpus := &node.GPUMeter{Node: host.Node, Reaper: host.Reaper, Host: host.Name, MaxAge: 3 * protocol.SampleInterval}
	return &sampler{host: host, gpus: gpus, unfinished: unfinished}
}

// sampleFor has samples sent for some time from now.
func (s *sampler) sampleFor(duration time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.until.IsZero() {
		go s.sample()
	}
	s.until = time.Now().Add(duration)
}

func (s *sampler) sample() {
	meter := s.host.Reaper.NewMeter()
	most := 0.0 // an idle worker answers at once, when no time has passed in which to measure
	allowed := float64(s.host.Node.AllowedCPUs())
	if len(s.unfinished()) > 0 {
		time.Sleep(firstWindow)
		most = allowed
	}
	for watched := true; watched; watched = s.stillWatched() {
		next := time.Now().Add(protocol.SampleInterval)
		cpus, mem := meter.Read()
		gpus := s.gpus.Read(s.heldGPUs())
		load := &api.Load{CPUs: hundredths(min(cpus, most)), Mem: mem, GPUMem: gpus.Mem}
		if gpus.Busy != nil {
			load.GPUs = new(hundredths(*gpus.Busy))
		}
		s.host.Link.Load(load)
		time.Sleep(time.Until(next))
		most = allowed
	}
}

func hundredths(x float64) float64 { return math.Round(x*100) / 100 }

func (s *sampler) stillWatched() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Now().After(s.until) {
		s.until = time.Time{}
	}
	return !s.until.IsZero()
}

// heldGPUs returns the ids of the GPUs that attempts have.
func (s *sampler) heldGPUs() []string {
	var positions []int
	for _, h := range s.unfinished() {
		if h.attempt.Exclusive && len(h.attempt.Share.GPUs) == 0 {
			return s.host.Node.GPUs(nil, true)
		}
		positions = append(positions, h.attempt.Share.GPUs...)
	}
	slices.Sort(positions)
	return s.host.Node.GPUs(slices.Compact(positions), false)
}

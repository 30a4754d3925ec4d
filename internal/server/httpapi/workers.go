package httpapi

import (
	"context"
	"net/http"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/server/inbox"
	"github.com/sortie-hpc/sortie/internal/server/links"
	"github.com/sortie-hpc/sortie/internal/server/metrics"
	"github.com/sortie-hpc/sortie/internal/server/reactor"
)

const (
	// firstSampleTimeout is how long after a worker was asked to sample its load the first sample is waited for.
	firstSampleTimeout = 2 * time.Second
	samplePoll         = 10 * time.Millisecond
)

func (h *cluster) getWorkers(r *http.Request) (any, error) {
	wait := number(r, "wait") > 0
	return h.workers(r.Context(), wait || number(r, "load") > 0, wait)
}

// workers lists the workers, with their loads where those are known. With sample it asks the workers to measure their
// loads, and with wait it waits for the workers that have only just begun to measure.
func (h *cluster) workers(ctx context.Context, sample, wait bool) ([]api.Worker, error) {
	type source struct {
		position int
		conn     links.Conn
		deadline time.Time
	}
	workers := []api.Worker{}
	sources, err := ask(ctx, h.loop, func(s *reactor.Reactor) (sources []source) {
		for i, w := range s.Core.Status.Workers() {
			workers = append(workers, w.Worker)
			if l := s.Links.Of(placement.WorkerID(w.ID)); l != nil && sample {
				sources = append(sources, source{i, l.Conn, l.KeepSampling(time.Now()).Add(firstSampleTimeout)})
			} else if l != nil {
				sources = append(sources, source{position: i, conn: l.Conn})
			}
		}
		return sources
	})
	if err != nil {
		return nil, err
	}
	for _, from := range sources {
		for wait && from.conn.Load() == nil && time.Now().Before(from.deadline) && ctx.Err() == nil {
			time.Sleep(samplePoll)
		}
		workers[from.position].Load = from.conn.Load()
	}
	return workers, nil
}

func (h *cluster) getMetrics(w http.ResponseWriter, r *http.Request) {
	ctx := inbox.EvenIfStalled(r.Context())
	workers, err := h.workers(ctx, true, true)
	figures := &metrics.Cluster{Server: h.identity, Workers: workers}
	if err == nil {
		err = h.loop.Ask(ctx, func(s *reactor.Reactor) {
			status := s.Core.Status
			figures.Jobs, figures.Blocks, figures.Usage = status.Jobs(), status.Blocks(), status.Usage()
		})
	}
	if err != nil {
		reply(w, r, nil, err)
		return
	}
	metrics.Serve(w, r, figures)
}

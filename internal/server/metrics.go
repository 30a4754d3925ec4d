package server

import (
	"net/http"

	"github.com/sortie-hpc/sortie/internal/server/metrics"
)

func (s *Server) getMetrics(w http.ResponseWriter, r *http.Request) {
	ctx := evenIfStalled(r.Context())
	workers, err := s.sampledWorkers(ctx, true, true)
	cluster := &metrics.Cluster{Server: s.identity, Workers: workers}
	if err == nil {
		err = s.ask(ctx, func() {
			cluster.Jobs, cluster.Blocks, cluster.Usage = s.core.JobViews(), s.core.BlockViews(), s.core.UsageView()
		})
	}
	if err != nil {
		reply(w, r, nil, err)
		return
	}
	metrics.Serve(w, r, cluster)
}

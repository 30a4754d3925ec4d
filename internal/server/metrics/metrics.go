// Package metrics gives a cluster's figures to Prometheus. Start with [Serve].
//
// The only labels are states and pools, so the number of series does not grow with jobs, tasks, workers or blocks.
package metrics

import (
	"cmp"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Cluster is the cluster at one moment.
type Cluster struct {
	Server  api.Server
	Jobs    []api.Job
	Workers []api.Worker
	Blocks  []api.Block
	Usage   api.Usage
}

// Serve answers a scrape. Nothing is kept between two, so a cluster that nobody scrapes counts nothing.
func Serve(w http.ResponseWriter, r *http.Request, c *Cluster) {
	s := scrape{prometheus.NewRegistry()}
	s.gauge("build_info", "The server's release.", "version").WithLabelValues(c.Server.Version).Set(1)
	s.gauge("epoch", "Rises with each start of the server.").WithLabelValues().Set(float64(c.Server.Epoch))
	pools := map[string]bool{"": true} // of the workers that belong to none
	for _, p := range c.Usage.Pools {
		pools[p.Pool] = true
	}
	s.jobs(c.Jobs)
	s.workers(c.Workers, pools)
	s.blocks(c.Blocks, &c.Usage)
	promhttp.HandlerFor(s, promhttp.HandlerOpts{}).ServeHTTP(w, r)
}

type scrape struct{ *prometheus.Registry }

func (s scrape) gauge(name, help string, labels ...string) *prometheus.GaugeVec {
	gauge := prometheus.NewGaugeVec(prometheus.GaugeOpts{Namespace: "sortie", Name: name, Help: help}, labels)
	s.MustRegister(gauge)
	return gauge
}

func (s scrape) jobs(all []api.Job) {
	jobs := s.gauge("jobs", "Jobs that are not forgotten.", "state")
	tasks := s.gauge("tasks", "Tasks of those jobs.", "state")
	var sum task.Counts
	for i := range all {
		jobs.WithLabelValues(string(all[i].State)).Inc()
		sum.Add(all[i].Counts)
	}
	for state, count := range map[task.State]int{
		task.Waiting: sum.Waiting, task.Running: sum.Running, task.Done: sum.Done, task.Failed: sum.Failed, task.Canceled: sum.Canceled,
	} {
		jobs.WithLabelValues(string(state)) // a series that is 0 can be compared, and one that is absent cannot
		tasks.WithLabelValues(string(state)).Set(float64(count))
	}
}

func (s scrape) workers(all []api.Worker, pools map[string]bool) {
	workers := s.gauge("workers", "Workers.", "pool", "state")
	for pool := range pools {
		for _, state := range []string{"idle", "busy", "absent", "set_aside", "leaving"} {
			workers.WithLabelValues(pool, state)
		}
	}
	for i := range all {
		workers.WithLabelValues(all[i].Pool, all[i].State).Inc()
	}
	for _, figure := range []struct {
		name, help string
		of         func(*api.Worker, *api.Load) float64
	}{
		{"cores", "Cores that workers have.", func(w *api.Worker, _ *api.Load) float64 { return float64(w.CPUs) }},
		{"reserved_cores", "Cores that tasks have reserved.", func(w *api.Worker, _ *api.Load) float64 { return float64(w.UsedCPUs) }},
		{"busy_cores", "Cores that tasks keep busy.", func(_ *api.Worker, l *api.Load) float64 { return l.CPUs }},
		{"memory_bytes", "Memory that workers have.", func(w *api.Worker, _ *api.Load) float64 { return float64(w.Mem) }},
		{"reserved_memory_bytes", "Memory that tasks have reserved.", func(w *api.Worker, _ *api.Load) float64 { return float64(w.UsedMem) }},
		{"resident_memory_bytes", "Memory that tasks hold.", func(_ *api.Worker, l *api.Load) float64 { return float64(l.Mem) }},
		{"gpus", "GPUs that workers have.", func(w *api.Worker, _ *api.Load) float64 { return float64(w.GPUs) }},
		{"reserved_gpus", "GPUs that tasks have reserved.", func(w *api.Worker, _ *api.Load) float64 { return w.UsedGPUs }},
		{"busy_gpus", "The utilisation of those GPUs, summed.", func(_ *api.Worker, l *api.Load) float64 { return orZero(l.GPUs) }},
		{"gpu_memory_bytes", "Memory in use on those GPUs.", func(_ *api.Worker, l *api.Load) float64 { return orZero(l.GPUMem) }},
		{"unmeasured_workers", "Workers whose real use is unknown, in whole or for their GPUs.", func(_ *api.Worker, l *api.Load) float64 { return one(l.GPUs == nil) }},
	} {
		gauge, unknown := s.gauge(figure.name, figure.help, "pool"), &api.Load{}
		for pool := range pools {
			gauge.WithLabelValues(pool)
		}
		for i := range all {
			gauge.WithLabelValues(all[i].Pool).Add(figure.of(&all[i], cmp.Or(all[i].Load, unknown)))
		}
	}
}

func (s scrape) blocks(all []api.Block, usage *api.Usage) {
	blocks := s.gauge("blocks", "Blocks that have not ended.", "pool", "state")
	paused := s.gauge("pool_paused", "1 while a pool asks for no blocks, as they have failed.", "pool")
	// Gauges, as a scheduler's account of a block that has ended may be less than was reckoned.
	paid := s.gauge("paid_node_seconds", "Node time that blocks have cost.", "pool")
	used := s.gauge("used_node_seconds", "The part of that time which tasks have held.", "pool")
	hour := time.Hour.Seconds()
	for _, p := range usage.Pools {
		for _, state := range []string{"requested", "queued", "running", "releasing"} {
			blocks.WithLabelValues(p.Pool, state)
		}
		paused.WithLabelValues(p.Pool).Set(one(p.Paused))
		paid.WithLabelValues(p.Pool).Set(p.Paid * hour)
		used.WithLabelValues(p.Pool).Set(p.Used * hour)
	}
	for i := range all {
		if all[i].State != "ended" && all[i].State != "failed" {
			blocks.WithLabelValues(all[i].Pool, all[i].State).Inc()
		}
	}
	if usage.BudgetLeft != nil {
		s.gauge("budget_left_node_seconds", "The budget that is neither spent nor held by live blocks.").WithLabelValues().Set(*usage.BudgetLeft * hour)
	}
}

func orZero[N int64 | float64](n *N) float64 {
	if n == nil {
		return 0
	}
	return float64(*n)
}

func one(is bool) float64 {
	if is {
		return 1
	}
	return 0
}

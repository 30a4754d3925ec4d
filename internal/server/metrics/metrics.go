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

// Serve answers a scrape. Nothing is kept between scrapes, so a cluster that nobody scrapes pays nothing for them.
func Serve(w http.ResponseWriter, r *http.Request, c *Cluster) {
	s := scrape{prometheus.NewRegistry()}
	s.gauge("build_info", "The server's release.", "version").WithLabelValues(c.Server.Version).Set(1)
	s.gauge("epoch", "Rises with each start of the server.").WithLabelValues().Set(float64(c.Server.Epoch))
	pools := map[string]bool{"": true} // the empty name is for the workers that belong to no pool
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
		task.Waiting: sum.Waiting, task.Running: sum.Running,
		task.Done: sum.Done, task.Failed: sum.Failed, task.Canceled: sum.Canceled,
	} {
		jobs.WithLabelValues(string(state)) // makes the series, as an alert can compare 0 but not an absent value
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
	sums := map[string]*prometheus.GaugeVec{}
	for _, f := range workerFigures(&api.Worker{}) {
		sums[f.name] = s.gauge(f.name, f.help, "pool")
		for pool := range pools {
			sums[f.name].WithLabelValues(pool)
		}
	}
	for i := range all {
		workers.WithLabelValues(all[i].Pool, all[i].State).Inc()
		for _, f := range workerFigures(&all[i]) {
			sums[f.name].WithLabelValues(all[i].Pool).Add(f.value)
		}
	}
}

type figure struct {
	name, help string
	value      float64
}

// workerFigures lists one worker's share of each figure that is summed over a pool.
func workerFigures(w *api.Worker) []figure {
	load := cmp.Or(w.Load, &api.Load{})
	return []figure{
		{"cores", "Cores that workers have.", float64(w.CPUs)},
		{"reserved_cores", "Cores that tasks have reserved.", float64(w.UsedCPUs)},
		{"busy_cores", "Cores that tasks keep busy.", load.CPUs},
		{"memory_bytes", "Memory that workers have.", float64(w.Mem)},
		{"reserved_memory_bytes", "Memory that tasks have reserved.", float64(w.UsedMem)},
		{"resident_memory_bytes", "Memory that tasks hold.", float64(load.Mem)},
		{"gpus", "GPUs that workers have.", float64(w.GPUs)},
		{"reserved_gpus", "GPUs that tasks have reserved.", w.UsedGPUs},
		{"busy_gpus", "The utilisation of those GPUs, summed.", *cmp.Or(load.GPUs, new(0.0))},
		{"gpu_memory_bytes", "Memory in use on those GPUs.", float64(*cmp.Or(load.GPUMem, new(int64)))},
		{"unmeasured_workers", "Workers whose real use is unknown, in whole or for their GPUs.", one(load.GPUs == nil)},
		{"value_bytes", "Large values that workers hold, with each copy counted.", float64(w.Values.Bytes)},
		{"only_copy_value_bytes", "The part of those that is nowhere else.", float64(w.Values.OnlyCopyBytes)},
		{"spilled_value_bytes", "The part of those that was spilled to a disk.", float64(w.Values.SpilledBytes)},
		{"transfers", "Values that workers are fetching, or waiting to fetch.", float64(len(w.Values.Transfers))},
	}
}

func (s scrape) blocks(all []api.Block, usage *api.Usage) {
	blocks := s.gauge("blocks", "Blocks that have not ended.", "pool", "state")
	paused := s.gauge("pool_paused", "1 while a pool asks for no blocks, as they have failed.", "pool")
	// These are gauges and not counters, as a scheduler may charge less for a block than sortie had estimated.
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
		left := s.gauge("budget_left_node_seconds", "The budget that is neither spent nor held by live blocks.")
		left.WithLabelValues().Set(*usage.BudgetLeft * hour)
	}
}

func one(is bool) float64 {
	if is {
		return 1
	}
	return 0
}

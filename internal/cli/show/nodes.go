package show

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/cli/term"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Workers prints a table of workers, with what their tasks have reserved and what the tasks really use.
func Workers(to io.Writer, workers []api.Worker) {
	t := term.NewTable(to, "WORKER", "HOST", "PID", "STATE", "CORES", "BUSY", "MEMORY", "IN USE",
		"GPUS", "BUSY", "GPU MEMORY", "BLOCK", "TIME LEFT", "NOTE")
	busy := func(count float64) string { return fmt.Sprintf("%.1f", count) }
	for _, w := range workers {
		var cores, mem, gpus, gpuMem string
		if w.Load != nil {
			cores, mem = busy(w.Load.CPUs), task.FormatBytes(w.Load.Mem)
			if w.GPUs > 0 {
				gpus, gpuMem = term.Optional(w.Load.GPUs, busy), term.Optional(w.Load.GPUMem, task.FormatBytes)
			}
		}
		reservedMem := "0"
		if w.UsedMem > 0 {
			reservedMem = task.FormatBytes(w.UsedMem)
		}
		t.Row(w.ID, w.Host, w.PID, w.State, fmt.Sprintf("%d/%d", w.UsedCPUs, w.CPUs), cores,
			reservedMem+"/"+task.FormatBytes(w.Mem), mem, fmt.Sprintf("%g/%d", w.UsedGPUs, w.GPUs), gpus, gpuMem,
			term.Optional(w.Block, func(id uint32) string { return fmt.Sprint(id) }),
			term.Optional(w.Ends, func(end time.Time) string { return elapsed(time.Now(), &end) }), workerNote(&w))
	}
	t.Flush()
}

// workerNote gives the reason for a worker's state, the use of its own counted resources, and its large values.
func workerNote(w *api.Worker) string {
	notes := []string{w.Reason}
	if len(w.Resources) > 0 {
		notes = append(notes, "tasks hold "+listResources(w.Resources, ""))
	}
	notes = append(notes, copiesNote(&w.Values))
	return strings.Trim(strings.Join(notes, "; "), "; ")
}

// Blocks prints a table of blocks. Live says that a server is up.
func Blocks(to io.Writer, blocks []api.Block, live bool) {
	t := term.NewTable(to, "BLOCK", "POOL", "STATE", "SCHEDULER ID", "WORKERS", "WAITED", "NODE-HOURS", "REASON")
	for _, b := range blocks {
		var waited string
		// With no server, a block that was queued may have started or gone since.
		if until := cmp.Or(b.Started, b.Ended); until != nil || live {
			waited = elapsed(b.Requested, until)
		}
		t.Row(b.ID, b.Pool, b.State, b.SchedulerID, fmt.Sprintf("%d/%d", b.Workers, b.Nodes),
			waited, nodeHours(b.NodeHours), b.Reason)
	}
	t.Flush()
}

// Usage prints what is left of the budget, and a table of each pool's node-hours.
func Usage(to io.Writer, usage api.Usage) {
	if usage.Budget != nil {
		fmt.Fprintf(to, "Of a budget of %g node-hours, %s are neither spent nor held by live blocks.\n",
			*usage.Budget, nodeHours(*usage.BudgetLeft))
	}
	t := term.NewTable(to, "POOL", "LIVE BLOCKS", "PAID", "USED", "SHARE", "NOTE")
	for _, p := range usage.Pools {
		var share string
		if p.Paid > 0 {
			share = fmt.Sprintf("%.0f%%", 100*p.Used/p.Paid)
		}
		if p.Paused {
			p.Reason = "paused: " + p.Reason
		}
		t.Row(p.Pool, p.Blocks, nodeHours(p.Paid), nodeHours(p.Used), share, p.Reason)
	}
	t.Flush()
}

func nodeHours(hours float64) string { return fmt.Sprintf("%.3f", hours) }

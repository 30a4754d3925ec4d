package activity

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/task"
)

// These bound a timeline, whatever the size of the campaign.
const (
	columns     = 360
	maxRows     = 256
	maxLaneRows = 32
	maxBarLanes = 64
)

// View is the part of a record that a timeline shows.
type View struct {
	From, To task.Instant
	// FirstLane and Lanes pick some of the lanes. With Lanes 0 it shows all.
	FirstLane, Lanes int
	// MaxBars limits the intervals that are listed. If there are more, all are summed up into cells instead.
	MaxBars int
}

// axis maps a time to a column of the timeline.
type axis struct{ from, to task.Instant }

// deltas holds the difference between each column's mean and the mean of the column before. Adding an interval then
// takes the same time whatever its length.
type deltas [columns + 2]float64

func (x axis) column(at task.Instant) float64 {
	return float64(min(max(at, x.from), x.to)-x.from) / float64(x.to-x.from) * columns
}

func (s *deltas) add(from, to, weight float64) {
	i, j := int(from), int(to)
	s[i] += weight * (float64(i+1) - from)
	s[i+1] += weight * (from - float64(i))
	s[j] -= weight * (float64(j+1) - to)
	s[j+1] -= weight * (to - float64(j))
}

func (s *deltas) means() []float64 {
	means, sum := make([]float64, columns), 0.0
	for i := range means {
		sum += s[i]
		means[i] = max(math.Round(sum*1000)/1000, 0)
	}
	return means
}

func seconds(at task.Instant) float64 { return float64(at/1000) / 1e6 }

// Timeline computes the timeline of a view. Its usage curves cover all lanes, including those outside the view.
func (r *Record) Timeline(view View) api.Timeline {
	x := axis{view.From, max(view.To, view.From+1e6)}
	lanes, laneOf := r.lanes(x)
	first := min(view.FirstLane, max(len(lanes)-1, 0))
	shown := lanes[first:min(first+cmp.Or(view.Lanes, len(lanes)), len(lanes))]
	t := api.Timeline{
		From: seconds(x.from), To: seconds(x.to), FirstLane: first, AllLanes: len(lanes), Lanes: shown,
		Bars: []api.Bar{},
	}
	grid := newGrid(shown)
	listed := len(shown) <= maxBarLanes
	var paid, used, busy deltas
	r.eachInterval(x.from, func(worker int, interval *core.Interval) {
		if interval.To < x.from || interval.From > x.to {
			return
		}
		from, to := x.column(interval.From), x.column(interval.To)
		if !interval.Borrowed {
			used.add(from, to, float64(interval.Cores))
		}
		if length := interval.To.Since(interval.From).Seconds(); interval.CPU > 0 && length > 0 {
			busy.add(from, to, min(float64(interval.CPU)/length, float64(interval.Width)))
		}
		lane := laneOf[worker] - first
		if lane < 0 || lane >= len(shown) {
			return
		}
		grid.add(lane, r.workers[worker].Cores, interval, from, to)
		listed = listed && len(t.Bars) < view.MaxBars
		if listed {
			t.Bars = append(t.Bars, api.Bar{
				Lane: lane, Core: int(interval.Core), Cores: int(interval.Cores),
				From: seconds(interval.From), To: seconds(interval.To),
				Job: interval.Job, Ordinal: interval.Ordinal, Attempts: max(int(interval.Attempts), 1),
				Outcome: outcomes[min(interval.Outcome, core.IntervalRunning)],
			})
		}
	})
	for _, n := range r.nodes() {
		w := r.workers[n.workers[0]]
		paid.add(x.column(n.from), x.column(n.to), float64(w.Cores))
		if lane := laneOf[n.workers[0]] - first; listed && lane >= 0 && lane < len(shown) && n.from < w.From {
			shown[lane].StartUps = append(shown[lane].StartUps, [2]float64{seconds(n.from), seconds(w.From)})
		}
	}
	for i, w := range r.workers {
		if lane := laneOf[i] - first; lane >= 0 && lane < len(shown) {
			grid.present[lane/grid.LanesPerRow].add(x.column(w.From), x.column(w.To), 1)
			if listed {
				shown[lane].Uptimes = append(shown[lane].Uptimes, [2]float64{seconds(w.From), seconds(w.To)})
			}
		}
	}
	t.Paid, t.Used, t.Busy = paid.means(), used.means(), busy.means()
	if !listed {
		t.Bars, t.Grid = nil, grid.finish()
	}
	return t
}

var outcomes = [...]string{
	core.IntervalDone: "done", core.IntervalFailed: "failed", core.IntervalCanceled: "canceled",
	core.IntervalCutOff:  "cut_off",
	core.IntervalRunning: "running",
}

// lanes gives each host a lane, or several if it had several workers at once. A worker outside the axis gets -1.
func (r *Record) lanes(x axis) (lanes []api.Lane, laneOf []int) {
	order := make([]int, len(r.workers))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int {
		one, other := r.workers[a], r.workers[b]
		// Shorter names come first, so that node9 is before node10.
		return cmp.Or(cmp.Compare(len(one.Host), len(other.Host)), strings.Compare(one.Host, other.Host))
	})
	lanes, laneOf = []api.Lane{}, slices.Repeat([]int{-1}, len(order))
	var freeAt []task.Instant // when each lane of the current host becomes free
	for _, i := range order {
		w := r.workers[i]
		if w.To < x.from || w.From > x.to {
			continue
		}
		if len(lanes) > 0 && lanes[len(lanes)-1].Host != w.Host {
			freeAt = nil
		}
		own := slices.IndexFunc(freeAt, func(at task.Instant) bool { return at <= w.From })
		if own < 0 {
			own, freeAt, lanes = len(freeAt), append(freeAt, 0), append(lanes, api.Lane{Host: w.Host})
		}
		laneOf[i], freeAt[own] = len(lanes)-len(freeAt)+own, w.To
		lanes[laneOf[i]].Cores = max(lanes[laneOf[i]].Cores, w.Cores)
	}
	return lanes, laneOf
}

// grid sums task intervals into cells. When there are few lanes each gets several rows of cells, and when there are
// many they share rows.
type grid struct {
	api.Grid
	held, present []deltas // by row, and by group of lanes
	failed        []bool
}

func newGrid(lanes []api.Lane) *grid {
	g, cores := &grid{}, 1
	for _, lane := range lanes {
		cores = max(cores, lane.Cores)
	}
	count := max(len(lanes), 1)
	g.Columns = columns
	g.LanesPerRow = (count + maxRows - 1) / maxRows
	g.RowsPerLane = max(min(maxRows/count, cores, maxLaneRows), 1)
	g.present = make([]deltas, (count+g.LanesPerRow-1)/g.LanesPerRow)
	g.held = make([]deltas, len(g.present)*g.RowsPerLane)
	g.failed = make([]bool, len(g.held)*columns)
	return g
}

func (g *grid) add(lane, cores int, interval *core.Interval, from, to float64) {
	scale := float64(g.RowsPerLane) / float64(cores)
	top, bottom := float64(interval.Core)*scale, float64(interval.Core+interval.Cores)*scale
	first := lane / g.LanesPerRow * g.RowsPerLane
	for row := int(top); row < g.RowsPerLane && float64(row) < bottom; row++ {
		g.held[first+row].add(from, to, min(bottom, float64(row+1))-max(top, float64(row)))
		if interval.Outcome == core.IntervalFailed && to < columns {
			g.failed[(first+row)*columns+int(to)] = true
		}
	}
}

func (g *grid) finish() *api.Grid {
	for row := range g.held {
		present := g.present[row/g.RowsPerLane].means()
		for column, held := range g.held[row].means() {
			var cell byte
			if present[column] > 0 {
				cell = 1 + byte(math.Round(100*min(held/present[column], 1)))
			}
			if g.failed[row*columns+column] {
				cell |= api.FailedCell
			}
			g.Cells = append(g.Cells, cell)
		}
	}
	return &g.Grid
}

package placement

import (
	"flag"
	"os"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/sortie-hpc/sortie/internal/task"
)

func TestMain(m *testing.M) {
	// These are defaults, which the command line overrides.
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "500")
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

func ledgerOf(sizes ...Size) *Ledger {
	l := NewLedger()
	for i, size := range sizes {
		l.Add(WorkerID(i+1), size)
		l.SetOpen(WorkerID(i+1), true)
	}
	return l
}

var anySize = rapid.Custom(func(t *rapid.T) Size {
	size := Size{
		CPUs: rapid.IntRange(1, 6).Draw(t, "cores"),
		Mem:  rapid.Int64Range(0, 8).Draw(t, "mem"),
		GPUs: rapid.IntRange(0, 3).Draw(t, "gpus"),
	}
	// Even a topology that makes no sense must not change what fits.
	size.Threads = rapid.SliceOfN(rapid.Uint8Range(0, 3), 0, 4).Draw(t, "threads")
	ends := rapid.IntRange(-1, 7)
	for range rapid.IntRange(0, 3).Draw(t, "spans") {
		size.Near = append(size.Near, Span{ends.Draw(t, "first"), ends.Draw(t, "end")})
	}
	return size
})

var anyNeeds = rapid.Custom(func(t *rapid.T) task.Needs {
	of := func(name string, choices ...int) int { return rapid.SampledFrom(choices).Draw(t, name) }
	return task.Needs{
		CPUs: of("cores", 1, 1, 2, 3), Mem: int64(of("mem", 0, 0, 1, 3)),
		GPUs:  task.MilliGPUs(of("gpus", 0, 0, 0, 300, 500, 1000, 2000)),
		Ranks: of("ranks", 0, 0, 2, 3, 4, 5), Nodes: of("nodes", 0, 0, 2, 3), RanksPerNode: of("per node", 0, 0, 1, 2),
		Exclusive: of("exclusive", 0, 0, 0, 1) == 1,
	}
}).Filter(func(needs task.Needs) bool { return needs.Validate() == nil })

// spare is what one worker has left, counted from the shares alone.
type spare struct {
	cores []bool
	mem   int64
	gpus  []task.MilliGPUs
}

func spareOf(t *rapid.T, sizes []Size, out [][]Share) []spare {
	spares := make([]spare, len(sizes))
	for i, size := range sizes {
		gpus := slices.Repeat([]task.MilliGPUs{task.WholeGPU}, size.GPUs)
		spares[i] = spare{slices.Repeat([]bool{true}, size.CPUs), size.Mem, gpus}
	}
	for _, share := range slices.Concat(out...) {
		s := &spares[share.Worker-1]
		for _, core := range share.Cores {
			if !s.cores[core] {
				t.Fatalf("core %d of worker %d is given twice", core, share.Worker)
			}
			s.cores[core] = false
		}
		for _, gpu := range share.GPUs {
			s.gpus[gpu] -= share.OfEach
		}
		s.mem -= share.Mem
		if s.mem < 0 || slices.ContainsFunc(s.gpus, func(left task.MilliGPUs) bool { return left < 0 }) {
			t.Fatalf("worker %d is overcommitted: %+v", share.Worker, *s)
		}
	}
	return spares
}

func (s spare) holds(needs task.Needs, ranks int) bool {
	cores, pieces, piece := 0, 0, min(needs.GPUs, task.WholeGPU)
	for _, free := range s.cores {
		if free {
			cores++
		}
	}
	for _, left := range s.gpus {
		pieces += int(left / max(piece, 1))
	}
	undisturbed := !needs.Exclusive || cores == len(s.cores)
	return cores >= ranks*needs.CPUs && s.mem >= int64(ranks)*needs.Mem && undisturbed &&
		task.MilliGPUs(pieces)*piece >= task.MilliGPUs(ranks)*needs.GPUs
}

// allowed reports whether so many ranks on each used worker is a layout that the task may have.
func allowed(needs task.Needs, layout []int) bool {
	total, short := 0, 0
	for _, ranks := range layout {
		total += ranks
		if ranks != needs.RanksPerNode {
			short++
		}
	}
	return total == needs.Processes() &&
		(needs.Nodes == 0 || len(layout) == needs.Nodes) &&
		(needs.RanksPerNode == 0 || (short <= 1 && slices.Max(layout) <= needs.RanksPerNode))
}

func bruteForce(needs task.Needs, spares []spare, layout []int) bool {
	if len(spares) == 0 {
		return allowed(needs, layout)
	}
	for ranks := 1; ranks <= needs.Processes() && spares[0].holds(needs, ranks); ranks++ {
		if bruteForce(needs, spares[1:], append(layout, ranks)) {
			return true
		}
	}
	return bruteForce(needs, spares[1:], layout)
}

func TestFitFindsRoomExactlyWhenThereIsSome(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sizes := rapid.SliceOfN(anySize, 1, 4).Draw(t, "sizes")
		l := ledgerOf(sizes...)
		var requests []*Request // kept, so that their memory of misses is tested too
		for _, needs := range rapid.SliceOfN(anyNeeds, 1, 4).Draw(t, "needs") {
			requests = append(requests, &Request{Needs: needs})
			if obstacle := l.Obstacle(needs); (obstacle == "") != bruteForce(needs, spareOf(t, sizes, nil), nil) {
				t.Fatalf("the obstacle to %+v is %q", needs, obstacle)
			}
		}
		var out [][]Share
		t.Repeat(map[string]func(*rapid.T){
			"fit": func(t *rapid.T) {
				r := requests[rapid.IntRange(0, len(requests)-1).Draw(t, "request")]
				var shares []Share
				if l.MayFit(r) {
					shares = l.Fit(r, 0)
				}
				// On busy nodes, room may be there but not in proportion. TestSpread has those cases.
				untouched := len(out) == 0 && r.missedAt == 0
				exact := r.Needs.Nodes == 0 || r.Needs.RanksPerNode > 0 || r.Needs.Nodes == r.Needs.Ranks || untouched
				possible := bruteForce(r.Needs, spareOf(t, sizes, out), nil)
				if (shares != nil) != possible && (exact || !possible) {
					t.Fatalf("%+v gets %+v", r.Needs, shares)
				}
				if shares != nil {
					checkShares(t, r.Needs, shares)
					l.Take(shares)
					out = append(out, shares)
				}
			},
			"release": func(t *rapid.T) {
				if len(out) > 0 {
					i := rapid.IntRange(0, len(out)-1).Draw(t, "task")
					l.Release(out[i])
					out = slices.Delete(out, i, i+1)
				}
			},
			"": func(t *rapid.T) {
				spareOf(t, sizes, out)
				if err := l.Validate(slices.Concat(out...)); err != nil {
					t.Fatal(err)
				}
			},
		})
	})
}

func TestGPUsAreFoundBehindManyNodesThatHaveOnlyCores(t *testing.T) {
	const nodes = 4 * longSearch
	l := ledgerOf(slices.Repeat([]Size{{CPUs: 8, GPUs: 2}}, nodes)...)
	r := &Request{Needs: task.Needs{CPUs: 1, GPUs: task.WholeGPU}}
	fill := func() (out [][]Share) {
		for shares := l.Fit(r, 0); shares != nil; shares = l.Fit(r, 0) {
			l.Take(shares)
			out = append(out, shares)
		}
		return out
	}
	out := fill()
	if len(out) != 2*nodes {
		t.Fatalf("%d tasks fit", len(out))
	}
	for _, shares := range out[:101] {
		l.Release(shares)
	}
	if again := fill(); len(again) != 101 {
		t.Errorf("%d tasks take the places of 101", len(again))
	}
}

func checkShares(t *rapid.T, needs task.Needs, shares []Share) {
	var layout []int
	for _, share := range shares {
		layout = append(layout, share.Ranks)
		cores, gpus := share.OfRank(share.Ranks - 1)
		gpuShare := task.MilliGPUs(len(gpus)) * share.OfEach
		if len(cores) < needs.CPUs || gpuShare != needs.GPUs || share.Mem != int64(share.Ranks)*needs.Mem {
			t.Fatalf("%+v gets too little: %+v", needs, share)
		}
	}
	if !allowed(needs, layout) {
		t.Fatalf("%+v is laid out as %v", needs, layout)
	}
}

func TestFractionsShareADeviceBeforeTakingAnother(t *testing.T) {
	l := ledgerOf(Size{CPUs: 4, GPUs: 2})
	r := &Request{Needs: task.Needs{CPUs: 1, GPUs: 400}}
	for _, want := range []int{0, 0, 1} {
		shares := l.Fit(r, 0)
		l.Take(shares)
		if shares[0].GPUs[0] != want {
			t.Fatalf("got GPU %d, want %d", shares[0].GPUs[0], want)
		}
	}
}

func TestAvoidedWorkerIsUsedOnlyIfNoOtherCouldDo(t *testing.T) {
	l := ledgerOf(Size{CPUs: 1}, Size{CPUs: 1})
	r := &Request{Needs: task.Needs{CPUs: 1}, Avoid: 1}
	l.Take(l.Fit(r, 0))
	if shares := l.Fit(r, 0); shares != nil {
		t.Fatalf("got %+v while worker 2 is only busy", shares)
	}
	l.Remove(2)
	if l.Fit(r, 0) == nil {
		t.Fatal("got nothing when worker 1 is the last")
	}
}

func TestReservationKeepsOnlyItsAmountAndEndsWithItsWorker(t *testing.T) {
	l := ledgerOf(Size{CPUs: 4})
	wide, narrow := &Request{Needs: task.Needs{CPUs: 3}}, &Request{Needs: task.Needs{CPUs: 1}}
	if !l.Reserve(wide) || l.Reserve(narrow) {
		t.Fatal("a worker must hold exactly one reservation")
	}
	l.Take(l.Fit(narrow, 0))
	if l.Fit(narrow, 0) != nil || l.Fit(wide, 0) == nil {
		t.Fatal("the three free cores must be the wide task's alone")
	}
	l.SetOpen(1, false)
	if wide.Reservation.Active() {
		t.Fatal("a closed worker still keeps room")
	}
}

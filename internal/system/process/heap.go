package process

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

const (
	// smallHeap is the live size up to which garbage may grow to four times as much, and to at least 16 MB.
	smallHeap                  = 8 << 20
	smallPercent, usualPercent = 400, 100
)

// CollectLessOften lets more garbage pile up while the heap is small. Go would otherwise collect after every few
// dozen tasks, and a worker would run about a tenth fewer short commands a second.
func CollectLessOften() {
	if os.Getenv("GOGC") == "" {
		pace(smallPercent)
	}
}

// pace sets the collector's percent, and looks again after the next collection.
func pace(percent int) {
	debug.SetGCPercent(percent)
	watchHeap(percent)
}

func watchHeap(percent int) {
	runtime.AddCleanup(new(*int), func(struct{}) {
		live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
		metrics.Read(live)
		switch small := live[0].Value.Uint64() < smallHeap; {
		case small == (percent == smallPercent):
			watchHeap(percent)
		case small:
			pace(smallPercent)
		default:
			pace(usualPercent)
		}
	}, struct{}{})
}

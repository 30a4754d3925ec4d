package launcher

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/prometheus/procfs"

	"github.com/sortie-hpc/sortie/internal/system/lazy"
)

// mapsTimeout bounds a look at processes. One that is stuck on a file system blocks whoever reads its maps.
const mapsTimeout = time.Second

// overdue counts the looks that are blocked. Each holds a thread, so no more begin meanwhile.
var overdue atomic.Int32

// lookAt calls look with each process of some groups, and what it has mapped. If it returns
// false it has given up, and the calls may still go on.
func lookAt(groups []int, look func(procfs.ProcStat, []*procfs.ProcMap)) (finished bool) {
	if len(groups) == 0 || overdue.Load() > 0 {
		return false
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		procs, _ := procfs.AllProcs()
		for _, proc := range procs {
			if stat, err := proc.Stat(); err == nil && slices.Contains(groups, stat.PGRP) {
				maps, _ := proc.ProcMaps()
				look(stat, maps)
			}
		}
	}()
	select {
	case <-done:
		return true
	case <-time.After(mapsTimeout):
		overdue.Add(1)
		go func() {
			<-done
			overdue.Add(-1)
		}()
		return false
	}
}

// segmentName leaves out a user's own files, which other tasks may share.
var segmentName = lazy.Regexp(`^/dev/shm/(ucx_shm_posix_|Intel_MPI_|mpich_shar_|mpich_shm_|vader_segment\.|sm_segment\.|psm[23]?_shm|nccl-)[^ /]*$`)

// Segments lists the files of shared memory that MPI libraries hold in some process groups.
func Segments(groups []int) []string {
	var paths []string
	if !lookAt(groups, func(_ procfs.ProcStat, maps []*procfs.ProcMap) {
		for _, m := range maps {
			if segmentName().MatchString(m.Pathname) {
				paths = append(paths, m.Pathname)
			}
		}
	}) {
		return nil
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

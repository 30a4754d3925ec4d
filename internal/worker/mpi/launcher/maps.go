package launcher

import (
	"slices"
	"time"

	"github.com/prometheus/procfs"

	"github.com/sortie-hpc/sortie/internal/system/disk"
	"github.com/sortie-hpc/sortie/internal/system/lazy"
)

// mapsTimeout bounds a look at processes. One that is stuck on a file system blocks whoever reads its maps.
const mapsTimeout = time.Second

var mapsGuard disk.Guard

// lookAt calls look with each process of some groups, and what it has mapped. If it returns
// false it has given up, and the calls may still go on.
func lookAt(groups []int, look func(procfs.ProcStat, []*procfs.ProcMap)) (finished bool) {
	return len(groups) > 0 && mapsGuard.Try(mapsTimeout, func() {
		procs, _ := procfs.AllProcs()
		for _, proc := range procs {
			if stat, err := proc.Stat(); err == nil && slices.Contains(groups, stat.PGRP) {
				maps, _ := proc.ProcMaps()
				look(stat, maps)
			}
		}
	})
}

// segmentName leaves out a user's own files, which other tasks may share.
var segmentName = lazy.Regexp(`^/dev/shm/(ucx_shm_posix_|Intel_MPI_|mpich_shar_|mpich_shm_|` +
	`vader_segment\.|sm_segment\.|psm[23]?_shm|nccl-)[^ /]*$`)

// Segments lists the files of shared memory that MPI libraries hold in some process groups.
func Segments(groups []int) []string {
	var paths []string
	finished := lookAt(groups, func(_ procfs.ProcStat, maps []*procfs.ProcMap) {
		for _, m := range maps {
			if segmentName().MatchString(m.Pathname) {
				paths = append(paths, m.Pathname)
			}
		}
	})
	if !finished {
		return nil
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

package hardware

import (
	"math"
	"os"
	"slices"
)

// OOMGroup describes the cgroups in which running out of memory kills this process and all its tasks together, and not
// just the largest process. Kubernetes sets containers up that way under cgroup v2, and a pod cannot opt out.
type OOMGroup struct {
	Limit int64 // the lowest
	host  host
	dirs  []string // of the cgroups that have a limit
}

// FindOOMGroup returns nil where the kernel kills one process at a time.
func FindOOMGroup() *OOMGroup { return host{files: os.DirFS("/")}.findOOMGroup() }

func (h host) findOOMGroup() *OOMGroup {
	group, together := &OOMGroup{Limit: math.MaxInt64, host: h}, false
	dirs := cgroupDirs(unified, h.read("proc/self/cgroup"), parseCgroupMounts(h.read("proc/self/mountinfo")))
	// A group is killed whole when it, or any cgroup above it, reaches its limit.
	for _, dir := range slices.Backward(dirs) {
		together = together || h.read(dir+"/memory.oom.group") == "1"
		if limit := number(h.read(dir + "/memory.max")); together && limit > 0 {
			group.Limit, group.dirs = min(group.Limit, limit), append(group.dirs, dir)
		}
	}
	if group.dirs == nil {
		return nil
	}
	return group
}

// Free returns how many more bytes can be used. Caches count as free, since the kernel drops them first.
func (g *OOMGroup) Free() int64 { return g.host.freeInCgroups(g.dirs) }

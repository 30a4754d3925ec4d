package hardware

import (
	"os"
	"slices"
	"strings"
)

// OOMKills counts the processes that the kernel has killed for lack of memory: in this process's
// cgroup, or where that keeps no count, on the whole machine.
func OOMKills() int64 { return host{files: os.DirFS("/")}.oomKills() }

func (h host) oomKills() int64 {
	const name = "oom_kill"
	groups, mounts := h.read("proc/self/cgroup"), parseCgroupMounts(h.read("proc/self/mountinfo"))
	for _, version := range [][2]string{{unified, "memory.events"}, {"memory", "memory.oom_control"}} {
		for _, dir := range slices.Backward(cgroupDirs(version[0], groups, mounts)) {
			if text := h.read(dir + "/" + version[1]); strings.Contains(text, name+" ") {
				return field(text, name)
			}
		}
	}
	return field(h.read("proc/vmstat"), name)
}

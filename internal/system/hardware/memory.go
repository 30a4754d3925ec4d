package hardware

import (
	"math"
	"os"
)

// Memory measures how much more memory this process and its children may use.
type Memory struct {
	host            host
	unified, legacy []string // the directories of the cgroups of versions 2 and 1
}

// FindMemory looks up this process's cgroups.
func FindMemory() *Memory { return host{files: os.DirFS("/")}.findMemory() }

func (h host) findMemory() *Memory {
	groups, mounts := h.read("proc/self/cgroup"), parseCgroupMounts(h.read("proc/self/mountinfo"))
	return &Memory{host: h, unified: cgroupDirs(unified, groups, mounts), legacy: cgroupDirs("memory", groups, mounts)}
}

// Free is the least that the machine or any of the cgroups has left. Caches count as free.
func (m *Memory) Free() int64 {
	h := m.host
	free := h.freeInCgroups(m.unified)
	if available := field(h.read("proc/meminfo"), "MemAvailable:") << 10; available > 0 {
		free = min(free, available)
	}
	for _, dir := range m.legacy {
		const unlimited = math.MaxInt64 / 2
		if limit := number(h.read(dir + "/memory.limit_in_bytes")); limit > 0 && limit < unlimited {
			stat := h.read(dir + "/memory.stat")
			caches := field(stat, "total_active_file") + field(stat, "total_inactive_file")
			free = min(free, limit-number(h.read(dir+"/memory.usage_in_bytes"))+caches)
		}
	}
	return max(free, 0)
}

// freeInCgroups is the least that any of some cgroups of version 2 has left.
func (h host) freeInCgroups(dirs []string) int64 {
	free := int64(math.MaxInt64)
	for _, dir := range dirs {
		if limit := number(h.read(dir + "/memory.max")); limit > 0 {
			used, stat := number(h.read(dir+"/memory.current")), h.read(dir+"/memory.stat")
			caches := field(stat, "active_file") + field(stat, "inactive_file") + field(stat, "slab_reclaimable")
			free = min(free, limit-used+caches)
		}
	}
	return free
}

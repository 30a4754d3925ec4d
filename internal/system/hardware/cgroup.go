package hardware

import (
	"path"
	"slices"
	"strings"
)

// unified stands for version 2's one hierarchy, which names no controller in /proc/self/cgroup.
const unified = ""

// capByCgroups applies the limits of both versions, which can coexist. It reads every ancestor,
// because Slurm limits the job and the step, and the process sits below them.
func (h host) capByCgroups(node *Node) {
	capCPUs := func(quota, period string) {
		if q, p := number(quota), number(period); q > 0 && p > 0 {
			node.CPUs = min(node.CPUs, int((q-1)/p+1))
		}
	}
	capMem := func(file string) {
		if limit := number(h.read(file)); limit > 0 {
			node.Mem = min(node.Mem, limit)
		}
	}
	groups, mounts := h.read("proc/self/cgroup"), parseCgroupMounts(h.read("proc/self/mountinfo"))
	for _, dir := range cgroupDirs(unified, groups, mounts) {
		quota, period, _ := strings.Cut(h.read(dir+"/cpu.max"), " ")
		capCPUs(quota, period)
		capMem(dir + "/memory.max")
		capMem(dir + "/memory.high")
	}
	for _, dir := range cgroupDirs("cpu", groups, mounts) {
		capCPUs(h.read(dir+"/cpu.cfs_quota_us"), h.read(dir+"/cpu.cfs_period_us"))
	}
	for _, dir := range cgroupDirs("memory", groups, mounts) {
		capMem(dir + "/memory.limit_in_bytes")
	}
}

type cgroupMount struct {
	controllers []string
	root        string // the group that appears at point; in a container, often not "/"
	point       string
}

// parseCgroupMounts reads the format of /proc/PID/mountinfo in proc(5).
func parseCgroupMounts(mountinfo string) []cgroupMount {
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\134`, `\`).Replace
	var mounts []cgroupMount
	for line := range strings.Lines(mountinfo) {
		before, after, found := strings.Cut(line, " - ")
		if !found || !strings.HasPrefix(after, "cgroup") {
			continue
		}
		place, kind := strings.Fields(before), strings.Fields(after)
		if len(place) < 5 {
			continue
		}
		controllers := strings.Split(kind[len(kind)-1], ",")
		if kind[0] == "cgroup2" {
			controllers = []string{unified}
		}
		mounts = append(mounts, cgroupMount{
			controllers: controllers, root: unescape(place[3]), point: unescape(place[4]),
		})
	}
	return mounts
}

// cgroupDirs lists the directories of this process's group under a controller, and of its visible ancestors.
func cgroupDirs(controller, groups string, mounts []cgroupMount) []string {
	group, ok := groupOf(controller, groups)
	if !ok {
		return nil
	}
	var dirs []string
	for _, mount := range mounts {
		below, inside := strings.CutPrefix(group+"/", strings.TrimSuffix(mount.root, "/")+"/")
		if !inside || strings.HasPrefix(below, "../") || !slices.Contains(mount.controllers, controller) {
			continue
		}
		dir := strings.TrimPrefix(mount.point, "/")
		dirs = append(dirs, dir)
		for name := range strings.FieldsFuncSeq(below, func(r rune) bool { return r == '/' }) {
			dir = path.Join(dir, name)
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// groupOf finds a controller in the lines of /proc/self/cgroup, which are ID:CONTROLLERS:GROUP.
func groupOf(controller, groups string) (string, bool) {
	for line := range strings.SplitSeq(groups, "\n") {
		parts := strings.SplitN(line, ":", 3)
		if len(parts) == 3 && slices.Contains(strings.Split(parts[1], ","), controller) {
			return parts[2], true
		}
	}
	return "", false
}

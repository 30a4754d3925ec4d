package hardware

import (
	"cmp"
	"io/fs"
	"slices"
	"strconv"
	"strings"
)

const (
	cudaVariable = "CUDA_VISIBLE_DEVICES"
	rocrVariable = "ROCR_VISIBLE_DEVICES"
	hipVariable  = "HIP_VISIBLE_DEVICES"
	zeVariable   = "ZE_AFFINITY_MASK"
)

// GPUVariables select a process's GPUs. A task must not inherit them, because they may describe another node, and
// because AMD's variables filter one another.
var GPUVariables = []string{cudaVariable, rocrVariable, hipVariable, zeVariable, "GPU_DEVICE_ORDINAL"}

// Vendor is the kind of a node's GPUs. It is empty where no device tells.
type Vendor string

// The vendors.
const (
	NVIDIA Vendor = "nvidia"
	Jetson Vendor = "jetson"
	AMD    Vendor = "amd"
	Intel  Vendor = "intel"
)

// Device is what a task can be given as one GPU: a card, a MIG instance or a tile.
type Device struct {
	ID    string // as GPUVariable takes it
	Model string // as in a100; empty if unknown
	NUMA  int    // -1 if unknown

	aliases []string // its other names
	whole   []string // the names of the card that it is a part of
	// flatID and compositeID name an Intel device under each of Level Zero's hierarchies.
	flatID, compositeID string
	sysfs               string // its folder, where that tells its load
}

// Graphics is the GPUs that this process may use.
type Graphics struct {
	Vendor Vendor
	// GPUs are device ids, as GPUVariable takes them. GPUVariable is empty when there is no sign
	// of a GPU, and set with no GPUs when the environment hides them all.
	GPUs        []string
	GPUVariable string
	// Granted says that a variable selected the GPUs, so the node's other GPUs belong to someone else.
	Granted bool
	// Devices describes those of GPUs that the node's files know.
	Devices []Device
	// Numbering lists the variables, as NAME=VALUE, that must be set for the ids to mean these devices.
	Numbering []string
	// Warning says why some device is left out.
	Warning string
}

// GPUEnv returns the variables that show a task exactly the GPUs with these ids. An empty list hides all GPUs. The
// result is nil on a node without GPUs. The layers are the rest of the task's environment, and a later layer overrides
// an earlier one.
func (g *Graphics) GPUEnv(ids []string, layers ...[]string) []string {
	if len(g.GPUs) == 0 && g.GPUVariable == "" {
		return nil
	}
	variable := cmp.Or(g.GPUVariable, cudaVariable)
	if len(ids) == 0 && (variable == hipVariable || variable == zeVariable) {
		return []string{variable + "=-1"} // these runtimes can take an empty value for "all"
	}
	if g.Vendor == Intel {
		return g.levelZeroEnv(ids, layers)
	}
	// CUDA sees no device at all in a list that names one twice.
	return append([]string{variable + "=" + strings.Join(distinct(ids), ",")}, g.Numbering...)
}

// Device describes the GPU with an id, or the first part of the card that has it.
func (g *Graphics) Device(id string) Device {
	if found := named(g.Devices, id); found != nil {
		return found[0]
	}
	return Device{ID: id, NUMA: -1}
}

// Resolve turns a name for some of GPUs, such as a UUID or a card with tiles, into what GPUVariable takes.
func (g *Graphics) Resolve(name string) (id string, granted bool) {
	if slices.Contains(g.GPUs, name) {
		return name, true
	}
	var ids []string
	for _, device := range named(g.Devices, name) {
		ids = append(ids, device.ID)
	}
	return strings.Join(ids, ","), ids != nil
}

func named(devices []Device, name string) (found []Device) {
	is := func(full string) bool { // CUDA takes the start of a UUID
		return full == name || (strings.HasPrefix(full, name) &&
			(strings.HasPrefix(name, "GPU-") || strings.HasPrefix(name, "MIG-")))
	}
	for _, d := range devices {
		if is(d.ID) || slices.ContainsFunc(d.aliases, is) || slices.ContainsFunc(d.whole, is) {
			found = append(found, d)
		}
	}
	return found
}

// graphics lets the devices decide the vendor, as Slurm sets every vendor's variable alike.
// NVIDIA comes first, because the others are often only a CPU's built-in graphics.
func (h host) graphics() Graphics {
	for _, find := range []func() Graphics{h.jetson, h.nvidia, h.amd, h.intel} {
		if found := find(); found.Vendor != "" {
			return found
		}
	}
	return h.granted(Graphics{}, cudaVariable, rocrVariable, hipVariable, zeVariable)
}

// granted narrows the usable Devices to those in the first of the variables that is set.
func (h host) granted(g Graphics, variables ...string) Graphics {
	var names []string
	for _, variable := range variables {
		if list, set := h.lookupEnv(variable); set {
			g.GPUVariable, g.Granted, names = variable, true, parseDevices(list)
			if variable == rocrVariable {
				names = h.narrowByHIP(names)
			}
			break
		}
	}
	if !g.Granted && len(g.Devices) > 0 {
		g.GPUVariable = variables[0]
		names, g.Granted = h.grantedBySlurm(g.Devices)
	}
	usable := g.Devices
	g.Devices = nil
	for _, name := range names {
		found := named(usable, name)
		for _, device := range found {
			g.GPUs, g.Devices = append(g.GPUs, device.ID), append(g.Devices, device)
		}
		if found == nil { // the runtime may know better than the files
			g.GPUs = append(g.GPUs, name)
		}
	}
	g.GPUs = distinct(g.GPUs)
	return g
}

// grantedBySlurm reads Slurm's own list of GPUs, for sites that set no vendor's variable. Slurm numbers all the node's
// devices, so its list is valid only where no cgroup hides the others.
func (h host) grantedBySlurm(usable []Device) (names []string, granted bool) {
	step, _ := h.lookupEnv("SLURM_STEP_GPUS")
	job, _ := h.lookupEnv("SLURM_JOB_GPUS")
	names = parseDevices(cmp.Or(step, job))
	unknown := func(name string) bool { return named(usable, name) == nil }
	if len(names) > 0 && len(names) < len(usable) && !slices.ContainsFunc(names, unknown) &&
		!slices.ContainsFunc(usable, func(d Device) bool { return d.whole != nil }) {
		return names, true
	}
	names = nil
	for _, device := range usable {
		names = append(names, device.ID)
	}
	return names, false
}

// parseDevices stops at an entry that names no device, as CUDA does.
func parseDevices(list string) []string {
	var ids []string
	for id := range strings.SplitSeq(list, ",") {
		id = strings.TrimSpace(id)
		if id == "" || id[0] == '-' || id == "NoDevFiles" {
			break
		}
		ids = append(ids, id)
	}
	return distinct(ids)
}

func distinct(ids []string) (kept []string) {
	for _, id := range ids {
		if !slices.Contains(kept, id) {
			kept = append(kept, id)
		}
	}
	return kept
}

// numaOf reads the folder of a PCI device.
func (h host) numaOf(device string) int {
	if node, err := strconv.Atoi(h.read(device + "/numa_node")); err == nil {
		return node
	}
	return -1
}

func (h host) exists(path string) bool {
	_, err := fs.Stat(h.files, path)
	return err == nil
}

// glob puts card2 before card10.
func (h host) glob(pattern string) []string {
	paths, _ := fs.Glob(h.files, pattern) // it fails only for a malformed pattern
	slices.SortStableFunc(paths, func(a, b string) int { return len(a) - len(b) })
	return paths
}

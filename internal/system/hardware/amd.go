package hardware

import (
	"fmt"
	"strconv"
)

// amd numbers the KFD topology's nodes as ROCm does. It leaves out the CPUs, which have no SIMD units.
func (h host) amd() Graphics {
	if !h.exists("dev/kfd") {
		return Graphics{}
	}
	g := Graphics{Vendor: AMD}
	for _, file := range h.glob("sys/class/kfd/kfd/topology/nodes/*/properties") {
		properties := h.read(file)
		render := fmt.Sprint("renderD", field(properties, "drm_render_minor"))
		if field(properties, "simd_count") == 0 || !h.canOpen("dev/dri/"+render) {
			continue
		}
		sysfs := "sys/class/drm/" + render + "/device"
		device := Device{ID: strconv.Itoa(len(g.Devices)), NUMA: h.numaOf(sysfs), sysfs: sysfs}
		if target := field(properties, "gfx_target_version"); target > 0 { // few cards tell a product's name
			device.Model = fmt.Sprintf("gfx%d%x%x", target/10000, target/100%100, target%100)
		}
		g.Devices = append(g.Devices, device)
	}
	g = h.granted(g, rocrVariable, hipVariable, cudaVariable)
	if g.GPUVariable != "" {
		g.GPUVariable = rocrVariable // the same numbers, and OpenMP and OpenCL obey it too
	}
	return g
}

// narrowByHIP applies HIP_VISIBLE_DEVICES, whose entries are positions in ROCR_VISIBLE_DEVICES. A list with a position
// out of range is usually a copy of ROCR's list, and is ignored.
func (h host) narrowByHIP(ids []string) []string {
	list, set := h.lookupEnv(hipVariable)
	if !set {
		return ids
	}
	var narrowed []string
	for _, text := range parseDevices(list) {
		position, err := strconv.Atoi(text)
		if err != nil || position >= len(ids) {
			return ids
		}
		narrowed = append(narrowed, ids[position])
	}
	return narrowed
}

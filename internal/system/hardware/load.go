package hardware

import (
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
)

// LoadQuery are the arguments of nvidia-smi whose answer [Graphics.Load] reads.
var LoadQuery = []string{"--query-gpu=index,uuid,utilization.gpu,memory.used", "--format=csv,noheader,nounits"}

// jetsonLoads are where the releases of Jetson Linux give the GPU's load, in thousandths.
var jetsonLoads = []string{
	"sys/class/devfreq/*.g[apv]*/device/load", "sys/devices/platform/gpu.0/load", "sys/devices/gpu.0/load",
}

// GPULoad is the use of some GPUs. A figure is nil unless all of them tell it.
type GPULoad struct {
	Busy *float64 // 1 for each device that is never idle
	Mem  *int64
}

// Load sums up the use of the GPUs with some ids. Query runs nvidia-smi, and is called at most
// once. Both that and the files may block for as long as a driver is sick.
func (g *Graphics) Load(ids []string, query func() string) GPULoad {
	return host{files: os.DirFS("/")}.gpuLoad(g, ids, query)
}

func (h host) gpuLoad(g *Graphics, ids []string, query func() string) GPULoad {
	var read func(Device) GPULoad
	switch board := h.jetsonLoad(g); {
	case board.Busy != nil:
		read = func(Device) GPULoad { return board }
	case g.Vendor == AMD:
		read = func(d Device) GPULoad {
			return GPULoad{
				scaled(h.read(d.sysfs+"/gpu_busy_percent"), 0.01),
				scaled(h.read(d.sysfs+"/mem_info_vram_used"), int64(1)),
			}
		}
	case g.Vendor == NVIDIA || g.Vendor == Jetson:
		answer := query()
		read = func(d Device) GPULoad {
			return nvidiaLoad(answer, d, slices.Contains(g.Numbering, orderVariable+"="+speedOrder))
		}
	default:
		return GPULoad{}
	}
	sum := GPULoad{new(0.0), new(int64(0))}
	for _, id := range distinct(ids) {
		load := read(g.Device(id))
		sum = GPULoad{plus(sum.Busy, load.Busy), plus(sum.Mem, load.Mem)}
	}
	return sum
}

// jetsonLoad has no memory, as the GPU uses the board's.
func (h host) jetsonLoad(g *Graphics) (load GPULoad) {
	for i := 0; g.Vendor == Jetson && i < len(jetsonLoads) && load.Busy == nil; i++ {
		if paths, _ := fs.Glob(h.files, jetsonLoads[i]); paths != nil {
			load.Busy = scaled(h.read(paths[0]), 0.001)
		}
	}
	return load
}

// nvidiaLoad finds a card by its UUID, or else by its number, unless that follows an order which nvidia-smi does not
// know.
func nvidiaLoad(answer string, d Device, bySpeed bool) GPULoad {
	uuid := ""
	for _, name := range append([]string{d.ID}, d.aliases...) {
		if strings.HasPrefix(name, "GPU-") {
			uuid = name
		}
	}
	for line := range strings.Lines(answer) {
		fields := strings.Split(strings.TrimSpace(line), ", ")
		if len(fields) == 4 && ((uuid != "" && strings.HasPrefix(fields[1], uuid)) ||
			(uuid == "" && !bySpeed && fields[0] == d.ID)) {
			return GPULoad{scaled(fields[2], 0.01), scaled(fields[3], int64(1<<20))}
		}
	}
	return GPULoad{}
}

// scaled is nil for text that is no count, such as "[N/A]".
func scaled[N int64 | float64](text string, unit N) *N {
	count, err := strconv.ParseUint(text, 10, 63)
	if err != nil {
		return nil
	}
	return new(N(count) * unit)
}

func plus[N int64 | float64](a, b *N) *N {
	if a == nil || b == nil {
		return nil
	}
	return new(*a + *b)
}

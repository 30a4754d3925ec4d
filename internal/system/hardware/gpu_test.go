package hardware

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// card is an NVIDIA GPU. Minor numbers need not follow the bus.
func card(bus, minor, numa int, model string) tree {
	slot := fmt.Sprintf("0000:%02x:00.0", bus)
	return tree{
		fmt.Sprint("dev/nvidia", minor):              "",
		"sys/bus/pci/devices/" + slot + "/numa_node": fmt.Sprintln(numa),
		"proc/driver/nvidia/gpus/" + slot + "/information": fmt.Sprintf(
			"Model: \t\t %s\nIRQ:   \t\t 63\nGPU UUID: \t GPU-%d%[2]d\nBus Location: \t %s\nDevice Minor: \t "+
				"%d\nGPU Excluded:\t No\n", model, bus, slot, minor),
	}
}

func radeon(node, numa int) tree {
	render := fmt.Sprint("renderD", 128+node)
	return tree{
		"dev/kfd": "", "dev/dri/" + render: "", "sys/class/drm/" + render + "/device/numa_node": fmt.Sprintln(numa),
		fmt.Sprintf("sys/class/kfd/kfd/topology/nodes/%d/properties",
			node): fmt.Sprintf("simd_count 440\ngfx_target_version 90010\ndrm_render_minor %d\n", 128+node),
	}
}

// maxCard is an Intel GPU whose two tiles are folders that start with tile.
func maxCard(number, bus, numa int, tile string) tree {
	dir, render := fmt.Sprintf("sys/class/drm/card%d/", number), fmt.Sprint("renderD", 128+number)
	return tree{
		dir + "device/vendor": "0x8086\n", dir + "device/device": "0x0bd6\n",
		dir + "device/numa_node":              fmt.Sprintln(numa),
		dir + "device/uevent":                 fmt.Sprintf("PCI_SLOT_NAME=0000:%02x:00.0\n", bus),
		dir + "device/drm/" + render + "/dev": "", "dev/dri/" + render: "", dir + tile + "0/id": "",
		dir + tile + "1/id": "",
	}
}

func TestDevices(t *testing.T) {
	const a100, cuda = "NVIDIA A100-SXM4-40GB", "CUDA_DEVICE_ORDER=PCI_BUS_ID"
	const flat, composite = "ZE_FLAT_DEVICE_HIERARCHY=FLAT ZE_ENABLE_PCI_ID_DEVICE_ORDER=1",
		"ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE ZE_ENABLE_PCI_ID_DEVICE_ORDER=1"
	nvidia := []tree{card(7, 2, 3, a100), card(8, 0, 2, a100), card(9, 1, -1, a100)}
	unlike := []tree{card(7, 0, 0, "Tesla T4"), card(8, 1, 1, "NVIDIA GeForce RTX 4090")}
	const list = "GPU 0: " + a100 + " (UUID: GPU-77)\n  MIG 3g.20gb     Device  0: (UUID: MIG-a)\n  MIG 1g.5gb      " +
		"Device  1: (UUID: MIG-b)\nGPU 1: " + a100 + " (UUID: GPU-88)\n"
	mig := append(nvidia[:2:2], tree{"proc/driver/nvidia/capabilities/gpu2/mig/gi1/access": "", "nvidia-smi": list})
	amd := []tree{radeon(9, 3), radeon(10, 1)}
	intel := []tree{maxCard(0, 9, 1, "gt/gt"), maxCard(1, 8, 0, "device/tile")}
	orin := tree{
		"proc/device-tree/compatible": "nvidia,p3737-0000+p3701-0005\x00nvidia,tegra234\x00",
		"dev/nvgpu/igpu0/ctrl":        "", "dev/nvidia0": "",
	}
	with := func(trees []tree, more tree) []tree { return append(slices.Clone(trees), more) }
	for _, c := range []struct {
		name, environ      string
		trees              []tree
		devices, numbering string // each device is ID/MODEL/NUMA
		warning            string
	}{
		{"cards in bus order", "", nvidia, "0/a100/3 1/a100/2 2/a100/-1", cuda, ""},
		{
			"a cgroup renumbers", "CUDA_VISIBLE_DEVICES=0", with(nvidia, tree{"dev/nvidia2": "denied"}), "0/a100/2",
			cuda, "",
		},
		{"granted by number and UUID", "CUDA_VISIBLE_DEVICES=1,GPU-7", nvidia, "1/a100/2 0/a100/3", cuda, ""},
		{"granted by Slurm's own variable", "SLURM_JOB_GPUS=1", nvidia, "1/a100/2", cuda, ""},
		{
			"Slurm's ids behind a cgroup", "SLURM_JOB_GPUS=1,2", with(nvidia, tree{"dev/nvidia2": "denied"}),
			"0/a100/2 1/a100/-1", cuda, "",
		},
		{"unlike cards", "", unlike, "0/t4/0 1/rtx-4090/1", cuda, ""},
		{
			"a user's choice of unlike cards", "CUDA_VISIBLE_DEVICES=0", unlike, "0//-1",
			"CUDA_DEVICE_ORDER=FASTEST_FIRST", "",
		},
		{"Slurm's choice of unlike cards", "CUDA_VISIBLE_DEVICES=0 SLURM_JOB_ID=1", unlike, "0/t4/0", cuda, ""},
		{"MIG", "", mig, "MIG-a/a100-3g.20gb/3 MIG-b/a100-1g.5gb/3 GPU-88/a100/2", cuda, ""},
		{"a granted instance", "CUDA_VISIBLE_DEVICES=MIG-b", mig, "MIG-b/a100-1g.5gb/3", cuda, ""},
		{
			"a granted card with instances", "CUDA_VISIBLE_DEVICES=0", mig, "MIG-a/a100-3g.20gb/3 MIG-b/a100-1g.5gb/3",
			cuda, "",
		},
		{
			"MIG in a container", "", []tree{{"dev/nvidia0": "", "dev/nvidia-caps/nvidia-cap12": "",
				"nvidia-smi": list[:strings.Index(list, "  MIG 1g")]}}, "MIG-a/a100-3g.20gb/-1", cuda, "",
		},
		{"MIG with no nvidia-smi", "", with(mig, tree{"nvidia-smi": ""}), "GPU-88/a100/2", cuda, "put it on PATH"},
		{"AMD", "", amd, "0/gfx90a/3 1/gfx90a/1", "", ""},
		{"AMD under Slurm", "CUDA_VISIBLE_DEVICES=1 ROCR_VISIBLE_DEVICES=1", amd, "1/gfx90a/1", "", ""},
		{"tiles", "", intel, "0/max-1550/0 1/max-1550/0 2/max-1550/1 3/max-1550/1", flat, ""},
		{"granted tiles", "ZE_AFFINITY_MASK=1,2", intel, "1/max-1550/0 2/max-1550/1", flat, ""},
		{
			"a granted card with tiles", "ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE ZE_AFFINITY_MASK=1", intel,
			"1.0/max-1550/1 1.1/max-1550/1", composite, "",
		},
		{"a dotted tile", "ZE_AFFINITY_MASK=1.1", intel, "1.1/max-1550/1", composite, ""},
		{
			"a denied Intel card", "", with(intel, tree{"dev/dri/renderD129": "denied"}), "0/max-1550/1 1/max-1550/1",
			flat, "",
		},
		{"Orin", "", []tree{orin}, "0/orin/-1", "", ""},
		{
			"Nano", "", []tree{{"proc/device-tree/compatible": "nvidia,jetson-nano\x00nvidia,tegra210\x00",
				"dev/nvhost-ctrl-gpu": ""}}, "0/nano/-1", "", "",
		},
		{
			"Thor", "", []tree{{"proc/device-tree/compatible": "nvidia,tegra264\x00", "dev/nvidia0": ""}}, "0/thor/-1",
			"", "",
		},
		{"a Jetson's container", "", []tree{{"dev/nvhost-ctrl-gpu": ""}}, "0/jetson/-1", "", ""},
		{"a Jetson's user outside video", "", []tree{orin, {"dev/nvgpu/igpu0/ctrl": "denied"}}, "", "", "group video"},
	} {
		t.Run(c.name, func(t *testing.T) {
			node := detect(t, c.environ, c.trees...)
			var devices []string
			for _, id := range node.GPUs {
				devices = append(devices, fmt.Sprintf("%s/%s/%d", id, node.Device(id).Model, node.Device(id).NUMA))
			}
			if strings.Join(devices, " ") != c.devices || strings.Join(node.Numbering, " ") != c.numbering {
				t.Errorf("got %q under %q, want %q under %q", devices, node.Numbering, c.devices, c.numbering)
			}
			if !strings.Contains(node.Warning, c.warning) || (node.Warning == "") != (c.warning == "") {
				t.Errorf("the warning is %q, want %q", node.Warning, c.warning)
			}
		})
	}
}

func TestTilesAreNamedUnderTheTasksOwnHierarchy(t *testing.T) {
	const is = hierarchyVariable + "="
	for _, c := range []struct{ worker, id, task, want string }{
		{"COMPOSITE", "1.0", "", "1.0 " + is + "COMPOSITE"},
		{"COMPOSITE", "1.0", "FLAT", "2 " + is + "FLAT"},
		{"COMPOSITE", "1.0,1.1", "COMBINED", "2,3 " + is + "COMBINED"},
		{"FLAT", "1", "COMPOSITE", "0.1 " + is + "COMPOSITE"},
	} {
		node := detect(t, is+c.worker, maxCard(0, 8, 0, "gt/gt"), maxCard(1, 9, 0, "gt/gt"))
		got := strings.Join(node.GPUEnv([]string{c.id}, []string{is + "COMPOSITE"}, []string{is + c.task}), " ")
		if want := zeVariable + "=" + c.want + " " + busOrderSetting; got != want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestNVIDIAModels(t *testing.T) {
	for name, want := range map[string]string{
		"Tesla V100-SXM2-32GB": "v100", "NVIDIA H100 80GB HBM3": "h100", "NVIDIA GH200 480GB": "gh200",
		"NVIDIA L40S":      "l40s",
		"NVIDIA RTX A6000": "rtx-a6000", "NVIDIA RTX 6000 Ada Generation": "rtx-6000-ada", "Unknown": "",
	} {
		if got := nvidiaModel(name); got != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}

func TestPlaces(t *testing.T) {
	const system = "sys/devices/system/"
	files := tree{
		system + "node/node0/cpulist": "0-1,8-9\n", system + "node/node1/cpulist": "2-7,10-15\n",
		system + "node/node2/cpulist": "\n",
	}
	for cpu := range 16 {
		files[fmt.Sprintf("%scpu/cpu%d/topology/thread_siblings_list", system, cpu)] = fmt.Sprintf("%d,%d\n", cpu%8,
			cpu%8+8)
	}
	node := detect(t, "", files)
	for cpu, want := range map[int]Place{1: {0, 1}, 9: {0, 1}, 2: {1, 2}, 11: {1, 3}} {
		if got := node.PlaceOf(cpu); got != want {
			t.Errorf("CPU %d is at %v, want %v", cpu, got, want)
		}
	}
}

func TestOfflineCoresDoNotCount(t *testing.T) {
	for online, want := range map[string]int{"0-3\n": 4, "0,3,8-9\n": 4, "0-7\n": 8, "0-63\n": 8} {
		node := detect(t, "", tree{"sys/devices/system/cpu/online": online})
		if node.CPUs != want || len(node.Mask) != want {
			t.Errorf("with %q online: got %v, want %d cores", online, node.Mask, want)
		}
	}
}

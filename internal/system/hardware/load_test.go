package hardware

import (
	"fmt"
	"maps"
	"strings"
	"testing"
	"testing/fstest"
)

func TestGPULoad(t *testing.T) {
	const a100 = "NVIDIA A100-SXM4-40GB"
	const answer = "0, GPU-77, 100, 1024\n1, GPU-88, 25, 3\n2, GPU-99, [N/A], 7\n"
	nvidia := []tree{card(7, 2, 0, a100), card(8, 0, 0, a100), card(9, 1, 0, a100)}
	unlike := []tree{card(7, 0, 0, "Tesla T4"), card(8, 1, 1, a100)}
	mig := []tree{
		nvidia[0], {
			"proc/driver/nvidia/capabilities/gpu2/mig/gi1/access": "",
			"nvidia-smi": "GPU 0: A100 (UUID: GPU-77)\n MIG 1g.5gb Device 0: (UUID: MIG-a)\n",
		},
	}
	amd := []tree{radeon(1, 0), radeon(2, 0), {
		"sys/class/drm/renderD130/device/gpu_busy_percent":   "40\n",
		"sys/class/drm/renderD130/device/mem_info_vram_used": "4096\n",
	}}
	board := tree{"etc/nv_tegra_release": "", "dev/nvhost-ctrl-gpu": ""}
	for _, c := range []struct {
		name, environ, ids string
		trees              []tree
		want               string
	}{
		{"only the held cards, once each", "", "0 1 1", nvidia, "1.25 1076887552"},
		{
			"a cgroup renumbers", "", "0", append([]tree{}, nvidia[0], nvidia[1], tree{"dev/nvidia2": "denied"}),
			"0.25 3145728",
		},
		{"a card that does not tell", "", "1 2", nvidia, "unknown 10485760"},
		{"a sandbox with no UUIDs", "", "1", []tree{{"dev/nvidia0": "", "dev/nvidia1": ""}}, "0.25 3145728"},
		{"numbers by speed", "CUDA_VISIBLE_DEVICES=1", "1", unlike, "unknown unknown"},
		{"MIG", "", "MIG-a", mig, "unknown unknown"},
		{"AMD", "", "1", amd, "0.4 4096"},
		{"AMD, with a card that does not tell", "", "0 1", amd, "unknown unknown"},
		{"Orin", "", "0", []tree{board, {"sys/class/devfreq/17000000.gpu/device/load": "500\n"}}, "0.5 unknown"},
		{"Xavier", "", "0", []tree{board, {"sys/class/devfreq/17000000.gv11b/device/load": "250\n"}}, "0.25 unknown"},
		{"Nano", "", "0", []tree{board, {"sys/devices/gpu.0/load": "1000\n"}}, "1 unknown"},
		{"Thor", "", "0", []tree{{"etc/nv_tegra_release": "", "dev/nvidia0": ""}}, "1 1073741824"},
		{"Intel", "", "0", []tree{maxCard(0, 9, 1, "gt/gt")}, "unknown unknown"},
	} {
		node, all, files := detect(t, c.environ, c.trees...), tree{}, fstest.MapFS{}
		for _, more := range c.trees {
			maps.Copy(all, more)
		}
		for path, text := range all {
			files[path] = &fstest.MapFile{Data: []byte(text)}
		}
		load := host{files: files}.gpuLoad(&node.Graphics, strings.Fields(c.ids), func() string { return answer })
		if got := figure(load.Busy) + " " + figure(load.Mem); got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}

func figure[N any](n *N) string {
	if n == nil {
		return "unknown"
	}
	return fmt.Sprint(*n)
}

package hardware

import (
	"maps"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

// tree maps a path to its text. A device whose text is "denied" cannot be opened.
// Under "nvidia-smi" is what that program lists.
type tree map[string]string

// detect measures a machine of 64 GiB, with 8 cores in the mask.
func detect(t *testing.T, environ string, trees ...tree) Node {
	t.Helper()
	all := tree{"proc/meminfo": "MemTotal:       67108864 kB\nMemFree:  1 kB\n"}
	for _, more := range trees {
		maps.Copy(all, more)
	}
	files := fstest.MapFS{}
	for path, text := range all {
		files[path] = &fstest.MapFile{Data: []byte(text)}
	}
	lookupEnv := func(name string) (string, bool) {
		for entry := range strings.FieldsSeq(environ) {
			if value, ok := strings.CutPrefix(entry, name+"="); ok {
				return value, true
			}
		}
		return "", false
	}
	canOpen := func(device string) bool { return files[device] != nil && all[device] != "denied" }
	listNVIDIA := func() (string, error) {
		list, expected := all["nvidia-smi"]
		if !expected {
			t.Error("nvidia-smi was started, though the files tell enough")
		}
		if list == "" {
			return "", exec.ErrNotFound
		}
		return list, nil
	}
	node, err := host{files: files, lookupEnv: lookupEnv, canOpen: canOpen,
		listNVIDIA: listNVIDIA}.detect([]int{0, 1, 2, 3, 8, 9, 10, 11})
	if err != nil {
		t.Fatal(err)
	}
	return node
}

func TestCgroupLimits(t *testing.T) {
	const v2 = "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n35 24 0:30 / /sys/fs/cgroup rw,nosuid shared:9 - cgroup2 " +
		"cgroup2 rw,nsdelegate\n"
	for name, c := range map[string]struct {
		files tree
		cpus  int
		gib   int64
	}{
		"no cgroups": {nil, 8, 64},
		"v2, limited by ancestors": {tree{
			"proc/self/cgroup": "0::/job/step/task\n", "proc/self/mountinfo": v2,
			"sys/fs/cgroup/job/memory.max":           "4294967296\n",
			"sys/fs/cgroup/job/step/memory.max":      "8589934592\n",
			"sys/fs/cgroup/job/step/cpu.max":         "250000 100000\n",
			"sys/fs/cgroup/job/step/task/cpu.max":    "max 100000\n",
			"sys/fs/cgroup/job/step/task/memory.max": "max\n",
			"sys/fs/cgroup/other/cpu.max":            "100000 100000\n",
		}, 3, 4},
		"v2, in a namespace": {tree{
			"proc/self/cgroup": "0::/\n", "proc/self/mountinfo": v2,
			"sys/fs/cgroup/cpu.max": "10000 100000\n", "sys/fs/cgroup/memory.high": "2147483648\n",
		}, 1, 2},
		"v2, outside the namespace": {tree{
			"proc/self/cgroup": "0::/../other\n", "proc/self/mountinfo": v2, "sys/fs/cgroup/cpu.max": "10000 100000\n",
		}, 8, 64},
		"v2, limits above the machine": {tree{
			"proc/self/cgroup": "0::/\n", "proc/self/mountinfo": v2,
			"sys/fs/cgroup/cpu.max": "1600000 100000\n", "sys/fs/cgroup/memory.max": "1099511627776\n",
		}, 8, 64},
		"v1 beside v2, with a subtree mounted": {tree{
			"proc/self/cgroup": "5:cpuset:/x\n4:memory:/slurm/job\n3:cpu,cpuacct:/docker/a b/c\n0::/\n",
			"proc/self/mountinfo": "1 0 0:1 / /cg/unified rw - cgroup2 cgroup2 rw\n" +
				`2 0 0:2 /docker/a\040b /cg/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct` + "\n" +
				"3 0 0:3 /slurm/jo /cg/other rw - cgroup cgroup rw,memory\n" +
				"4 0 0:3 / /cg/memory rw - cgroup cgroup rw,memory\n",
			"cg/cpu,cpuacct/cpu.cfs_quota_us": "-1\n", "cg/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
			"cg/cpu,cpuacct/c/cpu.cfs_quota_us": "100000\n", "cg/cpu,cpuacct/c/cpu.cfs_period_us": "50000\n",
			"cg/other/memory.limit_in_bytes":            "4096\n",
			"cg/memory/slurm/memory.limit_in_bytes":     "1073741824\n",
			"cg/memory/slurm/job/memory.limit_in_bytes": "9223372036854771712\n",
		}, 2, 1},
	} {
		if node := detect(t, "", c.files); node.CPUs != c.cpus || node.Mem != c.gib<<30 || len(node.Mask) != 8 {
			t.Errorf("%s: got %+v, want %d cores and %d GiB", name, node, c.cpus, c.gib)
		}
	}
}

func TestGPUs(t *testing.T) {
	const nodes = "sys/class/kfd/kfd/topology/nodes/"
	const slurm = "CUDA_VISIBLE_DEVICES=2,3 ROCR_VISIBLE_DEVICES=2,3 ZE_AFFINITY_MASK=2,3"
	nvidia := tree{
		"dev/nvidia0": "denied", "dev/nvidia3": "", "dev/nvidia10": "", "dev/nvidiactl": "", "dev/nvidia-uvm": "",
	}
	intel := tree{
		"sys/class/drm/card0/device/vendor": "0x8086\n",
		"sys/class/drm/card0/device/uevent": "DRIVER=i915\nPCI_SLOT_NAME=0000:00:02.0\nMODALIAS=pci\n",
	}
	amd := tree{
		"dev/kfd": "", "dev/dri/renderD128": "", "dev/dri/renderD129": "denied",
		nodes + "0/properties": "cpu_cores_count 64\nsimd_count 0\n",
		nodes + "1/properties": "simd_count 440\ndrm_render_minor 128\n",
		nodes + "2/properties": "simd_count 440\ndrm_render_minor 129\n",
	}
	for _, c := range []struct {
		environ string
		trees   []tree
		want    string // what shows a task every GPU
	}{
		{"", nil, ""},
		{"", []tree{intel}, ""},
		{"", []tree{nvidia}, "CUDA_VISIBLE_DEVICES=0,1"},
		{"", []tree{amd}, "ROCR_VISIBLE_DEVICES=0"},
		{slurm, nil, "CUDA_VISIBLE_DEVICES=2,3"},
		{slurm, []tree{nvidia, amd, intel}, "CUDA_VISIBLE_DEVICES=2,3"},
		{slurm, []tree{amd, intel}, "ROCR_VISIBLE_DEVICES=2,3"},
		{slurm, []tree{intel}, "ZE_AFFINITY_MASK=2,3"},
		{"ZE_AFFINITY_MASK=0.0,0.1", nil, "ZE_AFFINITY_MASK=0.0,0.1"},
		{"CUDA_VISIBLE_DEVICES=GPU-8f,MIG-01,GPU-8f,-1,4", []tree{intel}, "CUDA_VISIBLE_DEVICES=GPU-8f,MIG-01"},
		{"CUDA_VISIBLE_DEVICES=", []tree{nvidia}, "CUDA_VISIBLE_DEVICES="},
		{"CUDA_VISIBLE_DEVICES=-1", []tree{nvidia}, "CUDA_VISIBLE_DEVICES="},
		{"CUDA_VISIBLE_DEVICES=NoDevFiles", []tree{nvidia}, "CUDA_VISIBLE_DEVICES="},
		{"HIP_VISIBLE_DEVICES=1", []tree{amd}, "ROCR_VISIBLE_DEVICES=1"},
		{"ROCR_VISIBLE_DEVICES=4,5 HIP_VISIBLE_DEVICES=1", []tree{amd}, "ROCR_VISIBLE_DEVICES=5"},
		{"ROCR_VISIBLE_DEVICES=4,5 HIP_VISIBLE_DEVICES=4,5", []tree{amd}, "ROCR_VISIBLE_DEVICES=4,5"},
	} {
		node := detect(t, c.environ, c.trees...)
		if got := append(node.GPUEnv(node.GPUs), "")[0]; got != c.want {
			t.Errorf("%q with %v: got %q, want %q", c.environ, c.trees, got, c.want)
		}
	}
}

func TestTaskWithoutGPUsSeesNone(t *testing.T) {
	for variable, want := range map[string]string{
		"":           "CUDA_VISIBLE_DEVICES=",
		rocrVariable: "ROCR_VISIBLE_DEVICES=",
		hipVariable:  "HIP_VISIBLE_DEVICES=-1",
		zeVariable:   "ZE_AFFINITY_MASK=-1",
	} {
		got := (&Graphics{GPUs: []string{"0"}, GPUVariable: variable}).GPUEnv(nil)
		if !slices.Equal(got, []string{want}) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestMissingProc(t *testing.T) {
	if _, err := (host{files: fstest.MapFS{}}).detect([]int{0}); err == nil ||
		!strings.Contains(err.Error(), "mount /proc") {
		t.Errorf("got %v", err)
	}
}

func TestThisMachine(t *testing.T) {
	node, err := Detect()
	if err != nil || len(node.Mask) != runtime.NumCPU() || node.CPUs < 1 || node.CPUs > len(node.Mask) ||
		node.Mem < 1<<20 {
		t.Errorf("got %+v, %v", node, err)
	}
}

func BenchmarkDetect(b *testing.B) {
	for b.Loop() {
		if _, err := Detect(); err != nil {
			b.Fatal(err)
		}
	}
}

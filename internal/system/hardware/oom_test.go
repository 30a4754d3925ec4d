package hardware

import (
	"testing"
	"testing/fstest"
)

func TestOOMKillsAreThoseOfTheNearestCgroup(t *testing.T) {
	for want, own := range map[int64]tree{
		9: {},
		2: {
			"proc/self/cgroup": "0::/job/step/task", "proc/self/mountinfo": "1 0 0:1 / /cg rw - cgroup2 cgroup2 rw",
			"cg/job/memory.events":      "oom 7\noom_kill 5\n",
			"cg/job/step/memory.events": "oom 7\noom_kill 2\noom_group_kill 0\n",
		},
		0: {
			"proc/self/cgroup": "4:memory:/job", "proc/self/mountinfo": "1 0 0:1 / /cg rw - cgroup cgroup rw,memory",
			"cg/job/memory.oom_control": "oom_kill_disable 1\nunder_oom 0\noom_kill 0\n",
		},
	} {
		files := fstest.MapFS{"proc/vmstat": {Data: []byte("pgfault 1\noom_kill 9\n")}}
		for path, text := range own {
			files[path] = &fstest.MapFile{Data: []byte(text)}
		}
		if got := (host{files: files}).oomKills(); got != want {
			t.Errorf("%v: got %d, want %d", own, got, want)
		}
	}
}

func TestAnOOMGroupHasTheLimitsAboveIt(t *testing.T) {
	files := fstest.MapFS{}
	for path, text := range (tree{
		"proc/self/cgroup": "0::/job/step/task", "proc/self/mountinfo": "1 0 0:1 / /cg rw - cgroup2 cgroup2 rw",
		"cg/job/memory.max": "1000", "cg/job/memory.current": "900", "cg/job/step/memory.max": "max",
		"cg/job/memory.stat":          "anon 500\nfile 400\nshmem 100\ninactive_file 200\nactive_file 100\n",
		"cg/job/step/task/memory.max": "10", // below the group, so it costs one process only
	}) {
		files[path] = &fstest.MapFile{Data: []byte(text)}
	}
	if group := (host{files: files}).findOOMGroup(); group != nil {
		t.Errorf("with no memory.oom.group: got %+v", group)
	}
	files["cg/job/step/memory.oom.group"] = &fstest.MapFile{Data: []byte("1\n")}
	if group := (host{files: files}).findOOMGroup(); group.Limit != 1000 || group.Free() != 400 {
		t.Errorf("the limit is %d, with %d free", group.Limit, group.Free())
	}
}

func TestFreeMemoryIsTheLeastThatTheMachineOrACgroupHasLeft(t *testing.T) {
	for want, own := range map[int64]tree{
		2048: {},
		400: {
			"proc/self/cgroup": "0::/job/step", "proc/self/mountinfo": "1 0 0:1 / /cg rw - cgroup2 cgroup2 rw",
			"cg/job/memory.max": "1000", "cg/job/memory.current": "900", "cg/job/step/memory.max": "max",
			"cg/job/memory.stat": "shmem 100\ninactive_file 200\nactive_file 100\n",
		},
		150: {
			"proc/self/cgroup": "4:memory:/job", "proc/self/mountinfo": "1 0 0:1 / /cg rw - cgroup cgroup rw,memory",
			"cg/job/memory.limit_in_bytes": "1000", "cg/job/memory.usage_in_bytes": "900",
			"cg/job/memory.stat": "total_inactive_file 50\n", "cg/memory.limit_in_bytes": "9223372036854771712",
		},
	} {
		files := fstest.MapFS{"proc/meminfo": {Data: []byte("MemTotal: 9 kB\nMemAvailable: 2 kB\n")}}
		for path, text := range own {
			files[path] = &fstest.MapFile{Data: []byte(text)}
		}
		if got := (host{files: files}).findMemory().Free(); got != want {
			t.Errorf("%v: got %d, want %d", own, got, want)
		}
	}
}

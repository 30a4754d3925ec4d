package container

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sortie-hpc/sortie/internal/system/hardware"
)

// wish is for a host that has some programs. Its directory holds app.sif, a sandbox and a folder of sources.
func wish(t *testing.T, image, programs string, env map[string]string) Request {
	dir := t.TempDir()
	for _, file := range []string{"app.sif", "box/bin/sh", "sources/Dockerfile"} {
		path := filepath.Join(dir, file)
		if os.MkdirAll(filepath.Dir(path), 0o700) != nil || os.WriteFile(path, nil, 0o600) != nil {
			t.Fatal("cannot make", path)
		}
	}
	return Request{
		Image: image, Dirs: []string{t.TempDir(), dir}, Getenv: func(name string) string { return env[name] },
		LookPath: func(name string) string {
			if slices.Contains(strings.Fields(programs), name) {
				return "/bin/" + name
			}
			return ""
		},
	}
}

func TestTheImageAndTheHostDecideTheRuntime(t *testing.T) {
	const all = "docker podman singularity apptainer"
	for _, c := range []struct{ image, programs, stated, want string }{
		{"app.sif", all, "", "apptainer DIR/app.sif"},
		{"box", "docker singularity", "", "singularity DIR/box"},
		{"sources", all, "", "podman sources"},
		{"python:3", all + " podman-hpc", "", "podman-hpc python:3"},
		{"python:3", "apptainer", "", "apptainer docker://python:3"},
		{"docker-archive:a.tar", all, "apptainer", "apptainer docker-archive:a.tar"},
		{"docker://python", all, "", "apptainer docker://python"},
		{"docker://python", "docker", "", "docker python"},
		{"box", all, "docker", "docker box"},
		{"oras://a/b", "docker", "", "needs apptainer or singularity"},
		{"app.sif", all, "docker", "docker cannot run the file app.sif"},
		{"./absent", all, "", "there is no image ./absent"},
		{"--privileged", all, "", "is not an image"},
		{"a", all, "rkt", `SORTIE_CONTAINER_RUNTIME is "rkt"`},
		{"a", all, "custom", "needs a command that has {EXECUTOR_LAUNCH_CMD}"},
	} {
		w := wish(t, c.image, c.programs, map[string]string{RuntimeVariable: c.stated})
		r, err := Find(w)
		if err != nil && !strings.Contains(err.Error(), c.want) ||
			err == nil && r.kind+" "+strings.Replace(r.image, w.Dirs[1], "DIR", 1) != c.want {
			t.Errorf("%+v: got %+v, %v", c, r, err)
		}
	}
}

func TestAUsersArgumentsFollowThePools(t *testing.T) {
	for stated, want := range map[string][]string{"": {"-v", "/a b:/c", "--init"}, "apptainer": {"-v", "/a b:/c"}} {
		w := wish(t, "a", "docker apptainer", map[string]string{
			RuntimeVariable: stated, ArgsVariable: "--init", "DATA": "/a b",
		})
		w.Pool = Choice{Docker, `-v "$DATA":/c`}
		if r, err := Find(w); err != nil || r.kind != Docker || !slices.Equal(r.args, want) {
			t.Errorf("with %q: got %+v, %v", stated, r, err)
		}
	}
	if _, err := Find(wish(t, "a", "docker", map[string]string{ArgsVariable: "-u $(id -u)"})); err == nil {
		t.Error("a command in the arguments was accepted")
	}
}

func commandLine(kind string, gpus GPUs, args ...string) string {
	r := &Runtime{kind: kind, image: "app", args: args}
	return strings.Join(r.argv(line{
		name: "n", entry: []string{"/sortie", "in"}, mounts: []string{"/work"}, gpus: gpus, user: user{7, 8, []int{9}},
	}), " ")
}

func TestCommandLines(t *testing.T) {
	const shared = "--read-only=true --env=HOME --security-opt=label=disable --env=NVIDIA_VISIBLE_DEVICES=void "
	for got, want := range map[string]string{
		commandLine(Singularity, GPUs{}, "-e"): "singularity --silent exec --bind /work:/work -e app /sortie in",
		commandLine(Docker, GPUs{}): "docker run --rm --network=host --ipc=host --pid=host --uts=host --user=7:8 " +
			"--group-add=9 " +
			shared + "--volume /work:/work --name n --entrypoint /sortie app in",
		commandLine(PodmanHPC, GPUs{}, "--mpi"): "podman-hpc run --rm --network=host --ipc=host --pid=host " +
			"--uts=host --user=7:8 --userns=keep-id " +
			"--group-add=keep-groups " + shared + "--volume /work:/work --mpi --name n --entrypoint /sortie app in",
		commandLine(Podman, GPUs{}, "--net", "host", "-u", "0", "--group-add", "5", "-v",
			"/work/:/work/:ro"): "podman run --rm --ipc=host --pid=host --uts=host " +
			shared + "--net host -u 0 --group-add 5 -v /work/:/work/:ro --name n --entrypoint /sortie app in",
	} {
		if got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestEachVendorsGPUsArePassed(t *testing.T) {
	for _, c := range []struct{ kind, variable, want string }{
		{Apptainer, "CUDA_VISIBLE_DEVICES=1", "--nv"},
		{Apptainer, "ROCR_VISIBLE_DEVICES=1", "--rocm"},
		{Docker, "CUDA_VISIBLE_DEVICES=1", "--gpus=all"},
		{Docker, "CUDA_VISIBLE_DEVICES=GPU-a,GPU-b", `--gpus="device=GPU-a,GPU-b"`},
		{Docker, "HIP_VISIBLE_DEVICES=0", "--device=/dev/kfd --device=/dev/dri"},
		{Podman, "CUDA_VISIBLE_DEVICES=MIG-a", "--device=nvidia.com/gpu=MIG-a"},
		{Podman, "ZE_AFFINITY_MASK=0.1", "--device=/dev/dri"},
		{PodmanHPC, "CUDA_VISIBLE_DEVICES=0", "--gpu"},
		{PodmanHPC, "ZE_AFFINITY_MASK=-1", "--env=NVIDIA_VISIBLE_DEVICES=void"},
	} {
		if got := commandLine(c.kind, GPUsIn([]string{c.variable})); !strings.Contains(got, " "+c.want+" ") {
			t.Errorf("%+v: got %s", c, got)
		}
	}
	if got := commandLine(Docker, GPUs{hardware.Jetson, []string{"0"}}); !strings.Contains(got, " --runtime=nvidia ") {
		t.Error("on a Jetson:", got)
	}
}

func TestTheHostsSystemIsNeverMounted(t *testing.T) {
	dir := t.TempDir()
	got := mountable([]string{"/", "/usr", "/etc", "", "/absent", dir, filepath.Dir(dir)})
	if !slices.Equal(got, []string{filepath.Dir(dir)}) {
		t.Error(got)
	}
}

func TestVariablesCombine(t *testing.T) {
	e := Environment{
		Under: []string{"A=host", "B=host"}, Over: []string{"LD_LIBRARY_PATH=/own"}, Drop: []string{"C=host", "D=host"},
	}
	got := e.Apply([]string{"B=image", "C=host", "D=image", "LD_LIBRARY_PATH=/image:" + driverLibraries})
	want := []string{"A=host", "B=image", "D=image", "LD_LIBRARY_PATH=/own:" + driverLibraries}
	if !slices.Equal(got, want) {
		t.Error(got)
	}
}

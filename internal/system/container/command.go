package container

import (
	"encoding/csv"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/sortie-hpc/sortie/internal/system/environ"
	"github.com/sortie-hpc/sortie/internal/system/hardware"
	"github.com/sortie-hpc/sortie/internal/task/template"
)

// The placeholders of a custom runtime's command. The first two are Globus Compute's.
const (
	commandSlot = "{EXECUTOR_LAUNCH_CMD}"
	scratchSlot = "{EXECUTOR_RUNDIR}"
	imageSlot   = "{IMAGE}"
)

// Subcommand is the hidden command of this binary that runs inside a container.
const Subcommand = "inside-container"

// GPUs are a task's devices, by the names that their vendor's variable takes.
type GPUs struct {
	Vendor hardware.Vendor // empty for a task with no GPU
	IDs    []string
}

// GPUsIn reads a task's devices from the variables that choose them.
func GPUsIn(variables []string) GPUs {
	vendors := map[string]hardware.Vendor{
		"CUDA_VISIBLE_DEVICES": hardware.NVIDIA, "ZE_AFFINITY_MASK": hardware.Intel,
		"ROCR_VISIBLE_DEVICES": hardware.AMD, "HIP_VISIBLE_DEVICES": hardware.AMD,
	}
	var gpus GPUs
	for _, variable := range variables {
		name, ids, _ := strings.Cut(variable, "=")
		// HIP reads CUDA's variable too, so any other vendor's variable wins over it.
		vendor := vendors[name]
		if vendor != "" && ids != "" && ids != "-1" && (gpus.Vendor == "" || gpus.Vendor == hardware.NVIDIA) {
			gpus = GPUs{vendor, strings.Split(ids, ",")}
		}
	}
	if _, err := os.Stat("/etc/nv_tegra_release"); err == nil && gpus.Vendor == hardware.NVIDIA {
		gpus.Vendor = hardware.Jetson // its GPU is NVIDIA's, but Docker reaches it another way
	}
	return gpus
}

// named returns the devices that an engine should pass into the container. A GPU's number means different devices in
// the job's cgroup, to the engine's daemon, and inside the container. So when the GPUs have only numbers, all are
// passed, and the task's variable selects among them.
func (g GPUs) named() []string {
	isNumber := func(id string) bool { return !strings.HasPrefix(id, "GPU-") && !strings.HasPrefix(id, "MIG-") }
	if len(g.IDs) == 0 || slices.ContainsFunc(g.IDs, isNumber) {
		return []string{"all"}
	}
	return g.IDs
}

// line holds what differs from one container's command line to the next.
type line struct {
	name    string   // of the container
	entry   []string // the command that runs inside
	scratch string
	mounts  []string
	gpus    GPUs
	user    user
}

type user struct {
	uid, gid int
	groups   []int
}

func currentUser() user {
	groups, _ := os.Getgroups()
	return user{os.Getuid(), os.Getgid(), groups}
}

var apptainerGPUs = map[hardware.Vendor][]string{
	hardware.NVIDIA: {"--nv"}, hardware.Jetson: {"--nv"}, hardware.AMD: {"--rocm"},
}

func (r *Runtime) argv(l line) []string {
	switch {
	case r.kind == Custom:
		quoted := make([]string, len(l.entry))
		for i, word := range l.entry {
			quoted[i] = template.Quote(word)
		}
		fill := strings.NewReplacer(commandSlot, strings.Join(quoted, " "), scratchSlot, template.Quote(l.scratch),
			imageSlot, template.Quote(r.image))
		return []string{filepath.Base(r.path), "-c", fill.Replace(r.script)}
	case r.isEngine():
		return slices.Concat([]string{r.kind, "run", "--rm"}, r.engineOptions(l), r.mountOptions("--volume", l.mounts),
			r.args, []string{"--name", l.name, "--entrypoint", l.entry[0], r.image}, l.entry[1:])
	default:
		options := apptainerGPUs[l.gpus.Vendor]
		// Without --silent, Apptainer's warnings, such as for an image with no /etc/passwd, would be in every task's
		// stderr.
		return slices.Concat([]string{r.kind, "--silent", "exec"}, options, r.mountOptions("--bind", l.mounts), r.args,
			[]string{r.image}, l.entry)
	}
}

// engineOptions turn off the engine's isolation, so that a task behaves as it would on the host.
func (r *Runtime) engineOptions(l line) (options []string) {
	unlessGiven := func(value string, names ...string) { // Docker refuses some options twice
		if !slices.ContainsFunc(r.args, func(arg string) bool { return slices.Contains(names, environ.Name(arg)) }) {
			options = append(options, names[0]+"="+value)
		}
	}
	unlessGiven("host", "--network", "--net")
	unlessGiven("host", "--ipc")
	unlessGiven("host", "--pid")
	unlessGiven("host", "--uts", "--hostname", "-h")
	unlessGiven(fmt.Sprintf("%d:%d", l.user.uid, l.user.gid), "--user", "-u", "--userns")
	if r.kind == Docker {
		for _, group := range l.user.groups {
			options = append(options, "--group-add="+strconv.Itoa(group))
		}
	} else if l.user.uid != 0 {
		unlessGiven("keep-id", "--userns", "--user", "-u")
		unlessGiven("keep-groups", "--group-add") // a project's files are often readable only through a group
	}
	// The image is read-only, as under Apptainer, because a result written into it would be deleted with the container.
	unlessGiven("true", "--read-only")
	// With its labels, SELinux would deny the mounts and the socket.
	options = append(options, "--env=HOME", "--security-opt=label=disable")
	return append(options, r.engineGPUs(l.gpus)...)
}

func (r *Runtime) engineGPUs(gpus GPUs) (options []string) {
	switch {
	case gpus.Vendor == "":
		return []string{"--env=NVIDIA_VISIBLE_DEVICES=void"} // CUDA's images ask for all
	case gpus.Vendor == hardware.AMD:
		return []string{"--device=/dev/kfd", "--device=/dev/dri"}
	case gpus.Vendor == hardware.Intel:
		return []string{"--device=/dev/dri"}
	case r.kind == PodmanHPC:
		return []string{"--gpu"}
	case r.kind == Podman:
		for _, device := range gpus.named() {
			options = append(options, "--device=nvidia.com/gpu="+device)
		}
		return options
	case gpus.Vendor == hardware.Jetson:
		return []string{"--runtime=nvidia", "--env=NVIDIA_VISIBLE_DEVICES=all"}
	case gpus.named()[0] == "all":
		return []string{"--gpus=all"}
	default:
		return []string{"--gpus=" + csvLine("device="+strings.Join(gpus.IDs, ","))}
	}
}

// mountOptions mount each host path at the same path inside, unless the user's arguments mount something else there.
func (r *Runtime) mountOptions(option string, paths []string) (options []string) {
	for _, path := range paths {
		taken := slices.ContainsFunc(r.args, func(arg string) bool {
			return slices.ContainsFunc(strings.Split(arg, ","), func(field string) bool {
				key, value, _ := strings.Cut(field, "=")
				parts := strings.Split(field, ":")
				return len(parts) > 1 && filepath.Clean(parts[1]) == path ||
					slices.Contains([]string{"dst", "destination", "target"}, key) && filepath.Clean(value) == path
			})
		})
		switch {
		case taken:
		case strings.ContainsAny(path, `:,"\`):
			options = append(options, "--mount", csvLine("type=bind", "source="+path, "destination="+path))
		default:
			options = append(options, option, path+":"+path)
		}
	}
	return options
}

func csvLine(fields ...string) string {
	var text strings.Builder
	_ = csv.NewWriter(&text).WriteAll([][]string{fields}) // a Builder cannot fail
	return strings.TrimSuffix(text.String(), "\n")
}

// systemDirs would hide the image's own system if the host's were mounted on them.
var systemDirs = []string{
	"/", "/bin", "/dev", "/etc", "/lib", "/lib64", "/opt", "/proc", "/run", "/sbin", "/sys", "/usr", "/usr/bin",
	"/usr/lib", "/usr/local", "/var",
}

// mountable returns the paths that exist and the targets of their links. It leaves out a path that lies inside another.
func mountable(paths []string) (mounts []string) {
	var all []string
	for _, path := range paths {
		if target, err := filepath.EvalSymlinks(path); err == nil && filepath.IsAbs(path) {
			all = append(all, filepath.Clean(path), target)
		}
	}
	slices.Sort(all)
	for _, path := range slices.Compact(all) {
		holdsPath := func(outer string) bool { return strings.HasPrefix(path, outer+"/") }
		if !slices.Contains(systemDirs, path) && !slices.ContainsFunc(mounts, holdsPath) {
			mounts = append(mounts, path)
		}
	}
	return mounts
}

// removal is the command that ends and removes a container whose client has died.
func (r *Runtime) removal(name string) []string { return []string{r.kind, "rm", "--force", name} }

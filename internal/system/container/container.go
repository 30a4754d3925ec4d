// Package container starts processes inside images. Start with [Find], then call [Runtime.Start].
//
// A runtime never runs the task's command. It runs this same static binary, which asks the worker
// for an [Order] over a Unix socket and carries it out. So variables, descriptors and cores reach
// the inside alike under every runtime, and no value is read by a shell or shown by ps.
package container

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/shell"

	"github.com/sortie-hpc/sortie/internal/system/taskfiles"
)

// The kinds of runtime. All but Custom are also their programs' names.
const (
	Apptainer   = "apptainer"
	Singularity = "singularity"
	PodmanHPC   = "podman-hpc"
	Podman      = "podman"
	Docker      = "docker"
	Custom      = "custom"
)

// The variables by which a user states what a pool's keys would.
const (
	RuntimeVariable = "SORTIE_CONTAINER_RUNTIME"
	ArgsVariable    = "SORTIE_CONTAINER_ARGS"
)

var (
	// fileRuntimes start a container as their own child, from a file or a folder.
	fileRuntimes = []string{Apptainer, Singularity}
	// engines keep images in a store, and start containers that are not their descendants.
	engines = []string{PodmanHPC, Podman, Docker}
)

// Choice is a stated runtime and its arguments, as shell text. Either may be empty.
type Choice struct{ Kind, Args string }

// Check refuses arguments that no task could use.
func (c Choice) Check() error {
	if c.Kind != Custom {
		_, err := c.fields(func(string) string { return "x" })
		return err
	}
	if !strings.Contains(c.Args, commandSlot) {
		return fmt.Errorf("a custom container runtime needs a command that has %s, in container_args or %s",
			commandSlot, ArgsVariable)
	}
	return nil
}

// HoldsImage reports whether the choice is a whole command that names its own image.
func (c Choice) HoldsImage() bool {
	return c.Kind == Custom && c.Args != "" && !strings.Contains(c.Args, imageSlot)
}

func (c Choice) fields(getenv func(string) string) ([]string, error) {
	fields, err := shell.Fields(c.Args, getenv)
	if err != nil {
		return nil, fmt.Errorf("the container arguments %q cannot be read (%w); "+
			"they may have quotes and $VARIABLES, but no commands", c.Args, err)
	}
	return fields, nil
}

// Request describes a container for which a runtime is to be found.
type Request struct {
	Image string
	Pool  Choice
	Dirs  []string // where a relative path is looked for
	// Getenv reads the task's variables, and LookPath finds a program on the host, or returns "".
	Getenv   func(name string) string
	LookPath func(name string) string
}

// Runtime is a program on this host, with an image that it can run.
type Runtime struct {
	kind, path, image string
	args              []string
	script            string // for Custom
}

// Find picks the runtime for an image, or says why there is none.
func Find(request Request) (*Runtime, error) {
	if strings.HasPrefix(request.Image, "-") {
		return nil, fmt.Errorf("%q is not an image; a runtime's options go in container_args or %s", request.Image,
			ArgsVariable)
	}
	choice := request.choice()
	r := &Runtime{kind: choice.Kind, image: request.Image}
	if r.kind == Custom {
		if err := choice.Check(); err != nil {
			return nil, err
		}
		// Bash is preferred because it replaces itself with a single command, which then receives the signals.
		r.path, r.script = cmp.Or(request.LookPath("bash"), "/bin/sh"), choice.Args
		return r, nil
	}
	file, err := taskfiles.FindImage(request.Image, request.Dirs...)
	if err != nil {
		return nil, err
	}
	scheme, reference, isURL := strings.Cut(request.Image, "://")
	candidates := slices.Concat(engines, fileRuntimes)
	switch {
	case r.kind != "" && !slices.Contains(candidates, r.kind):
		return nil, fmt.Errorf("%s is %q; use %s or %s", RuntimeVariable, r.kind, strings.Join(candidates, ", "),
			Custom)
	case r.isEngine() && taskfiles.IsImagePath(request.Image):
		return nil, fmt.Errorf("%s cannot run the file %s; name an image in its store, or use apptainer", r.kind,
			request.Image)
	case r.kind != "":
		candidates = []string{r.kind}
	case scheme == "docker" && isURL:
		candidates = slices.Concat(fileRuntimes, engines)
	case file != "" || isURL:
		candidates = fileRuntimes
	}
	for _, r.kind = range candidates {
		r.path = request.LookPath(r.kind)
		if r.path != "" {
			break
		}
	}
	switch {
	case r.path == "":
		return nil, fmt.Errorf("the image %s needs %s, and the PATH has no such program; "+
			"load its module before you submit, or in the pool's setup",
			request.Image, strings.Join(candidates, " or "))
	case r.isEngine():
		r.image = strings.TrimPrefix(request.Image, "docker://")
	case file != "":
		r.image = file
	case reference == "" && !hasTransport(request.Image):
		r.image = "docker://" + request.Image
	}
	r.args, err = choice.fields(request.Getenv)
	if err != nil {
		return nil, err
	}
	return r, nil
}

// choice combines the pool's runtime with the user's. The pool's runtime wins. The user's arguments follow the pool's,
// unless they are meant for another runtime.
func (r Request) choice() Choice {
	choice, own := r.Pool, Choice{r.Getenv(RuntimeVariable), r.Getenv(ArgsVariable)}
	if choice.Kind == "" {
		choice.Kind = own.Kind
	}
	if (own.Kind == "" || own.Kind == choice.Kind) && (choice.Kind != Custom || choice.Args == "") {
		choice.Args += " " + own.Args
	}
	choice.Args = strings.TrimSpace(choice.Args)
	return choice
}

func (r *Runtime) isEngine() bool { return slices.Contains(engines, r.kind) }

// hasTransport reports whether Apptainer reads an image's start as its source, with no slashes.
func hasTransport(image string) bool {
	transport, _, found := strings.Cut(image, ":")
	return found && slices.Contains([]string{"docker-archive", "docker-daemon", "oci", "oci-archive"}, transport)
}

package doctor

import (
	"cmp"
	"context"
	_ "embed"
	"os/exec"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/cli/doctor/survey"
	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/task"
)

//go:embed probes/imports.py
var importsProbe string

const mpi4pyModule = "mpi4py.MPI"

// python is what probes/imports.py prints.
type python struct {
	Host       string
	Executable string
	Version    string
	Faults     map[string]string
}

func (p python) minor() string { return p.Version[:max(strings.LastIndexByte(p.Version, '.'), 0)] }

// ownPython stands for the one that would run the user's script. It is empty if there is none.
func ownPython(ctx context.Context) python {
	ctx, cancel := context.WithTimeout(ctx, taskPatience)
	defer cancel()
	reply, _ := provider.Command{Argv: []string{"python3", "-c", importsProbe}}.Run(ctx)
	return append(survey.Parse[python](reply.Stdout), python{})[0]
}

// checkPython tries the interpreter that Python calls would get: the pool's, or the caller's own where files are shared.
func (e *Exam) checkPython(ctx context.Context) Finding {
	own, onPath := ownPython(ctx), e.nodes[0].Programs["python3"]
	program := "python3"
	if e.shared() && e.image() == "" {
		program = cmp.Or(own.Executable, program)
	}
	if e.pool != nil {
		program = cmp.Or(e.pool.Python, program)
	}
	if program == "python3" && onPath == "" && e.Imports == nil {
		return found(Skipped, "the nodes have no python3 on PATH, so they can run commands but no Python calls")
	}
	pythons, r := e.tryPython(ctx, program, e.Imports)
	if !r.passed() {
		return r.fault(program + " does not run on the nodes").next("keep Python on a shared file system, or load what it needs in the pool's setup")
	}
	var versions, mismatches, failures groups
	for _, p := range pythons {
		versions.add(p.Host, "Python %s at %s", p.Version, p.Executable)
		if own.Version != "" && p.minor() != own.minor() {
			mismatches.add(p.Host, "Python %s, but this host has %s", p.Version, own.Version)
		}
		for _, module := range e.Imports {
			if fault := p.Faults[module]; fault != "" {
				failures.add(p.Host, "cannot import %s (%s)", module, fault)
			}
		}
	}
	details := e.noteMPI4Py(program, pythons)
	// The setup may bring another Python, which is the one that commands get.
	if here, _ := exec.LookPath("python3"); program != "python3" && onPath != "" && onPath != here {
		if others, r := e.tryPython(ctx, onPath, nil); r.passed() {
			details = append(details, "Python calls use that one, and commands get "+others[0].Version+" at "+onPath)
			if e.mpi4py == "" {
				details = append(details, e.noteMPI4Py(onPath, others)...)
			}
		}
	}
	switch {
	case !mismatches.empty():
		return found(Fault, "%s", &mismatches).with(failures.lines()...).with(details...).
			next("Python calls need the same minor version; name a %s as the pool's python, or put it first on PATH in the pool's setup or image", own.minor())
	case !failures.empty():
		return found(Fault, "%s", &failures).with(versions.lines()...).with(details...).
			next("install it for that Python, or load what it needs in the pool's setup")
	case e.Imports != nil:
		return found(OK, "%s, with %s", &versions, strings.Join(e.Imports, ", ")).with(details...)
	}
	return found(OK, "%s", &versions).with(details...)
}

func (e *Exam) tryPython(ctx context.Context, program string, modules []string) ([]python, result) {
	argv := slices.Concat([]string{program, "-c", importsProbe, mpi4pyModule}, modules)
	r := e.run(ctx, errand{argv: argv, needs: e.everyNode()})
	pythons := survey.Parse[python](r.stdout)
	if r.passed() && len(pythons) != len(e.workers) {
		r.Cause, r.Reason = task.Exited, "it ended before it had tried the modules"
	}
	return pythons, r
}

// noteMPI4Py keeps a Python whose mpi4py loads everywhere, and explains one that is there but does not.
func (e *Exam) noteMPI4Py(program string, pythons []python) []string {
	var faults groups
	loads := true
	for _, p := range pythons {
		fault := p.Faults[mpi4pyModule]
		if loads = loads && fault == ""; fault != "" && !strings.HasSuffix(fault, "No module named 'mpi4py'") {
			line, _, _ := strings.Cut(fault, "\n")
			faults.add(p.Host, "mpi4py does not load (%s)", line)
		}
	}
	if loads {
		e.mpi4py = program
	}
	return faults.lines()
}

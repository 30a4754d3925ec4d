package nodes

import (
	"cmp"
	"context"
	_ "embed"
	"os/exec"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/cli/doctor/report"
	"github.com/sortie-hpc/sortie/internal/cli/doctor/survey"
	"github.com/sortie-hpc/sortie/internal/cli/doctor/tasks"
	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/task"
)

//go:embed imports.py
var importsProbe string

const mpi4pyModule = "mpi4py.MPI"

// python is what imports.py prints.
type python struct {
	Host       string
	Executable string
	Version    string
	Faults     map[string]string
}

func (p python) minor() string { return p.Version[:max(strings.LastIndexByte(p.Version, '.'), 0)] }

// ownPython describes the Python on this host that would run the user's script. It is empty if there is none.
func ownPython(ctx context.Context) python {
	ctx, cancel := context.WithTimeout(ctx, tasks.Timeout)
	defer cancel()
	reply, _ := provider.Command{Argv: []string{"python3", "-c", importsProbe}}.Run(ctx)
	return append(survey.Parse[python](reply.Stdout), python{})[0]
}

// CheckPython tries the interpreter that Python calls would get. That is the pool's python, or else the caller's
// own Python if the nodes see this host's files.
func (c *Checker) CheckPython(ctx context.Context) report.Finding {
	own := ownPython(ctx)
	onPath := c.Facts.Nodes[0].Programs["python3"]
	program := cmp.Or(c.Pool.Python, "python3")
	if c.Pool.Shared() && c.image() == "" {
		program = cmp.Or(c.Pool.Python, own.Executable, program)
	}
	if program == "python3" && onPath == "" && c.Imports == nil {
		return report.Skip("the nodes have no python3 on PATH, so they can run commands but no Python calls")
	}
	pythons, r := c.tryPython(ctx, program, c.Imports)
	if !r.Passed() {
		return r.Fault(program + " does not run on the nodes").
			Advise("keep Python on a shared file system, or load what it needs in the pool's setup")
	}
	var versions, mismatches, failures report.ByHost
	for _, p := range pythons {
		versions.Add(p.Host, "Python %s at %s", p.Version, p.Executable)
		if own.Version != "" && p.minor() != own.minor() {
			mismatches.Add(p.Host, "Python %s, but this host has %s", p.Version, own.Version)
		}
		for _, module := range c.Imports {
			if fault := p.Faults[module]; fault != "" {
				failures.Add(p.Host, "cannot import %s (%s)", module, fault)
			}
		}
	}
	details := c.checkMPI4Py(program, pythons)
	// The setup may put another Python on PATH, and commands get that Python.
	if here, _ := exec.LookPath("python3"); program != "python3" && onPath != "" && onPath != here {
		others, r := c.tryPython(ctx, onPath, nil)
		if r.Passed() {
			details = append(details, "Python calls use that one, and commands get "+others[0].Version+" at "+onPath)
			if c.Facts.MPI4Py == "" {
				details = append(details, c.checkMPI4Py(onPath, others)...)
			}
		}
	}
	switch {
	case !mismatches.Empty():
		return report.Fail("%s", &mismatches).With(failures.Lines()...).With(details...).
			Advise("Python calls need the same minor version; name a " + own.minor() +
				" as the pool's python, or put it first on PATH in the pool's setup or image")
	case !failures.Empty():
		return report.Fail("%s", &failures).With(versions.Lines()...).With(details...).
			Advise("install it for that Python, or load what it needs in the pool's setup")
	case c.Imports != nil:
		return report.Pass("%s, with %s", &versions, strings.Join(c.Imports, ", ")).With(details...)
	}
	return report.Pass("%s", &versions).With(details...)
}

func (c *Checker) tryPython(ctx context.Context, program string, modules []string) ([]python, tasks.Result) {
	argv := slices.Concat([]string{program, "-c", importsProbe, mpi4pyModule}, modules)
	r := c.Runner.Run(ctx, tasks.Task{Argv: argv, Needs: c.Runner.EveryNode()})
	pythons := survey.Parse[python](r.Stdout)
	if r.Passed() && len(pythons) != len(c.Runner.Workers) {
		r.Cause, r.Reason = task.Exited, "it ended before it had tried the modules"
	}
	return pythons, r
}

// checkMPI4Py remembers a Python whose mpi4py loads on every node. If mpi4py is installed but does not load,
// the result says why.
func (c *Checker) checkMPI4Py(program string, pythons []python) []string {
	if !slices.ContainsFunc(pythons, func(p python) bool { return p.Faults[mpi4pyModule] != "" }) {
		c.Facts.MPI4Py = program
	}
	var faults report.ByHost
	for _, p := range pythons {
		if fault := p.Faults[mpi4pyModule]; fault != "" && !strings.HasSuffix(fault, "No module named 'mpi4py'") {
			line, _, _ := strings.Cut(fault, "\n")
			faults.Add(p.Host, "mpi4py does not load (%s)", line)
		}
	}
	return faults.Lines()
}

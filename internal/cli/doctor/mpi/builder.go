package mpi

import (
	"cmp"
	"context"
	"crypto/rand"
	_ "embed"
	"encoding/json"
	"path/filepath"
	"strings"

	"github.com/sortie-hpc/sortie/internal/cli/doctor/nodes"
	"github.com/sortie-hpc/sortie/internal/cli/doctor/report"
	"github.com/sortie-hpc/sortie/internal/cli/doctor/survey"
	"github.com/sortie-hpc/sortie/internal/cli/doctor/tasks"
	"github.com/sortie-hpc/sortie/internal/task"
)

var (
	//go:embed probes/probe.c
	cProbe string
	//go:embed probes/probe.py
	pythonProbe string
)

const (
	// compilerVariable names the MPI compiler, as it does for mpi4py and for configure scripts.
	compilerVariable = "MPICC"
	// crayVariable is set where plain cc is the MPI compiler.
	crayVariable = "CRAYPE_VERSION"
)

// Compilers are the names of MPI compilers, in order of preference.
var Compilers = []string{"mpicc", "mpiicx", "mpiicc", "cc", "mpicc.openmpi", "mpicc.mpich"}

// builder puts the built-in probes on the nodes. It builds them in tasks, so that the pool's setup decides
// which MPI they get.
type builder struct {
	runner *tasks.Runner
	facts  nodes.Facts
	// dir holds the probes, at the same path on every node. If the nodes share no directory, each has its own.
	dir string
}

// needs are those of a task that writes into every copy of the folder.
func (b *builder) needs() task.Needs {
	if b.facts.SharedDir == "" {
		return b.runner.EveryNode()
	}
	return task.Needs{}
}

func (b *builder) writeSources(ctx context.Context) tasks.Result {
	if b.facts.SharedDir != "" {
		b.dir = filepath.Join(b.facts.SharedDir, "probes")
	}
	b.dir = cmp.Or(b.dir, filepath.Join(nodes.AnyDirectory, "sortie-doctor-"+rand.Text()))
	files := map[string]string{filepath.Join(b.dir, "probe.c"): cProbe, filepath.Join(b.dir, "probe.py"): pythonProbe}
	_, r := b.runner.Ask(ctx, b.needs(), survey.Question{Files: files})
	return r
}

// removeFiles removes the nodes' own folders. A shared folder is removed with the cluster's directory.
func (b *builder) removeFiles(ctx context.Context) {
	if b.dir != "" && b.facts.SharedDir == "" {
		ctx, cancel := context.WithTimeout(ctx, tasks.LastMoments)
		defer cancel()
		b.runner.Run(ctx, tasks.Task{Argv: []string{"rm", "-rf", b.dir}, Needs: b.needs()})
	}
}

// buildAll returns the C probe and the mpi4py probe, as far as the nodes can run them.
func (b *builder) buildAll(ctx context.Context) (probes []*program, _ report.Finding) {
	const advice = "load an MPI in the pool's setup, name its compiler in MPICC, or give a command of your own after --"
	compilers := b.compilers()
	if compilers == nil && b.facts.MPI4Py == "" {
		return nil, report.Skip("tasks find neither mpicc nor mpi4py").Advise("to try MPI, " + advice)
	}
	r := b.writeSources(ctx)
	if !r.Passed() {
		return nil, r.Fault("the probes cannot be written to " + b.dir).
			Advise("free some space there, or give a command of your own after --")
	}
	var inC *program
	if compilers != nil {
		inC, r = b.buildC(ctx, compilers[0])
	}
	var names []string
	for _, p := range []*program{inC, b.pythonProbe()} {
		if p != nil {
			probes = append(probes, p)
			names = append(names, p.name)
		}
	}
	if !r.Passed() { // only a warning, because many sites have compilers on their login nodes alone
		return probes, r.Fault(compilers[0] + " cannot build a program on the nodes").As(report.Warning).Advise(advice)
	}
	return probes, report.Pass("%s", strings.Join(names, "; "))
}

// buildFor returns a probe that uses a given MPI library, or nil.
func (b *builder) buildFor(ctx context.Context, wanted library) *program {
	if wanted.Path == "" {
		return nil
	}
	r := b.writeSources(ctx)
	if !r.Passed() {
		return nil
	}
	matches := func(p *program) bool { return p != nil && b.identify(ctx, p.runs[0]).Path == wanted.Path }
	beside := filepath.Join(filepath.Dir(filepath.Dir(wanted.Path)), "bin", "mpicc")
	for _, compiler := range append(b.compilers(), beside) {
		p, _ := b.buildC(ctx, compiler)
		if matches(p) {
			p.runs = p.runs[:1] // the user's command may not need threads
			return p
		}
	}
	if p := b.pythonProbe(); matches(p) {
		return p
	}
	return nil
}

func (b *builder) pythonProbe() *program {
	if b.facts.MPI4Py == "" {
		return nil
	}
	return &program{name: "mpi4py", runs: [][]string{{b.facts.MPI4Py, filepath.Join(b.dir, "probe.py")}}}
}

// compilers lists the MPI compilers that tasks find. The compiler that users would get comes first.
func (b *builder) compilers() (all []string) {
	node := b.facts.Nodes[0]
	if named := node.Variables[compilerVariable]; strings.TrimSpace(named) != "" {
		all = append(all, named)
	}
	for _, name := range Compilers {
		if node.Programs[name] != "" && (name != "cc" || node.Variables[crayVariable] != "") {
			all = append(all, name)
		}
	}
	return all
}

func (b *builder) buildC(ctx context.Context, compiler string) (*program, tasks.Result) {
	path := filepath.Join(b.dir, "probe-"+rand.Text())
	argv := append(strings.Fields(compiler), "-pthread", "-o", path, filepath.Join(b.dir, "probe.c"))
	r := b.runner.Run(ctx, tasks.Task{Argv: argv, Needs: b.needs()})
	if !r.Passed() {
		return nil, r
	}
	return &program{name: "C with " + filepath.Base(compiler), runs: [][]string{{path}, {path, "threads"}}}, r
}

// identify asks a node which MPI a command uses.
func (b *builder) identify(ctx context.Context, argv []string) library {
	r := b.runner.Run(ctx, tasks.Task{Argv: append(tasks.Sortie("launch", "identify", "--"), argv...)})
	var answer struct {
		Library library `json:"library"`
	}
	_, text, _ := strings.Cut(r.Stdout, "{")
	_ = json.NewDecoder(strings.NewReader("{" + text)).Decode(&answer) // with no answer, the library stays unknown
	return answer.Library
}

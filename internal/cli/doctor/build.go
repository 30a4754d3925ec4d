package doctor

import (
	"context"
	"crypto/rand"
	_ "embed"
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/cli/doctor/survey"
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

// compilers are in order of preference.
var compilers = []string{"mpicc", "mpiicx", "mpiicc", "cc", "mpicc.openmpi", "mpicc.mpich"}

// workshop is a folder, at the same path on every node, that holds the probes.
type workshop struct {
	dir string
	// each says that every node has a folder of its own.
	each bool
}

// openWorkshop writes the probes' source where the nodes can read it.
func (e *Exam) openWorkshop(ctx context.Context) (workshop, *Finding) {
	w := workshop{dir: filepath.Join(string(e.session.Dir), "probes")}
	if w.each = !e.nodesSee(clusterRole); w.each {
		w.dir = filepath.Join(anyDirectory, "sortie-doctor-"+rand.Text())
		e.ownScratch = w.dir
	}
	files := map[string]string{filepath.Join(w.dir, "probe.c"): cProbe, filepath.Join(w.dir, "probe.py"): pythonProbe}
	if _, r := e.ask(ctx, e.builders(w), survey.Question{Files: files}); !r.passed() {
		return w, new(r.fault("the probes cannot be written to " + w.dir).next("free some space there, or give a command of your own after --"))
	}
	return w, nil
}

func (e *Exam) builders(w workshop) task.Needs {
	if w.each {
		return e.everyNode()
	}
	return task.Needs{CPUs: 1}
}

func (e *Exam) removeScratch(ctx context.Context) {
	if e.ownScratch != "" {
		ctx, cancel := context.WithTimeout(ctx, lastMoments)
		defer cancel()
		e.run(ctx, errand{argv: []string{"rm", "-rf", e.ownScratch}, needs: e.everyNode()})
	}
}

func (e *Exam) pythonSubject(w workshop) *subject {
	if e.mpi4py == "" {
		return nil
	}
	return &subject{name: "mpi4py", runs: [][]string{{e.mpi4py, filepath.Join(w.dir, "probe.py")}}}
}

// nodeCompilers lists the MPI compilers that tasks find, the one that users would get first.
func (e *Exam) nodeCompilers() (all []string) {
	node := e.nodes[0]
	if named := node.Variables[compilerVariable]; strings.TrimSpace(named) != "" {
		all = append(all, named)
	}
	for _, name := range compilers {
		if node.Programs[name] != "" && (name != "cc" || node.Variables[crayVariable] != "") {
			all = append(all, name)
		}
	}
	return all
}

// cSubject builds the C probe in a task, so that the pool's setup decides which MPI it gets.
func (e *Exam) cSubject(ctx context.Context, w workshop, compiler string) (*subject, result) {
	program := filepath.Join(w.dir, "probe-"+rand.Text())

	argv := append(strings.Fields(compiler), "-pthread", "-o", program, filepath.Join(w.dir, "probe.c"))
	r := e.run(ctx, errand{argv: argv, needs: e.builders(w)})
	if !r.passed() {
		return nil, r
	}
	return &subject{name: "C with " + filepath.Base(compiler), runs: [][]string{{program}, {program, "threads"}}}, r
}

// identify asks a node which MPI a command uses.
func (e *Exam) identify(ctx context.Context, argv []string) library {
	r := e.run(ctx, errand{argv: sortieOnNode(slices.Concat([]string{"launch", "identify", "--"}, argv)...), needs: task.Needs{CPUs: 1}})
	var answer struct {
		Library library `json:"library"`
	}
	_ = json.NewDecoder(strings.NewReader(r.stdout[max(strings.IndexByte(r.stdout, '{'), 0):])).Decode(&answer) // with no answer, it stays unknown
	return answer.Library
}

// gaugeFor finds a probe that uses the same library as the user's command, to measure in its place.
func (e *Exam) gaugeFor(ctx context.Context, wanted library) *subject {
	if wanted.Path == "" {
		return nil
	}
	w, fault := e.openWorkshop(ctx)
	if fault != nil {
		return nil
	}
	same := func(s *subject) bool { return s != nil && e.identify(ctx, s.runs[0]).Path == wanted.Path }
	beside := filepath.Join(filepath.Dir(filepath.Dir(wanted.Path)), "bin", "mpicc")
	for _, compiler := range append(e.nodeCompilers(), beside) {
		if s, _ := e.cSubject(ctx, w, compiler); same(s) {
			s.runs = s.runs[:1]
			return s
		}
	}
	if s := e.pythonSubject(w); same(s) {
		return s
	}
	return nil
}

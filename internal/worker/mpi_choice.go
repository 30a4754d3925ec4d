package worker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/system/environ"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/shell"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/launcher"
)

// identifyPatience covers a Python that imports mpi4py from a busy file system.
const identifyPatience = 5 * time.Minute

// libraryVariables start the variables that can change which MPI a program gets.
var libraryVariables = []string{"PATH=", "LD_", "PYTHON", "MPI4PY_", "CRAY_MPICH_", "PALS_PMI=", "SLURM_MPI_TYPE="}

// choose finds how a launch's ranks must start, once for each program of a job.
func (w *worker) choose(l *launch, stated task.Launcher, ranks int) (launcher.Choice, *task.Ending) {
	alone := !stated.Explicit() && ranks == 1
	first := "python3"
	if !l.isCall() { // to find a call's interpreter may block
		first, _, _ = strings.Cut(l.words()[0], " ")
	}
	switch {
	case !launcher.IsLauncher(first):
	case alone:
		return launcher.Choice{Launcher: task.PMI}, nil
	case ranks > 1 && (!stated.Explicit() || stated.External()):
		return launcher.Choice{Fault: "sortie starts the ranks, and each would run " + first + " again; leave that and its flags out"}, nil
	}
	// Under --mpi pmi the look still tells whether the ranks must be seen to start MPI.
	if stated.Explicit() && !stated.External() && (stated != task.PMI || ranks == 1 || l.isCall()) {
		return launcher.Choice{Launcher: stated}, nil
	}
	own := *l // work that is abandoned must share nothing that changes
	var choice launcher.Choice
	var err error
	if ending := w.unlessStuck(l.attempt, "a look at its program", func(context.Context) {
		key := fmt.Sprint(stated, alone, own.image, first, own.isCall() || first == own.words()[0], own.identity())
		identify, _ := own.job.choices.LoadOrStore(key, sync.OnceValues(func() (launcher.Choice, error) {
			found, err := w.identify(&own, stated)
			if alone {
				found = found.ForOneRank()
			}
			return found, err
		}))
		if choice, err = identify.(func() (launcher.Choice, error))(); err != nil || choice.Fault != "" {
			own.job.choices.Delete(key)
		}
	}, func() {}); ending != nil {
		return launcher.Choice{}, ending
	}
	if err != nil {
		return choice, new(w.cannotStart(err))
	}
	return choice, nil
}

// words is the command whose MPI matters.
func (l *launch) words() []string {
	switch {
	case l.isCall() && l.image != "":
		return []string{"python3"}
	case l.isCall():
		return []string{findPython(l.job.python(), l.sharedEnv(), l.cwd).Executable}
	case l.command.Argv == nil:
		return []string{strings.TrimPrefix(l.command.Shell, shell.Unchecked)}
	default:
		return l.command.Argv
	}
}

// identity is equal for launches that use the same MPI, whatever their other arguments.
func (l *launch) identity() []string {
	env := slices.DeleteFunc(l.sharedEnv(), func(variable string) bool { return !environ.HasAnyPrefix(variable, libraryVariables) })
	identity := slices.Concat(env, launcher.ProgramsBehind(l.words(), l.sharedEnv(), l.cwd))
	if l.image != "" { // its programs cannot be seen from here
		first, _, _ := strings.Cut(l.words()[0], " ")
		identity = append(identity, first, fmt.Sprint(l.StepIndex))
	}
	return identity
}

// identify has the sortie binary look at the program from where it will run, which may be a container.
func (w *worker) identify(l *launch, stated task.Launcher) (launcher.Choice, error) {
	choice, err := w.askSelf(l, "--mpi="+string(stated), "--")
	if err == nil && l.image != "" && choice.Launcher.External() && !choice.HasDaemons() {
		host := *l // the scheduler's launcher is not in the image
		host.image = ""
		return w.askSelf(&host, "--mpi="+string(stated), "--family="+string(choice.Library.Family), "--")
	}
	return choice, err
}

func (w *worker) askSelf(l *launch, flags ...string) (choice launcher.Choice, err error) {
	self, err := os.Executable()
	if err != nil {
		return choice, err
	}
	files := []uintptr{process.Null()}
	var streams [2]*os.File
	for i := range streams {
		fd, err := unix.MemfdCreate("identify", unix.MFD_CLOEXEC)
		if err != nil {
			return choice, err
		}
		stream := os.NewFile(uintptr(fd), "identify")
		defer stream.Close()
		streams[i], files = stream, append(files, uintptr(fd))
	}
	look := l.with(slices.Concat([]string{self, "launch", "identify"}, flags, l.words()))
	p, err := w.startProgram(look, &process.Spec{Env: l.sharedEnv(), Dir: l.cwd, Files: files}, nil)
	if err != nil {
		return choice, err
	}
	defer process.Release(false, p)
	ctx, exited := context.WithTimeout(context.Background(), identifyPatience)
	defer exited()
	if p.Notify(exited); p.Exit() == nil {
		<-ctx.Done()
	}
	read := func(file *os.File) []byte {
		text, _ := io.ReadAll(io.NewSectionReader(file, 0, process.PipeSize))
		return text
	}
	if json.Unmarshal(read(streams[0]), &choice) == nil {
		return choice, nil
	}
	words := fmt.Sprint("no answer within ", identifyPatience, "; state it with --mpi")
	if exit := p.Exit(); exit != nil {
		words = cmp.Or(strings.TrimSpace(string(read(streams[1]))), "the look "+exit.String())
	}
	return choice, errors.New("cannot find out which MPI it uses: " + words)
}

// Package launcher finds out how a program's MPI must be started, and writes the command line of
// the mpirun, srun or mpiexec that does it. Start with [Choose].
//
// Such a launcher never runs the program. Its ranks are shims, which hand their environment to the node's worker
// through [Listen], and exit as the real rank does. So under every launcher the ranks are the worker's own
// children, and their cores, limits, output and clean-up are handled in the same way.
package launcher

import (
	"bytes"
	"context"
	"debug/elf"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/system/lazy"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Family groups the MPIs that start in the same way.
type Family string

// The families. The empty one means that no MPI was found.
const (
	MPICH   Family = "mpich" // Intel MPI and MVAPICH too
	OpenMPI Family = "openmpi"
	Cray    Family = "cray"
	PMIx    Family = "pmix" // an MPICH that was built for PMIx, as on Aurora
	PMI2    Family = "pmi2" // an MPICH that was built for Slurm's own PMI library
)

// Library is the MPI that a program uses. Path is empty when only its name is known.
type Library struct {
	Family Family `json:"family"`
	Path   string `json:"path"`
	// Expected says that the ranks should be seen to start MPI. A Python may have mpi4py, and not use it.
	Expected bool `json:"expected"`
	// Unwrapped says that the command is the MPI program itself, so nothing can clear its environment.
	Unwrapped bool `json:"unwrapped"`
}

// UnjoinedReason is why a task fails if its ranks were expected to start MPI, and exited with 0 without doing so.
const UnjoinedReason = "no rank began MPI's start-up, so its MPI program may have run as separate one-rank jobs; " +
	wrapperAdvice

const wrapperAdvice = "a wrapper must keep the launcher's variables, such as PMI_* and PMIX_*; " +
	"for an image use --container, " +
	"for a script with its own mpiexec --mpi script, and for ranks that use no MPI --mpi none"

var (
	launcherName = lazy.Regexp(`^(mpirun|mpiexec|orterun|prterun|srun|aprun|ibrun)($|\.)`)
	runtimeName  = lazy.Regexp(`^(apptainer|singularity|podman|podman-hpc|docker|shifter)$`)
)

// IsLauncher reports whether a program starts ranks by itself.
func IsLauncher(program string) bool { return launcherName().MatchString(filepath.Base(program)) }

// SpeaksPMI is false for a library that is known to have no use for the workers' own PMI.
func (l Library) SpeaksPMI() bool { return l.Family != Cray && l.Family != PMIx && l.Family != PMI2 }

// Identify finds the MPI of a command that would run in this process's directory and environment.
// A compiled program counts before a Python, which may have mpi4py and not use it.
// Under --mpi pmi a Python is not asked, as that may be slow and could change nothing.
func Identify(ctx context.Context, command []string, stated task.Launcher) Library {
	cwd, _ := os.Getwd()
	env := os.Environ()
	programs := ProgramsBehind(command, env, cwd)
	looks := []func(context.Context, string) []string{linkedBy}
	if stated != task.PMI {
		looks = append(looks, loadedByMPI4Py)
	}
	for _, libraries := range looks {
		for i, program := range programs {
			if slices.Index(programs, program) < i {
				continue
			}
			if library := classify(libraries(ctx, program)); library.Family != "" {
				library.Expected = !isPython(program)
				library.Unwrapped = library.Expected && !separators().MatchString(command[0]) &&
					slices.Equal(Programs(command[:1], env, []string{cwd}), []string{program})
				return library
			}
		}
	}
	hidden := slices.ContainsFunc(programs, func(path string) bool {
		return runtimeName().MatchString(filepath.Base(path))
	})
	// These two libraries run as one-rank jobs, without an error, when their launcher is missing. So where one of them
	// is set up in the environment, any command is assumed to use it.
	switch {
	case os.Getenv("PALS_PMI") == "pmix":
		return Library{Family: PMIx, Expected: hidden}
	case os.Getenv("CRAY_MPICH_VERSION") != "":
		return Library{Family: Cray, Expected: hidden}
	}
	return Library{Expected: hidden}
}

var libraryPaths = lazy.Regexp(`\S*lib[^/\s]*\.so\S*`)

// linkedBy lists the libraries of a program, as its own loader finds them.
func linkedBy(ctx context.Context, program string) []string {
	file, err := elf.Open(program)
	if err != nil {
		return nil
	}
	defer file.Close()
	names, _ := file.ImportedLibraries()
	i := slices.IndexFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
	if i < 0 {
		return names
	}
	loader, _ := io.ReadAll(file.Progs[i].Open())
	// $ORIGIN means the directory of the real file. With the variable, glibc goes on past a missing library.
	resolved, _ := filepath.EvalSymlinks(program)
	listing := outputOf(ctx, []string{"LD_TRACE_LOADED_OBJECTS=1"}, string(bytes.TrimRight(loader, "\x00")), "--list",
		resolved)
	return append(libraryPaths().FindAllString(listing, -1), names...)
}

const mpi4pyProbe = `import mpi4py
mpi4py.rc.initialize = False
from mpi4py import MPI
print(open("/proc/self/maps").read())`

func loadedByMPI4Py(ctx context.Context, program string) []string {
	if !isPython(program) {
		return nil
	}
	return libraryPaths().FindAllString(outputOf(ctx, nil, program, "-c", mpi4pyProbe), -1)
}

var (
	mpiName     = lazy.Regexp(`^libmpi(ch|fort|_\w+)?(-\w+)?\.so`)
	openMPIName = lazy.Regexp(`^libopen-pal|^libmpi\w*\.so\.40`)
	crayName    = lazy.Regexp(`^libmpi_(cray|gnu|intel|nvidia|aocc|amd)`)
	pmixName    = lazy.Regexp(`^libpmix\.`)
	palsName    = lazy.Regexp(`^libpals\.`)
	slurmName   = lazy.Regexp(`^libpmi2?\.`)
)

// classify goes by the names of a process's libraries.
func classify(libraries []string) Library {
	named := func(name *regexp.Regexp) []string {
		return slices.DeleteFunc(slices.Clone(libraries), func(path string) bool {
			return !name.MatchString(filepath.Base(path))
		})
	}
	mpi := named(mpiName())
	if len(mpi) == 0 {
		return Library{}
	}
	library := Library{Family: MPICH}
	if i := slices.IndexFunc(mpi, filepath.IsAbs); i >= 0 {
		library.Path = mpi[i]
	}
	for _, sign := range []struct {
		name   *regexp.Regexp
		family Family
	}{{openMPIName(), OpenMPI}, {crayName(), Cray}, {pmixName(), PMIx}, {palsName(), Cray}, {slurmName(), PMI2}} {
		if len(named(sign.name)) > 0 {
			library.Family = sign.family
			break
		}
	}
	return library
}

// outputOf returns all that a program prints, whether or not it succeeds.
func outputOf(ctx context.Context, env []string, program string, args ...string) string {
	command := exec.CommandContext(ctx, program, args...)
	command.Env, command.WaitDelay = append(os.Environ(), env...), time.Second
	output, _ := command.CombinedOutput()
	return string(output)
}

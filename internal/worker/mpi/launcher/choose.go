package launcher

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sortie-hpc/sortie/internal/system/environ"
	"github.com/sortie-hpc/sortie/internal/system/lazy"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Choice is how one program's ranks start.
type Choice struct {
	Library  Library       `json:"library"`
	Launcher task.Launcher `json:"launcher"`
	Program  string        `json:"program,omitempty"` // of an external launcher
	Major    int           `json:"major,omitempty"`   // version of Open MPI
	Plugin   string        `json:"plugin,omitempty"`  // for srun's --mpi; empty leaves the site's default
	// Fault says why the ranks cannot start in this way.
	Fault string `json:"fault,omitempty"`
}

// Choose picks the launcher that an MPI library needs, unless the user has stated a launcher, and finds the launcher's
// program.
func Choose(ctx context.Context, stated task.Launcher, library Library) Choice {
	c := Choice{Library: library, Launcher: stated}
	if !stated.Explicit() {
		c.Launcher = needed(library.Family)
	}
	const advice = "load its module before you start sortie, or in the pool's setup"
	switch c.Launcher {
	case task.OpenMPI:
		version := c.find(ctx, OpenMPI, openMPIVersion(), "mpirun.openmpi", "mpirun")
		if version == nil {
			c.Fault = "it needs Open MPI's mpirun, which is neither beside its library nor on the PATH; " + advice
		} else {
			c.Major, _ = strconv.Atoi(version[1])
		}
	case task.Hydra:
		if c.find(ctx, MPICH, hydraVersion(), "mpiexec.hydra", "mpiexec") == nil {
			c.Fault = "it needs mpiexec.hydra, which is neither beside its library nor on the PATH; " + advice
		}
	case task.PALS:
		if c.find(ctx, "", palsVersion(), "mpiexec") == nil {
			c.Fault = "it needs the mpiexec of PALS, which is not on the PATH; " + advice
		}
	case task.Srun:
		c.findSrun(ctx)
	}
	return c
}

// ForOneRank adjusts the choice for a task of one rank whose launcher was not stated. Most MPI libraries can run a
// single rank by themselves. The others get their launcher if it is installed, and otherwise no PMI at all, because the
// wrong kind of PMI makes them fail.
func (c Choice) ForOneRank() Choice {
	switch {
	case c.Library.SpeaksPMI():
		return Choice{Launcher: task.PMI}
	case c.Fault != "":
		return Choice{Launcher: task.NoMPI}
	default:
		return c
	}
}

// CheckStart fails if a launcher has left out what the program's MPI needs to find its
// other ranks. Given is what the launcher has added to a rank's environment.
func (c *Choice) CheckStart(given []string) error {
	if c.Library.Family == PMIx && environ.Get(given, "PMIX_NAMESPACE") == "" {
		return errors.New("its MPI needs PMIx, which " + c.Name() +
			" did not provide, so its ranks would have run as " +
			"separate one-rank jobs; check the pool's mpi and mpi_args, and try `sortie doctor`")
	}
	return nil
}

func needed(family Family) task.Launcher {
	switch {
	case family == MPICH || family == "":
		return task.PMI
	case family == OpenMPI:
		return task.OpenMPI
	case os.Getenv("SLURM_JOB_ID") != "" || family == PMI2:
		return task.Srun
	case os.Getenv("PBS_JOBID") != "" || family == Cray:
		return task.PALS
	default:
		return task.OpenMPI // the one server of PMIx that needs no scheduler
	}
}

var (
	openMPIVersion = lazy.Regexp(`\((?:Open MPI|OpenRTE)\) (\d+)`)
	hydraVersion   = lazy.Regexp(`HYDRA|Intel\(R\) MPI`)
	palsVersion    = lazy.Regexp(`mpiexec version \d`)
)

// find takes the first program of some names whose version text matches, and returns the match.
// If the library is of the family, it looks in the library's own installation before the PATH.
func (c *Choice) find(ctx context.Context, family Family, version *regexp.Regexp, names ...string) []string {
	var dirs []string
	if library, err := filepath.EvalSymlinks(c.Library.Path); err == nil && c.Library.Path != "" &&
		c.Library.Family == family {
		for dir := filepath.Dir(library); dir != "/"; dir = filepath.Dir(dir) {
			dirs = append(dirs, filepath.Join(dir, "bin"))
		}
	}
	for _, dir := range append(dirs, filepath.SplitList(os.Getenv("PATH"))...) {
		if resolved, err := filepath.EvalSymlinks(dir); err == nil {
			dir = resolved // Open MPI takes its prefix from the path, and refuses that of /bin
		}
		for _, name := range names {
			path, _ := filepath.Abs(filepath.Join(dir, name))
			if _, err := os.Stat(path); err != nil {
				continue
			}
			if match := version.FindStringSubmatch(outputOf(ctx, nil, path, "--version")); match != nil {
				c.Program = path
				return match
			}
		}
	}
	return nil
}

var plugins = map[Family]string{MPICH: "pmi2", PMI2: "pmi2", OpenMPI: "pmix", PMIx: "pmix", Cray: "cray_shasta"}

func (c *Choice) findSrun(ctx context.Context) {
	var err error
	c.Program, err = exec.LookPath("srun")
	if err != nil || os.Getenv("SLURM_JOB_ID") == "" {
		c.Fault = "it needs srun, and its worker is not in a Slurm job or has no srun on the PATH; " +
			"run sortie in an allocation, or on a Slurm pool"
		return
	}
	wanted := plugins[c.Library.Family]
	if wanted == "" {
		return
	}
	c.Plugin = findPlugin(wanted, outputOf(ctx, nil, c.Program, "--mpi=list"))
	if c.Plugin == "" {
		c.Fault = "its MPI needs srun --mpi=" + wanted + ", which this Slurm lacks; name another launcher with --mpi"
	}
}

// findPlugin looks through the answer to srun --mpi=list. PMIx comes in versions, such as pmix_v4, and some
// sites have only those. The version that SLURM_MPI_TYPE names is preferred, as the user's own srun would take it.
func findPlugin(wanted, list string) string {
	list = strings.NewReplacer("specific pmix plugin", "", ",", " ").Replace(list) // the words before the versions
	listed := slices.DeleteFunc(strings.Fields(list), func(name string) bool {
		return name != wanted && !strings.HasPrefix(name, wanted+"_v")
	})
	for _, name := range slices.Concat([]string{os.Getenv("SLURM_MPI_TYPE"), wanted}, listed) {
		if slices.Contains(listed, name) {
			return name
		}
	}
	return ""
}

// Name is what users call the launcher.
func (c *Choice) Name() string {
	name, _, _ := strings.Cut(filepath.Base(c.Program), ".")
	return name
}

// HasDaemons reports whether the launcher reaches other hosts through a remote shell, which the workers stand in for.
func (c *Choice) HasDaemons() bool { return c.Launcher == task.OpenMPI || c.Launcher == task.Hydra }

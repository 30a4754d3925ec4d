package task

import (
	"fmt"
	"slices"
	"strings"
)

// Launcher is how the ranks of an MPI task start.
type Launcher string

// The launchers. An empty Launcher also means Auto.
const (
	Auto    Launcher = "auto"    // the pool's launcher, or else the one that the program's MPI needs
	PMI     Launcher = "pmi"     // the workers answer PMI-1 themselves
	OpenMPI Launcher = "openmpi" // Open MPI's mpirun
	Hydra   Launcher = "hydra"   // the mpiexec of the MPICH family
	Srun    Launcher = "srun"
	PALS    Launcher = "pals"   // the mpiexec of HPE's machines
	Script  Launcher = "script" // the command runs once, and starts ranks with $SORTIE_MPIEXEC
	NoMPI   Launcher = "none"   // the ranks find each other by themselves
)

// Launchers are the values of --mpi, and of a pool's mpi.
var Launchers = []string{"auto", "pmi", "openmpi", "hydra", "srun", "pals", "script", "none"}

// ParseLauncher reads one of [Launchers].
func ParseLauncher(text string) (Launcher, error) {
	if !slices.Contains(Launchers, strings.ToLower(text)) {
		return "", fmt.Errorf("%q is not a way to start ranks; use one of %s", text, strings.Join(Launchers, ", "))
	}
	return Launcher(strings.ToLower(text)), nil
}

// Explicit reports whether a particular launcher was asked for.
func (l Launcher) Explicit() bool { return l != "" && l != Auto }

// External reports whether the ranks are started by a separate program, such as mpirun, and not by the workers.
func (l Launcher) External() bool { return l == OpenMPI || l == Hydra || l == Srun || l == PALS }

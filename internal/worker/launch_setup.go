package worker

import (
	"os"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/system/environ"
	"github.com/sortie-hpc/sortie/internal/system/hardware"
)

// SetupVariable lists the variables that a pool's setup and env have changed. A block's script sets
// it from [environ.Changed], before any launcher adds variables of its own.
const SetupVariable = "SORTIE_SETUP_VARIABLES"

// withSetup gives an environment the worker's values of what the pool's setup changed, or unset.
func withSetup(env []string) []string {
	names := strings.Fields(os.Getenv(SetupVariable))
	// The worker has taken these as its grant. In a task, AMD's would filter its own devices again.
	names = slices.DeleteFunc(names, func(name string) bool { return slices.Contains(hardware.GPUVariables, name) })
	env = slices.DeleteFunc(env, func(variable string) bool { return slices.Contains(names, environ.Name(variable)) })
	return append(env, environ.Own(names...)...)
}

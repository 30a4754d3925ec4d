package worker

import (
	"os"
	"strings"

	"github.com/sortie-hpc/sortie/internal/system/inherit"
	"github.com/sortie-hpc/sortie/internal/task"
)

// resolveSettings gives a job its submitter's umask and limits, but for those that the pool's setup has changed.
func resolveSettings(submitted *task.Settings) *inherit.Local {
	return inherit.Resolve(submitted, strings.Fields(os.Getenv(SetupVariable)))
}

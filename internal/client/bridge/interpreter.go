package bridge

import (
	"cmp"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"

	"github.com/sortie-hpc/sortie/internal/task"
)

// newHashSeed never returns 0, which would turn the randomness of hashes off.
func newHashSeed() uint32 { return 1 + rand.Uint32N(math.MaxUint32) }

// interpreter picks the Python of a job's calls. A bare name is for the worker to look up, after its pool's setup.
func interpreter(create *message, job *task.Job, remote bool) string {
	named, home, usual := create.Python, os.Getenv("HOME"), create.Executable
	if remote {
		home, usual = job.Cwd, create.PythonName
	}
	if rest, ok := strings.CutPrefix(named, "~/"); ok {
		return filepath.Join(home, rest)
	} else if strings.Contains(named, "/") && !filepath.IsAbs(named) {
		return filepath.Join(job.Cwd, named)
	}
	return cmp.Or(named, usual)
}

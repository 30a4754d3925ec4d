package launcher

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// StartDetector is a folder that Open MPI and PMIx touch as they start. It is given to ranks that have no PMIx server,
// and reveals such a start even if a wrapper discards the program's output and exit code.
type StartDetector string

// NoLauncherReason is why a task fails if its ranks have touched their [StartDetector], and exited with 0.
const NoLauncherReason = "it uses Open MPI, or another MPI that needs PMIx, " +
	"and was not started by a launcher for that, " +
	"so its ranks cannot have run as one job; add --mpi openmpi, or under Slurm --mpi srun"

// untouched is any time long past.
var untouched = time.Unix(1, 0)

// NewStartDetector turns an empty folder into a detector.
func NewStartDetector(dir string) (StartDetector, error) {
	w := StartDetector(dir)
	err := os.WriteFile(w.settings(), []byte("\n"), 0o600)
	return w, errors.Join(err, os.Chtimes(w.settings(), untouched, untouched), os.Chtimes(dir, untouched, untouched))
}

func (w StartDetector) settings() string { return filepath.Join(string(w), "pmix.conf") }

// Variables point MPI libraries to the folder. Open MPI 4 makes its session folder there, and PMIx reads its settings
// from there. Neither happens in mpicc or ompi_info, nor in a program that links the library but does not start MPI.
func (w StartDetector) Variables() []string {
	if w == "" {
		return nil
	}
	return []string{"OMPI_MCA_orte_tmpdir_base=" + string(w), "PMIX_MCA_mca_base_param_files=" + w.settings()}
}

// Close removes the folder, and reports whether it was touched.
func (w StartDetector) Close() (touched bool) {
	if w == "" {
		return false
	}
	defer func() { _ = os.RemoveAll(string(w)) }()
	var dir, settings syscall.Stat_t
	_ = syscall.Stat(string(w), &dir)
	if syscall.Stat(w.settings(), &settings) != nil {
		return false // a cleaner has removed it, and so touched the folder
	}
	return dir.Mtim.Sec > untouched.Unix() || settings.Atim.Sec > untouched.Unix()
}

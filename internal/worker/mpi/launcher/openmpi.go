package launcher

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/sortie-hpc/sortie/internal/system/environ"
	"github.com/sortie-hpc/sortie/internal/system/lazy"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/pmi1"
)

// guard is the name of an Open MPI component that does not exist. Selecting it makes an Open MPI program abort. Without
// PMIx the program would otherwise run as separate one-rank jobs, and seem to succeed.
const guard = "sortie_cannot_start_open_mpi"

// GuardVariables are for ranks that have no server of PMIx.
var GuardVariables = []string{
	"OMPI_MCA_pml=" + guard,
	"OMPI_MCA_op=" + guard, // a wrapper's `module load` often sets pml again
	// With this each rank prints its own complaint. The daemon that otherwise would loses some.
	"OMPI_MCA_ess_singleton_isolated=1",
}

var complaints = [][]byte{
	[]byte("Component: " + guard), []byte("mca_pml_base_open() failed"), []byte("ompi_op_base_open() failed"),
}

// TripsGuard reports whether output has Open MPI's complaint about the guard.
func TripsGuard(output []byte) bool {
	return slices.ContainsFunc(complaints, func(complaint []byte) bool { return bytes.Contains(output, complaint) })
}

// FailedInInit reports whether output has Open MPI's words for an MPI_Init that could not finish.
func FailedInInit(output []byte) bool {
	return bytes.Contains(output, []byte("An error occurred in MPI_Init"))
}

// PrintsAbort reports whether the launcher prints the notice of MPI_Abort, which the rank does not wait for.
func (c *Choice) PrintsAbort() bool { return c.Launcher == task.OpenMPI && c.Major != 4 }

// WithOwnNotices changes what a launcher gives a rank so that Open MPI 4 prints its notices in the
// rank, as it does under srun. Its mpirun sometimes frees a notice before it has printed it.
func (c *Choice) WithOwnNotices(given []string) []string {
	if c.Launcher != task.OpenMPI || c.Major != 4 {
		return given
	}
	// A rank that knows of no daemon prints for itself, and still reaches that daemon through PMIx.
	given = environ.Without(given, []string{"OMPI_MCA_orte_local_daemon_uri"})
	// The other components of schizo would take such a rank for a one-rank job.
	return append(given, "OMPI_MCA_schizo=ompi")
}

// NoticeLength is more than the text that [AbortIn] needs to see at once.
const NoticeLength = 512

var abortNotice = lazy.Regexp(`MPI_ABORT was invoked on rank (\d+) (?s:.*?)[eE]rrorcode:? (-?\d+)`)

// AbortIn finds Open MPI's notice of MPI_Abort in output. Its launcher ends that rank with the rest.
func AbortIn(output []byte) (rank, code int, found bool) {
	match := abortNotice().FindSubmatch(output)
	if match == nil {
		return 0, 0, false
	}
	rank, _ = strconv.Atoi(string(match[1]))
	code, _ = strconv.Atoi(string(match[2]))
	return rank, code, true
}

// OpenMPIStages says how far MPI_Init has come in some process groups, by their ids. Open MPI reports that to nobody,
// but keeps it in an exported variable, which an ancestor of the process may read.
func OpenMPIStages(groups []int) map[int]pmi1.Stage {
	stages := map[int]pmi1.Stage{}
	offsets := map[uint64]uint64{} // of the variable, by the library's inode
	finished := lookAt(groups, func(proc procfs.ProcStat, maps []*procfs.ProcMap) {
		i := slices.IndexFunc(maps, func(m *procfs.ProcMap) bool {
			return m.Offset == 0 && strings.HasPrefix(filepath.Base(m.Pathname), "libmpi.so")
		})
		if i < 0 {
			return
		}
		library := maps[i]
		if _, known := offsets[library.Inode]; !known {
			offsets[library.Inode] = stateOffset(fmt.Sprint("/proc/", proc.PID, "/root", library.Pathname))
		}
		if offset := offsets[library.Inode]; offset != 0 {
			stages[proc.PGRP] = max(stages[proc.PGRP], readStage(proc.PID, int64(library.StartAddr)+int64(offset)))
		}
	})
	if !finished {
		return nil
	}
	return stages
}

func stateOffset(library string) uint64 {
	file, err := elf.Open(library)
	if err != nil {
		return 0
	}
	defer file.Close()
	symbols, _ := file.DynamicSymbols()
	if i := slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == "ompi_mpi_state" }); i >= 0 {
		return symbols[i].Value
	}
	return 0
}

// stagesByState translates ompi_mpi_state. All higher values belong to MPI_Finalize too.
var stagesByState = [...]pmi1.Stage{pmi1.NotBegun, pmi1.Meeting, pmi1.Started, pmi1.Finishing}

func readStage(pid int, address int64) pmi1.Stage {
	memory, err := os.Open(fmt.Sprint("/proc/", pid, "/mem"))
	if err != nil {
		return pmi1.NotBegun
	}
	defer memory.Close()
	var state [4]byte
	_, _ = memory.ReadAt(state[:], address)
	return stagesByState[min(binary.NativeEndian.Uint32(state[:]), uint32(len(stagesByState)-1))]
}

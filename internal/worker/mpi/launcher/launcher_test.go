package launcher

import (
	"slices"
	"strings"
	"testing"

	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/pmi1"
)

func TestLibrariesDecideTheLauncher(t *testing.T) {
	for _, c := range []struct {
		libraries, scheduler string
		want                 task.Launcher
	}{
		{"libc.so.6 libmpirun.so libpmix.so.2", "SLURM_JOB_ID", task.PMI},
		{"/opt/intel/libmpi.so.12 libfabric.so.1", "SLURM_JOB_ID", task.PMI},
		{"libmpich.so.12", "PBS_JOBID", task.PMI},
		{"libmpi.so.40 libpmix.so.2", "SLURM_JOB_ID", task.OpenMPI},
		{"libmpi-1a2b3c.so.12 libopen-pal-9f.so.80", "", task.OpenMPI},
		{"libmpi_gnu_123.so.12 libpmi.so.0 libpals.so.0", "SLURM_JOB_ID", task.Srun},
		{"libmpi_cray.so.12", "PBS_JOBID", task.PALS},
		{"libmpi.so.12 libpmix.so.2", "PBS_JOBID", task.PALS},
		{"libmpi.so.12 libpmix.so.2", "", task.OpenMPI},
		{"libmpi.so.12 libpmi2.so.0", "", task.Srun},
	} {
		for _, name := range []string{"SLURM_JOB_ID", "PBS_JOBID"} {
			t.Setenv(name, map[bool]string{true: "7"}[name == c.scheduler])
		}
		if got := needed(classify(strings.Fields(c.libraries)).Family); got != c.want {
			t.Errorf("%s with $%s: got %s, want %s", c.libraries, c.scheduler, got, c.want)
		}
	}
}

func TestEachLauncherIsToldTheLayout(t *testing.T) {
	for _, c := range []struct {
		launcher    task.Launcher
		layout      pmi1.Layout
		flag, hosts string
	}{
		{task.PALS, pmi1.Layout{2, 2, 1}, "-n 5 --ppn 2 ", "n1 n2 n3"},
		{task.Hydra, pmi1.Layout{1, 3}, "-n 4 ", "a:1 b:3"},
		{task.OpenMPI, pmi1.Layout{1, 2}, "-n 3 --map-by seq ", "a b b"},
		{task.Srun, pmi1.Layout{1, 2}, "-n 3 --distribution=arbitrary ", "n1 n2 n2"},
	} {
		l := Launch{Choice: Choice{Launcher: c.launcher}, Layout: c.layout, Args: []string{"--own"}}
		l.Hosts, l.Nodes = []string{"a", "b", "c"}[:len(c.layout)], []string{"n1", "n2", "n3"}[:len(c.layout)]
		command := l.Command()
		line := strings.Join(command.Argv[1:], " ")
		if !strings.HasPrefix(line, c.flag) || !strings.Contains(line, "--own /bin/sh") {
			t.Errorf("%s %v: %s", c.launcher, c.layout, line)
		}
		if !slices.Equal(command.HostLines, strings.Fields(c.hosts)) {
			t.Errorf("%s %v: hosts %v, want %s", c.launcher, c.layout, command.HostLines, c.hosts)
		}
	}
}

func TestPALSGetsASectionForEachHostOfAnUnevenLayout(t *testing.T) {
	l := Launch{
		Choice: Choice{Launcher: task.PALS, Program: "mpiexec", Library: Library{Family: PMIx}},
		Args:   []string{"--own"},
	}
	l.Layout, l.Nodes = pmi1.Layout{2, 1, 2}, []string{"a", "b", "c"}
	line := strings.Join(l.Command().Argv, " ")
	line = strings.ReplaceAll(line, strings.Join(shimCommand("PALS_RANKID"), " "), "SHIM")
	const want = "mpiexec --cpu-bind none --no-transfer --pmi=pmix --own --hosts a -n 2 SHIM : --hosts b -n 1 SHIM " +
		": --hosts c -n 2 SHIM"
	if line != want {
		t.Errorf("\n got %s\nwant %s", line, want)
	}
}

func TestFindPlugin(t *testing.T) {
	const versions = "specific pmix plugin versions available: pmix_v4,pmix_v5\n"
	for _, c := range []struct{ wanted, list, preferred, want string }{
		{"pmix", "\tnone\n\tpmix\n" + versions, "pmi2", "pmix"},
		{"pmix", "\tnone\n\tpmix\n" + versions, "pmix_v5", "pmix_v5"},
		{"pmix", "\tnone\n" + versions, "", "pmix_v4"},
		{"pmix", "srun: none\nsrun: pmix_v3\n", "", "pmix_v3"},
		{"cray_shasta", "\tnone\n\tpmi2\n", "", ""},
	} {
		t.Setenv("SLURM_MPI_TYPE", c.preferred)
		if got := findPlugin(c.wanted, c.list); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestAbortInReadsTheNoticesOfOpenMPI4And5(t *testing.T) {
	for output, want := range map[string][2]int{
		"MPI_ABORT was invoked on rank 2 in communicator MPI_COMM_WORLD\nwith errorcode 7.\n": {2,
			7},
		"MPI_ABORT was invoked on rank 12 in communicator MPI_COMM_WORLD\n  Proc: [[41,1],12]\n  Errorcode: -1\n": {12,
			-1},
	} {
		if rank, code, found := AbortIn([]byte(output)); !found || [2]int{rank, code} != want {
			t.Errorf("%q gave %d, %d, %t", output, rank, code, found)
		}
	}
	if _, _, found := AbortIn([]byte("rank 2 exited with errorcode 7")); found {
		t.Error("an exit was taken for an abort")
	}
}

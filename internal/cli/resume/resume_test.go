package resume

import (
	"slices"
	"testing"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/system/environ"
	"github.com/sortie-hpc/sortie/internal/task"
)

func submission(program string, cpus int, values ...string) *task.Submission {
	return &task.Submission{
		Job:     &task.Job{},
		Steps:   []task.Step{{Source: task.Lines, Argv: []string{program}}},
		Batches: []task.Batch{{Values: values, Needs: []task.Needs{{CPUs: cpus}}}},
	}
}

func TestAFingerprintIgnoresResourcesAndKeepsItsStartThroughACorrection(t *testing.T) {
	first := Fingerprint(submission("a", 1, "x"))
	if Fingerprint(submission("a", 8, "x")) != first {
		t.Error("more cores changed the fingerprint")
	}
	if corrected := Fingerprint(submission("a", 1, "y")); corrected == first || corrected[:12] != first[:12] {
		t.Errorf("a correction made %s of %s", corrected, first)
	}
	if Fingerprint(submission("b", 1, "x"))[:12] == first[:12] {
		t.Error("another program has the same fingerprint")
	}
}

func TestOnlyVariablesThatMayDecideAResultCount(t *testing.T) {
	digest := func(value string) (env []string) {
		for _, name := range []string{"SEED", "IGNORED", "SLURM_JOB_ID", "SLURM_ARRAY_TASK_ID", "PATH"} {
			env = append(env, name+"="+value)
		}
		return env
	}
	got := changedVariables(environ.Digest(digest("1")), digest("2"), []string{"IGNORED"})
	slices.Sort(got)
	if want := []string{"SEED", "SLURM_ARRAY_TASK_ID"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestARunBegunInASlurmJobResumesOutsideOne(t *testing.T) {
	outside := []string{"SEED=1", "OMPI_MCA_pml=ucx"}
	inJob := []string{
		"SEED=1", "OMPI_MCA_pml=ob1", "SLURM_JOB_ID=7",
		"HYDRA_BOOTSTRAP=slurm", "HYDRA_LAUNCHER_EXTRA_ARGS=--external-launcher",
		"I_MPI_HYDRA_BOOTSTRAP=slurm", "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS=--external-launcher",
		"OMPI_MCA_plm_slurm_args=--external-launcher", "PRTE_MCA_plm_slurm_args=--external-launcher",
	}
	if got := changedVariables(environ.Digest(inJob), outside, nil); !slices.Equal(got, []string{"OMPI_MCA_pml"}) {
		t.Errorf("got %q, want only the user's own setting", got)
	}
}

func TestOnlyFlagsThatMayDecideAResultCount(t *testing.T) {
	first, now := submission("a", 1), submission("a", 8)
	now.Steps[0].Container = "other.sif"
	flags := api.DecidingFlags(&first.Steps[0], first.Batches[0].Needs)
	if got := changedFlags([]map[string]string{flags}, now); !slices.Equal(got, []string{"--container"}) {
		t.Errorf("got %q", got)
	}
}

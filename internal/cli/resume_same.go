package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/system/environ"
	"github.com/sortie-hpc/sortie/internal/system/hardware"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/request"
)

// sessionVariables start the variables that differ from one login or allocation to the next, and choose no work.
var sessionVariables = []string{
	"SLURM", "SRUN_", "PBS_", "PALS_", "PMI", "SLINGSHOT_", "SORTIE_", "SSH_", "XDG_", "DBUS_", "TMUX", "LC_",
	"TERM=", "TERM_", "LANG=", "OMP_NUM_THREADS=", "ENVIRONMENT=",
	"PATH=", "TMPDIR=", "TMP=", "TEMP=", "HOSTNAME=", "HOST=", "DISPLAY=", "COLUMNS=", "LINES=", "KRB5CCNAME=", "NCPUS=",
	"STY=", "WINDOW=", "WINDOWID=", "GPG_TTY=", "XAUTHORITY=", "GNOME_TERMINAL_", "KONSOLE_", "KITTY_", "VSCODE_",
}

// keepIfSame returns the job unless the submission would give other results. A job that has none
// yet gives way to a new one. Otherwise either guess at what was meant could be dear, so it refuses.
func (r *run) keepIfSame(ctx context.Context, job *api.Job, submission *task.Submission) (*api.Job, error) {
	first, err := r.session.Client.Work(ctx, job.ID)
	if err != nil {
		return nil, err
	}
	same, err := sameStdin(ctx, r.session.Client, job, first.Stdin, submission.Job.Stdin)
	if !same || err != nil {
		return nil, err
	}
	differences, cure := changedFlags(first.Flags, submission), ""
	if r.session.Remote == nil { // or else the environment is not this one
		names := changedVariables(first.Variables, submission.Job.Env, r.ignoredVariables)
		if len(names) > 0 {
			differences = append(differences, "$"+strings.Join(names, ", $"))
			cure = ". If those variables do not change the results, add --ignore-env " + strings.Join(names, ",")
		}
	}
	switch {
	case differences == nil:
		return job, nil
	case job.Counts.Done == 0 && job.State.Final():
		return nil, nil
	}
	return nil, usagef("job %d has this command, but another %s; give the same to go on with it, "+
		"or give this work a --name of its own%s", job.ID, strings.Join(differences, " and "), cure)
}

func changedFlags(first []map[string]string, submission *task.Submission) (names []string) {
	for _, batch := range submission.Batches {
		for name, value := range api.DecidingFlags(&submission.Steps[batch.Step], batch.Needs) {
			if earlier, known := first[batch.Step][name]; known && earlier != value {
				names = append(names, name)
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// changedVariables counts every variable that is not known to be harmless, since any library may read one.
func changedVariables(first, env, ignored []string) []string {
	if first == nil || env == nil {
		return nil
	}
	return slices.DeleteFunc(environ.Changed(first, environ.Digest(env)), func(name string) bool {
		ofSession := environ.HasAnyPrefix(name+"=", sessionVariables) || slices.Contains(hardware.GPUVariables, name)
		return slices.Contains(ignored, name) || ofSession && !slices.Contains(request.ArrayVariables, name)
	})
}

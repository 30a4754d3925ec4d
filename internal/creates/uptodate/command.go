package uptodate

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/provider/allocation"
	"github.com/sortie-hpc/sortie/internal/system/environ"
	"github.com/sortie-hpc/sortie/internal/system/filestate"
	"github.com/sortie-hpc/sortie/internal/system/hardware"
	"github.com/sortie-hpc/sortie/internal/system/lazy"
	"github.com/sortie-hpc/sortie/internal/task/template"
)

// sessionVariables are prefixes of the variables that differ from one login or allocation to the next, and that do not
// decide a task's result. The variables by which a scheduler describes its job count too.
var sessionVariables = []string{
	"PALS_", "PMI", "SLINGSHOT_", "SORTIE_", "SSH_", "XDG_", "DBUS_", "TMUX", "LC_",
	"TERM=", "TERM_", "LANG=", "OMP_NUM_THREADS=", "ENVIRONMENT=",
	"PATH=", "TMPDIR=", "TMP=", "TEMP=", "HOSTNAME=", "HOST=", "DISPLAY=", "COLUMNS=", "LINES=", "KRB5CCNAME=",
	"STY=", "WINDOW=", "WINDOWID=", "GPG_TTY=", "XAUTHORITY=", "GNOME_TERMINAL_", "KONSOLE_", "KITTY_", "VSCODE_",
	// From 24.11, Slurm sets these in every job, to tell each MPI's launcher how to call srun.
	"HYDRA_BOOTSTRAP=", "HYDRA_LAUNCHER_EXTRA_ARGS=", "I_MPI_HYDRA_BOOTSTRAP",
	"OMPI_MCA_plm_slurm_args=", "PRTE_MCA_plm_slurm_args=",
}

// OfSession reports whether a variable describes a login or an allocation, and so does not decide a task's result.
func OfSession(name string) bool {
	ofSession := environ.HasAnyPrefix(name+"=", sessionVariables) || slices.Contains(hardware.GPUVariables, name)
	return (ofSession || allocation.DescribesJob(name+"=")) && !allocation.IsArrayIndex(name)
}

var variableUse = lazy.Regexp(`\$\{?([A-Za-z_]\w*)`)

// commandDigest covers what the task is told to do. It leaves out the resources, which do not change a result, and
// the task's index, which changes when a line is added above its own.
func (t *Task) commandDigest() string {
	c := t.Command
	// The directory is taken as seen from the result, so that the two can be moved together.
	dir, _ := filepath.Rel(t.Files.Place(c.Creates[0]), t.Files.RealDir())
	if t.InFreshFolder {
		dir = c.Cwd
	}
	parts := slices.Concat(c.Argv, []string{c.Shell, t.CallDigest, dir, c.Container, c.Stdout, c.Stderr},
		[]string{fmt.Sprint(len(c.Argv), t.Ranks, t.Step.CleanEnv)}, slices.Sorted(slices.Values(c.Env)))
	if !t.Template.ShowsItem() {
		parts = append(parts, template.ItemText(t.Step, t.Item))
	}
	for _, text := range append([]string{c.Shell}, c.Argv...) {
		if strings.Contains(text, "$") {
			parts = append(parts, t.variablesIn(text)...)
		}
	}
	return filestate.Digest([]byte(strings.Join(parts, "\x00")))
}

// variablesIn gives the values of the variables that a shell would fill into a text.
func (t *Task) variablesIn(text string) (values []string) {
	for _, match := range variableUse().FindAllStringSubmatch(text, -1) {
		switch name := match[1]; {
		case name == "SORTIE_ITEM":
			values = append(values, template.ItemText(t.Step, t.Item))
		case name == "SORTIE_INDEX":
			values = append(values, fmt.Sprint(t.Item.Index))
		case !OfSession(name) && name != "PWD":
			values = append(values, environ.Get(t.env(), name))
		}
	}
	return values
}

// env is the submitter's environment, as the task gets it.
func (t *Task) env() []string {
	if t.Step.CleanEnv {
		return t.Command.Env
	}
	return environ.Overlay(environ.Change(t.Job.Env, t.Step.JobEnv), t.Command.Env...)
}

// These stand in a record for a standard input that is not a file. A record says nothing of an input that the task has
// not read.
const (
	noStdin    = "none"
	pipedStdin = "pipe"
)

func (t *Task) stdin() string {
	switch stdin := t.Job.Stdin; {
	case stdin == nil || stdin.Withheld:
		return noStdin
	case stdin.File == nil:
		return pipedStdin
	default:
		return filestate.Digest(fmt.Append(nil, *stdin.File))
	}
}

// sameStdin takes a pipe for no input if the task had none before, because ssh leaves an empty pipe open.
func (t *Task) sameStdin(recorded string) bool {
	now := t.stdin()
	return recorded == "" || (recorded == now && now != pipedStdin) || (recorded == noStdin && now == pipedStdin)
}

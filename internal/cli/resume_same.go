package cli

import (
	"bytes"
	"context"
	"io"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/environ"
	"github.com/sortie-hpc/sortie/internal/hardware"
	"github.com/sortie-hpc/sortie/internal/task"
)

// These bound the search for a variable's name in what a command names, which may be large data too.
const (
	searchedWords = 1000
	searchedBytes = 16 << 20
)

// sessionVariables start the variables that differ from one login or allocation to the next, and choose no work.
var sessionVariables = []string{
	"SLURM", "SRUN_", "PBS_", "PALS_", "PMI", "SLINGSHOT_", "SORTIE_", "SSH_", "XDG_", "DBUS_", "TMUX", "LC_",
	"TERM=", "TERM_", "LANG=", "OMP_NUM_THREADS=", "ENVIRONMENT=",
	"PATH=", "TMPDIR=", "TMP=", "TEMP=", "HOSTNAME=", "HOST=", "DISPLAY=", "COLUMNS=", "LINES=", "KRB5CCNAME=", "NCPUS=",
}

// arrayIndexes are the scheduler's variables that do choose work.
var arrayIndexes = []string{"SLURM_ARRAY_TASK_ID", "PBS_ARRAY_INDEX", "PBS_ARRAYID"}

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
	differences := changedFlags(first.Flags, submission)
	if r.session.Remote == nil { // or else the environment is not this one
		differences = append(differences, changedVariables(first.Variables, submission)...)
	}
	switch {
	case differences == nil:
		return job, nil
	case job.Counts.Done == 0 && job.State.Final():
		return nil, nil
	}
	return nil, usagef("job %d has this command, but another %s; give the same to go on with it, "+
		"or give this work a --name of its own", job.ID, strings.Join(differences, " and "))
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

// changedVariables counts only those that the commands, or the programs and scripts which they name,
// spell out. Each login and each allocation changes some others, and a site may add any.
func changedVariables(first []string, submission *task.Submission) (names []string) {
	changed := slices.DeleteFunc(environ.Changed(first, environ.Digest(submission.Job.Env)), func(name string) bool {
		ofSession := environ.HasAnyPrefix(name+"=", sessionVariables) || slices.Contains(hardware.GPUVariables, name)
		return ofSession && !slices.Contains(arrayIndexes, name)
	})
	if len(changed) == 0 || first == nil || submission.Job.Env == nil {
		return nil
	}
	spelt, commands := map[string]bool{}, commandText(submission)
	search := func(text []byte) {
		for _, name := range changed {
			if bytes.Contains(text, []byte(name)) && regexp.MustCompile(`\b`+regexp.QuoteMeta(name)+`\b`).Match(text) {
				spelt["$"+name] = true
			}
		}
	}
	search([]byte(commands))
	for _, word := range firstWords(commands) {
		search(readProgram(word))
	}
	return slices.Sorted(maps.Keys(spelt))
}

func commandText(submission *task.Submission) string {
	var parts []string
	for _, batch := range submission.Batches {
		step := &submission.Steps[batch.Step]
		parts = append(append(parts, step.Shell), step.Argv...)
		if step.Source == task.Commands {
			parts = append(parts, batch.Values...)
		}
	}
	return strings.Join(parts, "\n")
}

func firstWords(text string) (words []string) {
	separates := func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(`"';&|()`, r) }
	for word := range strings.FieldsFuncSeq(text, separates) {
		if len(words) < searchedWords && !slices.Contains(words, word) {
			words = append(words, word)
		}
	}
	return words
}

// readProgram returns the start of the file that a word names, here or on the PATH, or nothing.
func readProgram(word string) []byte {
	if path, err := exec.LookPath(word); err == nil {
		word = path
	}
	if info, err := os.Stat(word); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	file, err := os.Open(word)
	if err != nil {
		return nil
	}
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, searchedBytes))
	return text
}

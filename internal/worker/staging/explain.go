package staging

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/system/lazy"
	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/template"
	"github.com/sortie-hpc/sortie/internal/worker/attempt"
)

const (
	// errorTail is how much of the end of a task's stderr is searched for a missing file.
	errorTail = 4096
	mostNamed = 3
)

// missingFile matches how sortie, the C library, shells, Python and Fortran say that a file is missing.
var missingFile = lazy.Regexp(`(?i)no such file|not found|FileNotFound|can't open|cannot open|does not exist|` +
	`no module named|there is no (program|directory|image)|its input /.* is missing|no file matches its input /`)

// Explain adds to the ending of an attempt that does not see the submitter's files why a file may be missing, and which
// output stays on the node. The files may be nil.
func (f *Files) Explain(a *attempt.Attempt, command *template.Command, cwd string, ending task.Ending) task.Ending {
	if a.Host.OwnEnv && ending.Cause != task.NotStarted && !ending.Skipped {
		ending.Stayed = f.describeOutputFiles(a, command, cwd)
	}
	failed := slices.Contains([]task.Cause{task.Exited, task.Raised, task.NotStarted, task.Aborted}, ending.Cause)
	switch {
	case !failed || !missingFile().MatchString(ending.Reason+"\n"+f.endOfStderr(a)):
		return ending
	case !a.Host.OwnEnv && !f.Fresh():
		return ending
	case !a.Host.OwnEnv:
		return ending.With("its scratch folder has only its program and the files that --reads names")
	default:
		return ending.With("its pool shares no files with you, so name each file that it needs with --reads, " +
			"by a relative path")
	}
}

func (f *Files) describeOutputFiles(a *attempt.Attempt, command *template.Command, cwd string) string {
	files := f.OutputFiles()
	for i, path := range []string{command.Stdout, command.Stderr} {
		if path == "" || files[i] != "" {
			continue
		}
		whole := program.Within(cwd, path)
		if !strings.HasPrefix(whole, "/dev/") && !strings.HasPrefix(whole, "/proc/") {
			return fmt.Sprintf("its output is in %s:%s, as only relative paths come back", a.Host.Name, whole)
		}
	}
	return ""
}

// endOfStderr leaves out what it cannot read, as it only serves a hint.
func (f *Files) endOfStderr(a *attempt.Attempt) string {
	files := f.OutputFiles()
	if files[1] == "" || !f.started {
		return endOfLog(a)
	}
	text, _ := attempt.UnlessHung(a, files[1], func() ([]byte, error) {
		file, err := os.Open(files[1])
		if err != nil {
			return nil, err
		}
		defer file.Close()
		_, _ = file.Seek(-errorTail, io.SeekEnd) // a shorter file is read from its start
		return io.ReadAll(file)
	})
	return string(text) + endOfLog(a)
}

func endOfLog(a *attempt.Attempt) string {
	chunk, _ := a.Output.Read(1, max(a.Output.Size(1)-errorTail, 0), errorTail)
	return string(chunk.Data)
}

// describeLeft says where the files are that an attempt has not given back.
func describeLeft(a *attempt.Attempt, f *folder, left []string) string {
	names := strings.Join(left[:min(len(left), mostNamed)], ", ")
	if more := len(left) - mostNamed; more > 0 {
		names += fmt.Sprintf(" and %d more", more)
	}
	text := fmt.Sprintf("it left %s in %s:%s", names, a.Host.Name, f.shownDir())
	if os.Getenv("KUBERNETES_SERVICE_HOST") != "" {
		text += ", which ends with its pod"
	}
	return text + " (only what --creates names comes back, after a success)"
}

package testbed

import (
	"io/fs"
	"os"
	"regexp"
	"strings"

	"github.com/sortie-hpc/sortie/internal/cli/doctor/report"
	"github.com/sortie-hpc/sortie/internal/cli/doctor/survey"
	"github.com/sortie-hpc/sortie/internal/cli/doctor/tasks"
	"github.com/sortie-hpc/sortie/internal/provider"
)

const (
	// SetupVariable tells tasks which commands of the pool's setup failed.
	SetupVariable = "SORTIE_DOCTOR_SETUP"
	// setupBegins and setupEnds enclose what the setup prints in the block's log.
	setupBegins = "[setup begins]"
	setupEnds   = "[setup ends]"
)

// watched adds lines to a setup that show how it went. A block's script lists the failed commands in
// $sortie_failed, and then starts no worker. The doctor clears that list, so that it can make its other checks too.
func watched(setup string) string {
	text := "export " + tasks.BinaryVariable + `="$sortie"` + "\n"
	if strings.TrimSpace(setup) == "" {
		return text
	}
	return text + `echo '` + setupBegins + `' >&2
` + strings.TrimSpace(setup) + "\n\n" + `export ` + SetupVariable + `="$sortie_failed"
sortie_failed=
echo '` + setupEnds + `' >&2`
}

// CheckSetup judges the pool's setup. The nodes must have been asked for [SetupVariable].
func (t *Testbed) CheckSetup(nodes []survey.Node) report.Finding {
	if !t.HasPool() {
		return report.Finding{}
	}
	if t.Pool.Setup == "" {
		return report.Skip("the pool has none")
	}
	_, printed, _ := strings.Cut(t.blockLog(), setupBegins)
	printed, _, _ = strings.Cut(printed, setupEnds)
	for _, node := range nodes {
		if failed := strings.TrimSuffix(node.Variables[SetupVariable], "; "); failed != "" {
			return report.Fail("a command failed: %s", failed).With(report.Quote(printed)...).
				Advise("correct it in the pool's setup, or add `|| true` if it may fail")
		}
	}
	return report.Pass("every command succeeded")
}

// blockLog returns what the first block has printed. It is empty unless the nodes write to this host's files.
func (t *Testbed) blockLog() string {
	dir := os.DirFS(string(t.Session.Dir))
	logs, _ := fs.Glob(dir, (&provider.Block{Tag: "*-1"}).LogPath())
	if logs == nil {
		return ""
	}
	text, _ := fs.ReadFile(dir, logs[0])
	return string(text)
}

// readWorkersLog returns the end of what the workers and their launcher printed. The pool's own shell text may print
// secrets into the same log at any time, so if the pool has such text, only the lines of known programs are taken.
func (t *Testbed) readWorkersLog() []string {
	if !t.HasPool() {
		return report.Quote(t.Session.Dir.LogTail())
	}
	log := t.blockLog()
	launcher := t.Pool.Launcher + t.Pool.LauncherArgs
	switch {
	case t.Pool.Setup == "" && launcher == "":
		return report.Quote(log)
	case strings.ContainsAny(strings.ReplaceAll(launcher, "$SORTIE_", ""), "$`"):
		return nil // the launcher may repeat what its text expands to
	case t.Pool.Setup != "":
		_, log, _ = strings.Cut(log, setupEnds)
	}
	programs := append([]string{"sortie", "mpiexec"}, t.Kind.Doctor.Launchers...)
	knownLine := regexp.MustCompile(`(?m)^(` + strings.Join(programs, "|") + `): .*$`)
	return report.Quote(strings.Join(knownLine.FindAllString(log, -1), "\n"))
}

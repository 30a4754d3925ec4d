package globus

import (
	"slices"
	"strings"
)

var launchers = []string{
	"SimpleLauncher", "SingleNodeLauncher", "SrunLauncher", "SrunMPILauncher", "MpiExecLauncher",
	"MpiRunLauncher", "AprunLauncher", "JsrunLauncher", "GnuParallelLauncher", "WrappedLauncher",
}

// launchCommands are the commands to which a launcher only appends its overrides.
var launchCommands = map[string]string{
	"SrunLauncher":    `srun --ntasks "$SORTIE_NODES" --ntasks-per-node 1`,
	"SrunMPILauncher": `srun --ntasks "$SORTIE_NODES" --ntasks-per-node 1`,
	"MpiRunLauncher":  `mpirun -np "$SORTIE_NODES"`,
	"AprunLauncher":   `aprun -n "$SORTIE_NODES" -N 1`,
	"JsrunLauncher":   `jsrun -n "$SORTIE_NODES" -r 1`,
}

// launcher keeps Parsl's launch command, because the site is known to accept that command.
// If that command would leave nodes without a worker, sortie's own launcher is used.
func (t *translator) launcher(provider *section, otherwise string) {
	s := provider.child("launcher")
	if s.Value.Entries != nil {
		otherwise = ""
	}
	if !s.readKind(otherwise, launchers...) {
		return
	}
	s.ignore("it is for Parsl's own script", "debug", "fail_on_any", "bash_location")
	switch s.kind {
	case "SimpleLauncher", "SingleNodeLauncher", "GnuParallelLauncher":
		if entry, nodes := provider.text("nodes_per_block", "1"); nodes != "1" {
			t.Note(max(s.Line, entry.Line),
				"%s has no effect: sortie starts one worker on each of the %s nodes", s.kind, nodes)
		}
		return
	case "WrappedLauncher":
		entry, prepend := s.text("prepend", "")
		if prepend == "" {
			t.Refuse(s.Line, "WrappedLauncher has no prepend; give the command that goes before the worker's")
		}
		t.set("launcher", entry, prepend)
		return
	}
	entry, overrides := s.text("overrides", "")
	// A backslash at the end joins the overrides to the rest of the command.
	overrides = strings.TrimSpace(strings.ReplaceAll(overrides, "\\\n", ""))
	if strings.Contains(overrides, ";") {
		t.Note(entry.Line, "overrides holds a second command, which is kept; "+
			"it must start one worker on each node, as a worker takes all of its node")
	}
	if provider.kind == "SlurmProvider" && strings.HasPrefix(s.kind, "Srun") { // sortie's own launcher is srun too
		if overrides != "" {
			t.set("launcher_args", entry, overrides)
		}
		return
	}
	words := []string{launchCommands[s.kind], overrides}
	if s.kind == "MpiExecLauncher" {
		_, bind := s.text("bind_cmd", "--bind-to")
		words = []string{"mpiexec", bind, "none", overrides, `-n "$SORTIE_NODES" --hostfile "$SORTIE_HOSTFILE"`}
	}
	t.set("launcher", entry, strings.Join(slices.DeleteFunc(words, func(word string) bool { return word == "" }), " "))
}

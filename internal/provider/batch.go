package provider

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/sortie-hpc/sortie/internal/system/disk"
	"github.com/sortie-hpc/sortie/internal/system/posix"
)

// The endings of the files that a block has beside its log.
const (
	ScriptFile = ".sh"
	planFile   = ".plan"
	hostsFile  = planFile + hostsEnding
)

// Path names a file beside the block's log.
func (b *Block) Path(ending string) string { return filepath.Join(b.Dir, "blocks", b.Tag+ending) }

// SaveScript writes the script of a block to its ScriptFile. An error is a [Refusal].
func SaveScript(from Provider, b *Block) error {
	script, err := from.Script(b)
	if err != nil {
		return &Refusal{Words: err.Error()}
	}
	return RefuseUnwritten(os.WriteFile(b.Path(ScriptFile), []byte(script), 0o600))
}

// RefuseUnwritten turns a failure to write a block's files, if there was one, into a [Refusal].
func RefuseUnwritten(err error) error {
	if err == nil {
		return nil
	}
	return &Refusal{Words: err.Error(), Unwritten: err}
}

// RemoveFiles removes what was written to start blocks. Their logs stay.
func RemoveFiles(blocks []*Block, moreEndings ...string) {
	disk.Within(fileTimeout, func() bool {
		for _, b := range blocks {
			for _, ending := range append(moreEndings, ScriptFile, planFile, hostsFile) {
				_ = os.Remove(b.Path(ending))
			}
		}
		return true
	})
}

// BatchBody is the part of a batch script that runs the setup on the first node, and then a worker
// on each. PlanFlags is shell text for `sortie launch plan`.
func (b *Block) BatchBody(planFlags string) (string, error) {
	choice, err := b.ChooseBinary()
	if err != nil {
		return "", err
	}
	pool, plan := b.Pool, posix.Quote(b.Path(planFile))
	if pool.Launcher+pool.LauncherArgs != "" {
		planFlags += " --once" // the user's text may start several copies on a node
	}
	var text strings.Builder
	text.WriteString(choice + b.Prepare())
	fmt.Fprintf(&text, "\"$sortie\" launch plan %s%s -- %s || exit\n", plan, planFlags, posix.Quote(b.WorkerArgs(b.AccessPath())...))
	launcher := strings.TrimSpace(`"$sortie" launch all ` + plan + " " + pool.LauncherArgs)
	if pool.Launcher != "" {
		launcher = pool.Launcher
		fmt.Fprintf(&text, "export SORTIE_HOSTFILE=%s\n", posix.Quote(b.Path(hostsFile)))
		text.WriteString(`"$sortie" launch hosts >"$SORTIE_HOSTFILE" || exit
export SORTIE_NODES=$(wc -l <"$SORTIE_HOSTFILE")
`)
	}
	fmt.Fprintf(&text, "%s \"$sortie\" launch node %s\n", strings.TrimRight(launcher, " \t\n\\"), plan)
	return text.String(), nil
}

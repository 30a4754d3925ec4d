package provider

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/sortie-hpc/sortie/internal/system/disk"
	"github.com/sortie-hpc/sortie/internal/system/posix"
)

// The endings of the names of the files that a block has beside its log.
const (
	ScriptFile = ".sh"
	planFile   = ".plan"
	hostsFile  = planFile + hostsEnding
)

// Path names a file beside the block's log.
func (b *Block) Path(ending string) string { return filepath.Join(b.Dir, "blocks", b.Tag+ending) }

// SaveScript writes a block's script to its ScriptFile. Any error is a [Refusal].
func SaveScript(from Provider, b *Block) error {
	script, err := from.Script(b)
	if err != nil {
		return &Refusal{Words: err.Error()}
	}
	return RefuseUnwritten(os.WriteFile(b.Path(ScriptFile), []byte(script), 0o600))
}

// RefuseUnwritten turns a failure to write a block's files into a [Refusal]. It returns nil for nil.
func RefuseUnwritten(err error) error {
	if err == nil {
		return nil
	}
	return &Refusal{Words: err.Error(), Unwritten: err}
}

// RemoveFiles removes what was written to start blocks. Their logs stay.
func RemoveFiles(blocks []*Block, moreEndings ...string) {
	disk.Finishes(fileTimeout, func() {
		for _, b := range blocks {
			for _, ending := range append(moreEndings, ScriptFile, planFile, hostsFile) {
				_ = os.Remove(b.Path(ending))
			}
		}
	})
}

// BatchBody returns the part of a batch script that follows the directives. It runs the setup on the first node,
// and then a worker on each node. PlanFlags is shell text with flags for `sortie launch plan`.
func (b *Block) BatchBody(planFlags string) (string, error) {
	choice, err := b.ChooseBinary()
	if err != nil {
		return "", err
	}
	pool, plan := b.Pool, posix.Quote(b.Path(planFile))
	if pool.Launcher+pool.LauncherArgs != "" {
		planFlags += " --once" // the user's launcher may start several processes on a node
	}
	workerArgs := posix.Quote(b.WorkerArgs(b.AccessPath())...)
	text := choice + b.Prepare() + `"$sortie" launch plan ` + plan + planFlags + " -- " + workerArgs + " || exit\n"
	if pool.Launcher != "" {
		text += "export SORTIE_HOSTFILE=" + posix.Quote(b.Path(hostsFile)) + `
"$sortie" launch hosts >"$SORTIE_HOSTFILE" || exit
export SORTIE_NODES=$(wc -l <"$SORTIE_HOSTFILE")
`
	}
	launcher := cmp.Or(pool.Launcher, `"$sortie" launch all `+plan+" "+pool.LauncherArgs)
	return text + strings.TrimRight(launcher, " \t\n\\") + ` "$sortie" launch node ` + plan + "\n", nil
}

// ReadSubmission reads the reply of a command such as sbatch. It returns the groups of the last match of the pattern
// id in the output. A failure is a [Refusal], unless its words match doubtful, or its exit code is unexplained.
func ReadSubmission(reply Reply, id, doubtful *regexp.Regexp) (groups []string, err error) {
	matches := id.FindAllStringSubmatch(reply.Stdout, -1)
	switch {
	case reply.Code == 0 && matches != nil:
		return matches[len(matches)-1][1:], nil
	case reply.Code == 0:
		return nil, fmt.Errorf("%s named no job: %s", reply.Program, reply.Words())
	case reply.unexplained() || doubtful.MatchString(reply.Words()):
		return nil, reply.Err()
	}
	return nil, &Refusal{Words: reply.Words()}
}

// ShortName returns a host's name without its domain, which is how schedulers usually name a node.
func ShortName(host string) string {
	name, _, _ := strings.Cut(host, ".")
	return name
}

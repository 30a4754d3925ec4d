package provider

import (
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/system/environ"
	"github.com/sortie-hpc/sortie/internal/system/posix"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

// TagPrefix starts the tags of a cluster's blocks. It comes from the cluster's key, so it differs between
// a user's clusters whatever their hosts and paths.
func TagPrefix(key wire.Key) string { return "sortie-" + key.Fingerprint()[:8] + "-" }

// LogPath is where a block writes its output, if its nodes see the cluster's directory.
// The folder exists before Submit is called.
func (b *Block) LogPath() string { return b.Path(".log") }

// AccessPath is the access file, for nodes that see the cluster's directory.
func (b *Block) AccessPath() string { return filepath.Join(b.Dir, "access.json") }

// Prepare returns POSIX shell text that runs the pool's setup and sets the pool's variables. The text also lists
// the variables that changed, which workers pass on to tasks. $sortie must hold the binary's path.
func (b *Block) Prepare() string {
	var text strings.Builder
	if !b.Pool.Shared() && !b.Pool.Traits().Isolated {
		// Such a block starts in the cluster's directory, which a run deletes with whatever tasks have left there.
		text.WriteString("cd 2>/dev/null || cd \"${TMPDIR:-/tmp}\"\n")
	}
	if b.Pool.Setup == "" && len(b.Pool.Env) == 0 {
		return text.String()
	}
	text.WriteString("sortie_before=$(\"$sortie\" changed-variables)\n")
	if setup := strings.TrimSpace(b.Pool.Setup); setup != "" {
		text.WriteString(guardedSetup(setup))
	}
	for _, variable := range b.Pool.Env {
		name, value, _ := strings.Cut(variable, "=")
		fmt.Fprintf(&text, "export %s=%s\n", name, posix.Quote(value))
	}
	names := strings.Join(append([]string{`"$sortie_before"`}, environ.Names(b.Pool.Env)...), " ")
	return text.String() + `SORTIE_SETUP_VARIABLES=$("$sortie" changed-variables ` + names + `)
export SORTIE_SETUP_VARIABLES
`
}

// WorkerArgs returns the arguments, after the binary, that start one of the block's workers. Access is the path
// of the access file on the node. If the scheduler says when the block ends, add --until UNIX-TIME.
// Without that flag, the worker counts the pool's walltime from its own start.
func (b *Block) WorkerArgs(access string) []string {
	pool := b.Pool
	args := []string{"worker", "--join", access, "--block", b.Tag}
	add := func(given bool, flag string, value any) {
		if given {
			args = append(args, fmt.Sprintf("--%s=%v", flag, value))
		}
	}
	add(pool.CPUs > 0 && !pool.CPUsAreLeast, "cpus", pool.CPUs)
	add(pool.Mem > 0, "mem", fmt.Sprint((pool.Mem+1023)>>10, "K"))
	add(pool.GPUs > 0, "gpus", pool.GPUs)
	add(pool.Walltime > 0, "walltime", pool.Walltime)
	add(!pool.Shared(), "own-env", true)
	placing, _ := json.Marshal(pool.Placing) // strings and counts cannot fail
	add(string(placing) != "{}", "placing", string(placing))
	for _, key := range slices.Sorted(maps.Keys(pool.Labels)) {
		add(true, "label", key+"="+pool.Labels[key])
	}
	return args
}

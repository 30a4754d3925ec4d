package provider

import (
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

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

// Prepare is shell text, for any POSIX shell, that runs the pool's setup and sets its variables.
// It notes what they changed, which workers pass on to tasks. $sortie must hold the binary's path.
func (b *Block) Prepare() string {
	if b.Pool.Setup == "" && len(b.Pool.Env) == 0 {
		return ""
	}
	var text strings.Builder
	text.WriteString("sortie_before=$(\"$sortie\" changed-variables)\n")
	setup := strings.TrimSpace(b.Pool.Setup)
	if setup != "" {
		text.WriteString(guardedSetup(setup))
	}
	var names strings.Builder
	for _, variable := range b.Pool.Env {
		name, value, _ := strings.Cut(variable, "=")
		fmt.Fprintf(&text, "export %s=%s\n", name, posix.Quote(value))
		names.WriteString(" " + name)
	}
	fmt.Fprintf(&text, "SORTIE_SETUP_VARIABLES=$(\"$sortie\" changed-variables \"$sortie_before\"%s)\nexport SORTIE_SETUP_VARIABLES\n", &names)
	return text.String()
}

// WorkerArgs are the arguments, after the binary, that start one of the block's workers. Access is
// the path of the access file on the node. Add --until UNIX-TIME where the scheduler tells the
// block's end; without it the worker counts the pool's walltime from its own start.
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

package slurm

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/system/lazy"
)

// Log implements [provider.Provider]. If the user's directives send the output elsewhere, it also names those files.
func (Provider) Log(_ context.Context, block *provider.Block) string {
	own := ownOptions(block.Pool)
	if own["output"] == "" && slices.Contains(block.Pool.Omit, "output") {
		own["output"] = "slurm-%j.out"
	}
	parts := []string{provider.Tail(block.LogPath())}
	for _, pattern := range slices.Compact([]string{own["output"], own["error"]}) {
		if pattern != "" {
			path := logPath(block, own["chdir"], pattern)
			parts = append(parts, provider.Tail(path), "("+path+")")
		}
	}
	return strings.TrimSpace(strings.Join(parts, "\n"))
}

var patternField = lazy.Regexp(`%\d*.`)

// logPath fills in a file name pattern of sbatch. For fields that only Slurm knows, such as the node, it looks
// for a file that matches.
func logPath(block *provider.Block, chdir, pattern string) string {
	path := patternField().ReplaceAllStringFunc(pattern, func(field string) string {
		id, width := parseID(block.SchedulerID).number, number(field[1:len(field)-1])
		padded := fmt.Sprintf("%0*d", int(width), number(id))
		known := map[byte]string{'%': "%", 'x': block.Tag, 'j': padded, 'A': padded, 'J': id + "*"}
		return cmp.Or(known[field[len(field)-1]], "*")
	})
	for _, dir := range []string{chdir, block.Dir} {
		if !filepath.IsAbs(path) {
			path = filepath.Join(dir, path)
		}
	}
	if found, _ := filepath.Glob(path); len(found) == 1 {
		return found[0]
	}
	return path
}

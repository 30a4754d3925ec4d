package repair

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/core/supply"
	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/system/disk"
)

// blockLogs is a folder that is made before the first block is submitted.
func blockLogs(dir clusterdir.Dir) string {
	return filepath.Dir((&provider.Block{Dir: string(dir)}).LogPath())
}

// loggedBlocks finds the tags of the blocks that have started, from the names of their logs.
func loggedBlocks(dir clusterdir.Dir) map[supply.BlockID]string {
	tags := map[supply.BlockID]string{}
	for _, path := range disk.List(blockLogs(dir), ".log") {
		tag := strings.TrimSuffix(filepath.Base(path), ".log")
		if id, err := strconv.ParseUint(tag[strings.LastIndexByte(tag, '-')+1:], 10, 32); err == nil {
			tags[supply.BlockID(id)] = tag
		}
	}
	return tags
}

// lostBlocks names the blocks that have a log but no record. A lost block that is still queued has no log, and cannot
// be found.
func lostBlocks(
	dir clusterdir.Dir, state *core.State, sure supply.BlockID, logged map[supply.BlockID]string,
) (possible bool, tags []string) {
	for _, id := range slices.Sorted(maps.Keys(logged)) {
		if id > sure && state.Supply.Blocks.Get(id) == nil {
			tags = append(tags, logged[id])
		}
	}
	_, err := os.Stat(blockLogs(dir))
	return err == nil, tags
}

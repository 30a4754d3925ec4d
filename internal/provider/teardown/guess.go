package teardown

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/sortie-hpc/sortie/internal/provider"
)

// guessBlocks finds the blocks that may be running when the journal cannot be read. Its error names what it
// cannot look for.
func (c Cluster) guessBlocks() (blocks []*provider.Block, unsure error) {
	// No block has the number 0. But a query about that block also lists the cluster's other blocks.
	example := provider.Block{Tag: c.tagPrefix() + "0", Dir: string(c.Dir)}
	files, err := os.ReadDir(filepath.Dir(example.LogPath()))
	switch {
	case errors.Is(err, fs.ErrNotExist) && c.ReadSite == nil: // the cluster has never had a block
		return nil, nil
	case !c.Key.Valid():
		return nil, errors.New("the names of its blocks are lost with its key; " +
			"look among your scheduler's jobs for names that start with sortie-")
	case c.ReadSite == nil:
		return nil, fmt.Errorf("its site file is not known; name that in SORTIE_SITE, "+
			"or cancel your scheduler's jobs whose names start with %s", c.tagPrefix())
	}
	read, err := c.ReadSite()
	if err != nil {
		// The error is not wrapped, because it would then count as bad usage of this command.
		return nil, fmt.Errorf("its site file cannot be read (%s); "+
			"cancel your scheduler's jobs whose names start with %s", err.Error(), c.tagPrefix())
	}
	for _, pool := range read.Pools {
		block := example
		block.Pool = &pool
		switch {
		case len(pool.Hosts) > 0: // no scheduler has a list of these blocks
			unsure = errors.Join(unsure, fmt.Errorf("the workers of the %s pool %s cannot be found; "+
				"they exit by themselves, once idle for 10 minutes", pool.Provider, pool.Name))
		case pool.Traits().OnServerHost:
			blocks = append(blocks, withScripts(block, files)...)
		default:
			blocks = append(blocks, &block)
		}
	}
	return blocks, unsure
}

// withScripts returns a block like the example for each script among the files.
func withScripts(example provider.Block, files []fs.DirEntry) (blocks []*provider.Block) {
	for _, file := range files {
		if tag, isScript := strings.CutSuffix(file.Name(), provider.ScriptFile); isScript {
			block := example
			block.Tag = tag
			blocks = append(blocks, &block)
		}
	}
	return blocks
}

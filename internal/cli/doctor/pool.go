package doctor

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/provider/registry"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/task"
)

const (
	// binaryVariable tells tasks where sortie is on their node, which only the block's script knows.
	binaryVariable = "SORTIE_DOCTOR_BINARY"
	// setupVariable lists the commands of the setup that failed.
	setupVariable = "SORTIE_DOCTOR_SETUP"
	// setupBegins and setupEnds frame what the setup prints in the block's log.
	setupBegins = "[setup begins]"
	setupEnds   = "[setup ends]"
	// longestPoll keeps a person who is watching from waiting for old news.
	longestPoll = 10 * time.Second
)

// choosePool replaces the site with one that keeps a single block of one pool, whether or not it has work.
func (e *Exam) choosePool() error {
	trial := *e.ground.Site
	var names []string
	for _, pool := range trial.Pools {
		names = append(names, pool.Name)
	}
	chosen := 0
	if e.Pool != "" {
		if chosen = slices.Index(names, e.Pool); chosen < 0 {
			return fmt.Errorf("there is no pool %s; %s has %s", e.Pool, e.Where.Site, strings.Join(names, ", "))
		}
	} else if len(names) > 1 {
		e.remarks = append(e.remarks, "this is the first pool; examine the others with --pool: "+strings.Join(names[1:], ", "))
	}
	e.pool = &trial.Pools[chosen]

	pool := *e.pool
	pool.MinBlocks = max(len(pool.Hosts), 1)
	pool.MaxBlocks, pool.Poll, pool.Setup = pool.MinBlocks, min(pool.Poll, longestPoll), watched(pool.Setup)
	pool.StartTimeout = 0 // --wait bounds it
	if pool.Nodes == 1 && pool.Shared() {
		wider := pool
		wider.Nodes = 2
		switch {
		case fixesNodes(&pool):
			e.remarks = append(e.remarks, "a directive keeps its blocks to one node, so MPI across two cannot be tried")
		case !affordable(&wider, &trial):
			e.remarks = append(e.remarks, "the budget does not pay for two nodes, so MPI across two cannot be tried")
		default:
			pool = wider
			e.remarks = append(e.remarks, "its blocks have one node; asking for two, so that MPI across them can be tried")
		}
	}
	trial.Pools = []site.Pool{pool}
	e.ground.Site = &trial
	return nil
}

// tried is the pool that the block is made from.
func (e *Exam) tried() *site.Pool { return &e.ground.Site.Pools[0] }

func affordable(pool *site.Pool, from *site.Site) bool {
	return from.BudgetNodeHours == 0 || pool.Walltime.Hours()*float64(pool.Nodes) <= from.BudgetNodeHours
}

// fixesNodes reports whether the scheduler would be asked for the same whatever the pool's count of nodes.
func fixesNodes(pool *site.Pool) bool {
	request := func(nodes int) (lines []string) {
		sized := *pool
		sized.Nodes = nodes
		script, _ := registry.NewProvider(pool.Provider).Script(exampleBlock(&sized))
		for line := range strings.Lines(script) {
			if strings.HasPrefix(line, "#") {
				lines = append(lines, line)
			}
		}
		return lines
	}
	return pool.Queued() && slices.Equal(request(1), request(2))
}

func exampleBlock(pool *site.Pool) *provider.Block {
	return &provider.Block{Tag: "sortie-example-1", Pool: pool, Dir: "/"}
}

// watched adds to a setup what shows how it went. The block's script lists the commands that failed in
// $sortie_failed, and would start no worker. The doctor clears that list, so that it can examine the rest too.
func watched(setup string) string {
	text := "export " + binaryVariable + `="$sortie"` + "\n"
	if strings.TrimSpace(setup) == "" {
		return text
	}
	return text + `echo '` + setupBegins + `' >&2
` + strings.TrimSpace(setup) + "\n\n" + `export ` + setupVariable + `="$sortie_failed"
sortie_failed=
echo '` + setupEnds + `' >&2`
}

// describeRequest says what the scheduler is asked for.
func describeRequest(pool *site.Pool) string {
	text := task.Plural(pool.Nodes*pool.MinBlocks, "node")
	if pool.Walltime > 0 {
		text += " for at most " + brief(pool.Walltime)
	}
	return text
}

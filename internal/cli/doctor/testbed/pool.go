package testbed

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/provider/registry"
	"github.com/sortie-hpc/sortie/internal/site"
)

// longestPoll limits the pause between queries, because a person is watching.
const longestPoll = 10 * time.Second

// choosePool replaces the site with one that keeps a single block of one pool, whether or not there is work.
func (t *Testbed) choosePool(name string) error {
	trial := *t.source.Site
	var names []string
	for _, pool := range trial.Pools {
		names = append(names, pool.Name)
	}
	chosen := slices.Index(names, cmp.Or(name, names[0]))
	if chosen < 0 {
		return fmt.Errorf("there is no pool %s; %s has %s", name, t.where.Site, strings.Join(names, ", "))
	}
	if name == "" && len(names) > 1 {
		t.remark("this is the first pool; examine the others with --pool: " + strings.Join(names[1:], ", "))
	}
	t.Pool = trial.Pools[chosen]
	t.Kind = registry.Find(t.Pool.Provider)
	t.Target = fmt.Sprintf("pool %s of %s", t.Pool.Name, t.where.Site)

	pool := t.Pool
	pool.MinBlocks = max(len(pool.Hosts), 1)
	pool.MaxBlocks = pool.MinBlocks
	pool.Poll = min(pool.Poll, longestPoll)
	pool.Setup = watched(pool.Setup)
	pool.StartTimeout = 0 // --wait takes its place
	switch {
	case pool.Nodes > 1 || pool.Traits().Isolated:
	case pool.Queued() && slices.Equal(t.directives(1), t.directives(2)):
		t.remark("a directive keeps its blocks to one node, so MPI across two cannot be tried")
	case !t.affordable(2):
		t.remark("the budget does not pay for two nodes, so MPI across two cannot be tried")
	default:
		pool.Nodes = 2
		t.remark("its blocks have one node; asking for two, so that MPI across them can be tried")
	}
	trial.Pools = []site.Pool{pool}
	t.source.Site = &trial
	return nil
}

func (t *Testbed) remark(text string) { t.Remarks = append(t.Remarks, text) }

// requested returns the pool that the doctor's block is made from.
func (t *Testbed) requested() *site.Pool { return &t.source.Site.Pools[0] }

// affordable reports whether the budget pays for a block with a given count of nodes.
func (t *Testbed) affordable(nodes int) bool {
	budget := t.source.Site.BudgetNodeHours
	return budget == 0 || t.Pool.Walltime.Hours()*float64(nodes) <= budget
}

// directives returns what the scheduler would be asked if the pool had a given count of nodes.
func (t *Testbed) directives(nodes int) []string {
	sized := t.Pool
	sized.Nodes = nodes
	script, _ := t.Kind.New().Script(exampleBlock(&sized))
	isCommand := func(line string) bool { return !strings.HasPrefix(line, "#") }
	return slices.DeleteFunc(strings.Split(script, "\n"), isCommand)
}

func exampleBlock(pool *site.Pool) *provider.Block {
	return &provider.Block{Tag: "sortie-example-1", Pool: pool, Dir: "/"}
}

package core

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/core/scaling"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/codec"
)

// maxSamples is how many of a pool's last blocks say what to hope for from the next. One slow
// start or small node must not rule a task out, and each further hope may cost a block.
const maxSamples = 3

// supply is the part of the state that says where blocks can come from. A restart builds it anew.
type supply struct {
	site     *site.Site
	prefix   string // of the blocks' tags
	lessons  int    // counts the changes to what is known of the pools
	excluded map[string]bool
	// mustering are the blocks whose first workers wait for the others.
	mustering map[BlockID]*block
	// backOffs are by pool, and for an ssh pool by host too.
	backOffs map[[2]string]*backOff
}

// pool is what the blocks of one recipe have taught. It is replaced, never changed.
type pool struct {
	format1Setup
	Name   string                    `cbor:"Name"`
	Recipe recipeSum                 `cbor:"Recipe"`
	Learnt map[string]placement.Size `cbor:"Learnt"`
	// Sizes and Lives are those of the first workers of its last blocks.
	Sizes []placement.Size `cbor:"Sizes"`
	Lives []time.Duration  `cbor:"Lives"`

	// Failures counts the blocks in a row that no worker joined, and Futile those that were of no use.
	Failures int    `cbor:"Failures"`
	Futile   int    `cbor:"Futile"`
	Reason   string `cbor:"Reason"`
	Paused   bool   `cbor:"Paused"`
}

type recipeSum [sha256.Size]byte

// recipeOf leaves out what may change without making what was learnt untrue.
func recipeOf(p *site.Pool) recipeSum {
	same := asJournaled(p)
	same.MinBlocks, same.MaxBlocks, same.Idle, same.Poll = 0, 0, 0, 0
	same.CommandTimeout, same.StartTimeout, same.StallTimeout = 0, 0, 0
	return sha256.Sum256(codec.Encode(same))
}

// asJournaled copies a pool as a replay would give it back, where an empty map is none.
func asJournaled(p *site.Pool) *site.Pool {
	var same site.Pool
	_ = codec.Decode(codec.Encode(p), &same) // cannot fail on what was just encoded
	return &same
}

func newPool(p *site.Pool) *pool {
	return &pool{Name: p.Name, Recipe: recipeOf(p), Lives: []time.Duration{scaling.GuessLife(p)}}
}

// SetSite says where blocks come from, and how their tags begin. A paused pool tries again, and one
// whose recipe has changed starts afresh. Blocks that have yet to start are released if the site would not ask for them.
func (s *State) SetSite(described *site.Site, prefix string) {
	s.site, s.prefix, s.backOffs = described, prefix, nil
	s.lessons++
	if described != nil && described.BudgetNodeHours != s.Budget {
		s.record(Record{Budget: new(described.BudgetNodeHours)})
	} else if described == nil && s.Budget != 0 {
		s.record(Record{Budget: new(0.0)})
	}
	room := map[string]int{}
	for _, p := range s.sitePools() {
		room[p.Name] = p.MaxBlocks
		if known, fresh := s.Pools[p.Name], newPool(p); known == nil || known.Recipe != fresh.Recipe {
			s.record(Record{Pool: fresh})
		} else if known.Paused {
			s.changePool(p.Name, (*pool).forgive)
		}
	}
	live := s.liveBlocks()
	for _, b := range live {
		if b.Joined != 0 && b.State != Releasing {
			room[b.Pool.Name]--
		}
	}
	for _, b := range live {
		if b.Joined != 0 || b.State == Releasing {
			continue
		}
		if !s.follows(b) {
			room[b.Pool.Name]--
		}
		if !s.current(b) || room[b.Pool.Name] < 0 {
			s.release(b, "its pool was changed")
		}
	}
}

func (s *State) sitePools() (pools []*site.Pool) {
	for i := 0; s.site != nil && i < len(s.site.Pools); i++ {
		pools = append(pools, &s.site.Pools[i])
	}
	return pools
}

func (s *State) sitePool(name string) *site.Pool {
	for _, p := range s.sitePools() {
		if p.Name == name {
			return p
		}
	}
	return nil
}

// current reports whether a block was made from the recipe that its pool has now.
func (s *State) current(b *block) bool {
	if b.recipe == (recipeSum{}) {
		b.recipe = recipeOf(b.Pool)
	}
	return s.sitePool(b.Pool.Name) != nil && s.Pools[b.Pool.Name].Recipe == b.recipe
}

func (s *State) checkPool(name string) error {
	if name == "" || s.sitePool(name) != nil {
		return nil
	}
	if s.site == nil {
		return fmt.Errorf("there is no pool %s, as this cluster has no site file; give one with --site", name)
	}
	var names []string
	for _, p := range s.sitePools() {
		names = append(names, p.Name)
	}
	return fmt.Errorf("there is no pool %s; the site file has %s", name, strings.Join(names, ", "))
}

func (s *State) changePool(name string, change func(*pool)) {
	changed := *s.Pools[name]
	change(&changed)
	s.lessons++
	s.record(Record{Pool: &changed})
}

// learn takes the size of a block's first worker as a sample of its pool's.
func (s *State) learn(b *block, size placement.Size) {
	if !s.current(b) {
		return
	}
	delete(s.backOffs, [2]string{b.Pool.Name, b.Host})
	s.changePool(b.Pool.Name, func(p *pool) {
		if size.End != 0 {
			p.Lives = withSample(p.Lives, max(size.End.Since(s.now), 1))
		}
		if b.Host == "" {
			p.Sizes = withSample(p.Sizes, size)
			size = slices.MaxFunc(p.Sizes, func(a, b placement.Size) int {
				return cmp.Or(cmp.Compare(a.GPUs, b.GPUs), cmp.Compare(a.CPUs, b.CPUs), cmp.Compare(a.Mem, b.Mem))
			})
		}
		p.Learnt = maps.Clone(p.Learnt)
		put(&p.Learnt, b.Host, size)
		if p.Failures = 0; p.Futile < maxFailures {
			p.Reason, p.Paused = "", false
		}
	})
}

func withSample[T any](samples []T, sample T) []T {
	return slices.Concat(samples[max(len(samples)+1-maxSamples, 0):], []T{sample})
}

// Resume lets a pool, or with "" every pool, ask for blocks again, and forgets what its last ones showed.
func (s *State) Resume(name string) error {
	if err := s.checkPool(name); err != nil {
		return err
	}
	s.backOffs, s.excluded = nil, nil
	s.releaseStalled(name)
	for _, p := range s.sitePools() {
		if name == "" || name == p.Name {
			s.changePool(p.Name, func(known *pool) { *known = *newPool(p) })
		}
	}
	return nil
}

func (s *State) scalingPool(p *site.Pool) *scaling.Pool {
	known := s.Pools[p.Name]
	return &scaling.Pool{Pool: p, Learnt: known.Learnt, Life: slices.Max(known.Lives)}
}

func (s *State) scalingPools() (pools []*scaling.Pool) {
	for _, p := range s.sitePools() {
		pools = append(pools, s.scalingPool(p))
	}
	return pools
}

// suppliers are the pools whose blocks would hold a class, or else the reason why none would.
type suppliers struct {
	pools    []string
	obstacle string
	lessons  int
}

func (s *State) findSuppliers(needs task.Needs) suppliers {
	found, pools := suppliers{lessons: s.lessons}, s.scalingPools()
	var obstacles []string
	for _, p := range pools {
		if obstacle := scaling.Obstacle(p, pools, needs); obstacle == "" {
			found.pools = append(found.pools, p.Name)
		} else if needs.Pool == "" || needs.Pool == p.Name {
			obstacles = append(obstacles, fmt.Sprintf("in pool %s, %s", p.Name, obstacle))
		}
	}
	if found.pools == nil {
		found.obstacle = cmp.Or(strings.Join(obstacles, "; "), "there is no pool "+needs.Pool)
	}
	return found
}

func (s *State) suppliersOf(c *class) *suppliers {
	if c.suppliers.lessons != s.lessons {
		c.suppliers = s.findSuppliers(c.Needs)
	}
	return &c.suppliers
}

// prospect is what a class that fits no worker has to hope for.
type prospect int

const (
	coming        prospect = iota // a block is on its way, or will be
	undecided                     // nothing keeps a pool from asking for one
	stalledBlocks                 // its only hope is blocks that their scheduler says it cannot start
	stoppedSupply                 // pools would fit it, but are paused or out of budget
	noSupply
)

func (s *State) stranded(q *queue) bool {
	if s.obstacleTo(q.class) == "" {
		return false
	}
	_, prospect := s.prospectOf(q.class)
	return s.outOfHope(q, prospect)
}

// outOfHope reports whether pools would fit a queue's tasks, but need a person before they give a block.
func (s *State) outOfHope(q *queue, p prospect) bool {
	return p == stoppedSupply || (p == stalledBlocks && s.stallsTimedOut(q))
}

// prospectOf says what keeps a class from a new block. Advice for one with no supply depends on its job.
func (s *State) prospectOf(c *class) (explanation, prospect) {
	if s.site == nil {
		return explanation{reason: c.obstacle}, noSupply
	}
	suppliers := s.suppliersOf(c)
	if suppliers.pools == nil {
		return explanation{reason: suppliers.obstacle}, noSupply
	}
	live := s.liveBlocks()
	for _, b := range live {
		if !slices.Contains(suppliers.pools, b.Pool.Name) || !s.pending(b) || s.longStalled(b) {
			continue
		}
		if b.Host == "" || !s.down(b.Pool.Name, b.Host) {
			return explanation{b.describe(s.now), s.adviceOn(b)}, coming
		}
	}
	var reasons, cures []string
	var limited explanation
	outcome := stoppedSupply
	blocks := map[string]int{}
	left := s.budgetLeft()
	for _, b := range live { // the most that refunds could add
		if !s.longStalled(b) { // it may hold its charge for ever
			left += b.charge(s.now) - b.paidBy(s.now)
		}
		if !s.follows(b) {
			blocks[b.Pool.Name]++
		}
	}
	for _, name := range suppliers.pools {
		cost, silent := price(s.sitePool(name)), s.missedHosts(name, live)
		stalled := s.stalledPoolBlock(name, live)
		switch known, wait := s.Pools[name], s.backOffs[[2]string{name}]; {
		case stalled != nil:
			reasons, cures = append(reasons, stalled.describe(s.now)), append(cures, s.adviceOn(stalled))
			outcome = stalledBlocks
		case known.Paused && s.Embedded: // its server ends with the work, so there is nothing to reload
			reasons = append(reasons, fmt.Sprintf("pool %s is paused, as a block failed: %s", name, known.Reason))
			cures = append(cures, "mend that, and run it again")
		case known.Paused:
			reasons = append(reasons, fmt.Sprintf("pool %s is paused until `sortie reload` or `sortie resume`, as a block failed: %s", name, known.Reason))
			cures = append(cures, "mend that, and run `sortie reload` if the site file changed, or else `sortie resume`")
		case cost > left:
			reasons = append(reasons, fmt.Sprintf("a block of pool %s takes %.3g node-hours, and budget_node_hours has %.3g left", name, hours(cost), hours(max(left, 0))))
			cures = append(cures, "raise budget_node_hours or shorten the walltime in the site file, and run `sortie reload`")
		case s.hostsDown(name, c.Needs):
			reasons = append(reasons, fmt.Sprintf("the hosts of pool %s that could run it are down: %s", name, known.Reason))
			cures = append(cures, "they are tried again from time to time, or at once with `sortie resume`")
		case wait != nil:
			return explanation{
				fmt.Sprintf("pool %s will try again for a block; the last: %s", name, wait.reason),
				s.adviceOnRetry(),
			}, coming
		case silent != nil:
			limited = explanation{
				fmt.Sprintf("pool %s does without %s for now, and has no other host", name, strings.Join(silent, ", ")),
				"a host is tried again from time to time; `sortie blocks` says what ssh answers",
			}
		case blocks[name] >= s.sitePool(name).MaxBlocks:
			limited = explanation{
				fmt.Sprintf("pool %s is at its limit of %s", name, task.Plural(blocks[name], "block")),
				"for more nodes at once, raise max_blocks or add hosts in the site file, and run `sortie reload`",
			}
		case cost > s.budgetLeft():
			limited = explanation{
				fmt.Sprintf("live blocks hold what is left of budget_node_hours, so pool %s can ask for none", name),
				"what they do not use comes back when they end; or raise the budget, and run `sortie reload`",
			}
		default:
			return explanation{"pool " + name + " is about to ask for a block", "wait; `sortie blocks` lists them"}, undecided
		}
	}
	if limited.reason != "" {
		return limited, coming
	}
	return explanation{strings.Join(reasons, "; "), strings.Join(slices.Compact(cures), "; ")}, outcome
}

// adviceOnRetry is for those who wait while a pool backs off.
func (s *State) adviceOnRetry() string {
	if s.Embedded { // its directory is not the default one, so a bare command would not find it
		return "if the site file is at fault, stop this run, mend the file, and run it again"
	}
	return "if the site file is at fault, mend it and run `sortie reload`; `sortie resume` tries at once, and `sortie blocks` lists the earlier tries"
}

// adviceOn is for those who wait for a block's workers.
func (s *State) adviceOn(b *block) string {
	switch {
	case b.stalled():
		return s.adviceOnStall(b)
	case s.follows(b):
		return fmt.Sprintf("wait; it takes over when block %d has ended", b.After)
	case b.State == Queued:
		return "wait for the scheduler, which often starts a block with fewer nodes or a shorter walltime sooner"
	case b.State == Running:
		return "its workers join once the pool's setup has run; if they do not, its log is in the cluster directory's blocks/"
	default:
		return "`sortie blocks` shows what the scheduler answers"
	}
}

// describe says how a block that has no workers yet is getting on.
func (b *block) describe(now task.Instant) string {
	state := string(b.State)
	if b.State == Running {
		state = "starting"
	}
	text := fmt.Sprintf("block %d of pool %s is %s", b.ID, b.Pool.Name, state)
	switch {
	case b.SchedulerID == "":
	case b.Pool.Queued():
		text += " as " + b.Pool.Traits().JobNoun + " " + b.SchedulerID
	default:
		text += fmt.Sprintf(" (the %s provider's id for it is %s)", b.Pool.Provider, b.SchedulerID)
	}
	if word := b.word(now); word != "" {
		text += ": " + word
	}
	return text
}

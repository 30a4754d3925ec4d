package core

import (
	"fmt"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/core/scaling"
	"github.com/sortie-hpc/sortie/internal/task"
)

const (
	// maxFailures is how many blocks may fail in a row before their pool is paused.
	maxFailures = 3
	maxBackOff  = time.Minute
	// infancy is how long a block's workers must last for their end to pass for a pre-emption.
	infancy = time.Minute
)

type backOff struct {
	until  task.Instant
	count  int
	reason string
}

func (p *pool) forgive() { p.Failures, p.Futile, p.Reason, p.Paused = 0, 0, "", false }

func (s *State) backingOff(pool, host string) bool {
	wait := s.backOffs[[2]string{pool, host}]
	return wait != nil && s.now < wait.until
}

// noteFailure backs off from a pool, or a host of a shelf, and pauses a pool whose blocks keep failing.
func (s *State) noteFailure(b *block, reason string, passing bool) {
	if !s.current(b) {
		return
	}
	key := [2]string{b.Pool.Name, b.Host}
	if s.backOffs[key] == nil {
		put(&s.backOffs, key, &backOff{})
	}
	wait := s.backOffs[key]
	wait.count, wait.reason = wait.count+1, reason
	wait.until = s.now.Add(min(time.Second<<min(wait.count-1, 6), maxBackOff))
	if passing {
		return
	}
	pause := s.Pools[b.Pool.Name].Failures+1 >= maxFailures
	if b.Host != "" { // one host that is down says nothing against the others
		pause = !slices.ContainsFunc(b.Pool.Hosts, func(host string) bool { return !s.down(b.Pool.Name, host) })
	}
	s.changePool(b.Pool.Name, func(p *pool) { p.Failures, p.Reason, p.Paused = p.Failures+1, reason, p.Paused || pause })
}

// down reports whether a host of a shelf keeps failing. It is still tried now and then.
func (s *State) down(pool, host string) bool {
	wait := s.backOffs[[2]string{pool, host}]
	return wait != nil && wait.count >= maxFailures
}

// hostsDown reports whether a shelf cannot hold a task without the hosts that keep failing.
func (s *State) hostsDown(name string, needs task.Needs) bool {
	rest := *s.sitePool(name)
	rest.Hosts = slices.DeleteFunc(slices.Clone(rest.Hosts), func(host string) bool { return s.down(name, host) })
	if len(rest.Hosts) == len(s.sitePool(name).Hosts) {
		return false
	}
	return scaling.Obstacle(s.scalingPool(&rest), nil, needs) != ""
}

// missedHosts lists a shelf's hosts that have failed or lost their worker, if all its other hosts are in use.
func (s *State) missedHosts(name string, live []*block) (missed []string) {
	for _, host := range s.sitePool(name).Hosts {
		at := slices.IndexFunc(live, func(b *block) bool { return b.Pool.Name == name && b.Host == host })
		switch {
		case at >= 0 && len(live[at].workers) > 0:
		case at >= 0 && live[at].Joined != 0, s.backOffs[[2]string{name, host}] != nil:
			missed = append(missed, host)
		default:
			return nil
		}
	}
	return missed
}

// noteWorth looks back on a block that workers joined. Whatever makes one useless is likely to
// do so again, and would be paid for without end.
func (s *State) noteWorth(b *block, how string) {
	if !s.current(b) {
		return
	}
	if why := s.whyFutile(b, how); why != "" {
		s.changePool(b.Pool.Name, func(p *pool) {
			p.Futile++
			p.Reason, p.Paused = why, p.Paused || p.Futile >= maxFailures*max(len(b.Pool.Hosts), 1)
		})
	} else if known := s.Pools[b.Pool.Name]; b.Worked && known.Futile > 0 && !known.Paused {
		s.changePool(b.Pool.Name, func(p *pool) { p.Futile = 0 })
	}
}

func (s *State) whyFutile(b *block, how string) string {
	switch {
	case b.OutOfSteps && !b.Stepped && !s.draining:
		return "no task got a step in it: " + placement.OutOfSteps
	case b.Worked || s.draining:
		return ""
	case b.unfitFor != "":
		return "it could not take the tasks that it was for: " + b.unfitFor
	case (b.State != Releasing || b.Reason == deserted) && b.lastManned != 0 && b.lastManned.Since(b.Joined) < infancy:
		return fmt.Sprintf("its workers went within %s of joining: %s", infancy, how)
	default:
		return ""
	}
}

// unfitFor says why the workers cannot hold a class that was waiting for such a block when it came.
func (s *State) unfitFor(b *block) string {
	for _, c := range s.waiting {
		if len(c.queues) > 0 && c.waitingSince <= b.Requested && slices.Contains(s.suppliersOf(c).pools, b.Pool.Name) && s.obstacleTo(c) != "" {
			return c.obstacle
		}
	}
	return ""
}

package peer

import (
	"maps"
	"sync"
	"time"
)

// A peer that did not answer is passed over for a pause, which doubles with each further failure. So a short cut is
// soon forgotten, and a firewall costs few waits.
const (
	firstPause   = 5 * time.Second
	longestPause = 5 * time.Minute
)

// unreachable remembers, by token, the peers that did not answer.
type unreachable struct {
	mu       sync.Mutex
	failures map[string]failure
	pruned   time.Time
}

type failure struct {
	err   error
	pause time.Duration
	until time.Time
}

// recent returns why a peer is being passed over, or nil.
func (u *unreachable) recent(token string) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if f := u.failures[token]; time.Now().Before(f.until) {
		return f.err
	}
	return nil
}

func (u *unreachable) note(token string, err error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	now, last := time.Now(), u.failures[token]
	if now.Before(last.until) { // several connections have met the same failure
		return
	}
	if u.failures == nil {
		u.failures = map[string]failure{}
	}
	if now.Sub(u.pruned) > longestPause {
		u.pruned = now
		maps.DeleteFunc(u.failures, func(_ string, f failure) bool { return now.Sub(f.until) > longestPause })
	}
	pause := min(max(2*last.pause, firstPause), longestPause)
	u.failures[token] = failure{err, pause, now.Add(pause)}
}

func (u *unreachable) forget(token string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	delete(u.failures, token)
}

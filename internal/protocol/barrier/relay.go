// Package barrier carries PMI barriers between the nodes of one MPI task. Each worker sends a [Signal] when all
// its ranks have entered a barrier, and the [Relay] in the server releases them once every worker has.
package barrier

// Delivery is a signal for one part.
type Delivery struct {
	Part   int
	Signal Signal
}

// Relay releases the barriers of one attempt. It remembers only the current round and the one before, because no part
// can be further behind. The workers can rebuild it, so it is not saved. It is not safe for concurrent use.
type Relay struct {
	parts int

	round   uint64         // the latest round that any part has entered
	entries map[int][]byte // the puts of each part that has entered that round
	bytes   int

	outcome Signal // of the last round that ended
	gone    Signal
}

// NewRelay returns a relay that has heard nothing yet.
func NewRelay(parts int) *Relay {
	return &Relay{parts: parts, entries: map[int][]byte{}}
}

// Handle takes a signal from a part, and ignores it if it is stale or malformed. All deliveries of one call carry the
// same signal. The caller may drop a delivery to a part that is not connected.
func (r *Relay) Handle(part int, s Signal) []Delivery {
	if part < 0 || part >= r.parts || len(s.Puts) > MaxPuts {
		return nil
	}
	switch {
	case s.Kind == Entered && s.Round > r.outcome.Round:
		return r.enter(part, s)
	case s.Kind == Entered && s.Round == r.outcome.Round && s.Round > 0:
		return []Delivery{{Part: part, Signal: r.outcome}}
	case s.Kind == Released && s.Round > r.outcome.Round:
		// An earlier relay ended this round, and may not have told every part.
		return r.conclude(s)
	case s.Kind == Gone && r.gone.Kind != Gone && s.Rank >= 0:
		r.gone = Signal{Kind: Gone, Rank: s.Rank}
		return r.broadcast(r.gone)
	default:
		return nil
	}
}

// Replay returns what a part may have missed while it was away.
func (r *Relay) Replay(part int) []Signal {
	if _, past := r.entries[part]; past {
		return NonZero(r.gone)
	}
	return NonZero(r.outcome, r.gone)
}

func (r *Relay) enter(part int, s Signal) []Delivery {
	// A part that is a round ahead holds the release that the others wait for, and resends it.
	if s.Round > r.round {
		r.open(s.Round)
	}
	if _, again := r.entries[part]; again || s.Round < r.round {
		return nil
	}
	r.entries[part] = s.Puts
	r.bytes += len(s.Puts)
	if r.bytes > MaxPuts {
		return r.conclude(Signal{Kind: Overflowed, Round: r.round})
	}
	if len(r.entries) < r.parts {
		return nil
	}
	puts := make([]byte, 0, r.bytes)
	for each := range r.parts {
		puts = append(puts, r.entries[each]...)
	}
	return r.conclude(Signal{Kind: Released, Round: r.round, Puts: puts})
}

func (r *Relay) open(round uint64) {
	r.round, r.bytes = round, 0
	clear(r.entries)
}

func (r *Relay) conclude(outcome Signal) []Delivery {
	r.outcome = outcome
	if r.round <= outcome.Round {
		r.open(outcome.Round + 1)
	}
	return r.broadcast(outcome)
}

func (r *Relay) broadcast(s Signal) []Delivery {
	deliveries := make([]Delivery, r.parts)
	for part := range deliveries {
		deliveries[part] = Delivery{Part: part, Signal: s}
	}
	return deliveries
}

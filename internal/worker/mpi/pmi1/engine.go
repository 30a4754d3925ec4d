// Package pmi1 starts MPI ranks without a launcher, by answering PMI-1 (Flux RFC 13).
// It does no I/O and reads no clock.
//
// The ranks of an attempt that share a worker are a part. Each part has an [Engine], which turns the lines that its
// ranks write into [Effects] for the worker to carry out. Parts exchange [barrier.Signal] values through the server's
// [barrier.Relay]. A signal may be lost with its connection or arrive twice, and the relay may be replaced by an empty
// one. All of that is repaired if a part that reconnects sends [Engine.Resend] and receives [barrier.Relay.Replay].
// Keep an engine until the whole attempt has ended, because it may hold the only copy of a signal that another part
// waits for.
package pmi1

import (
	"slices"

	"github.com/sortie-hpc/sortie/internal/protocol/barrier"
)

// Reply is a line for a local rank, with its newline. Ranks are always numbered across all parts.
type Reply struct {
	Rank int
	Line string
}

// Abort says that the attempt has failed, and that every rank must be ended.
type Abort struct {
	Rank, Code int
	// Message says why the engine gave up, as what follows "rank N". It is empty when the rank
	// itself asked to abort.
	Message string
}

// Effects is what the worker must do after an event. After an Abort, all further Effects are empty.
type Effects struct {
	Replies []Reply
	Signals []barrier.Signal // for the relay, in order
	Abort   *Abort
}

// phase is how far a rank has come in the protocol.
type phase uint8

const (
	silent phase = iota
	initialized
	finalized
)

type rank struct {
	number  int
	phase   phase
	waiting bool // in the barrier
	exited  bool
	spawn   *spawn // the request that it is partway through
}

// Engine is the PMI-1 server of one part. It is not safe for concurrent use.
type Engine struct {
	kvsname string
	layout  Layout
	size    int
	ranks   []rank // the local ones
	store   store

	waiting int // local ranks in the barrier
	// Signals that may have to be sent again. Each is zero until there is one.
	release barrier.Signal // of the last round that ended
	entry   barrier.Signal // into the round after it
	gone    barrier.Signal

	aborted bool
}

// NewEngine serves the ranks of layout[part]. All parts of an attempt share one kvsname, a word
// without spaces. MPI libraries name shared memory after it, so no two attempts may share it.
func NewEngine(kvsname string, layout Layout, part int) *Engine {
	e := &Engine{
		kvsname: kvsname, layout: layout, size: layout.Size(), ranks: make([]rank, layout[part]),
		store: store{values: map[string]string{}},
	}
	first := layout.First(part)
	for i := range e.ranks {
		e.ranks[i].number = first + i
	}
	// Without the key MPICH compares host names, while an empty or cut value would stop it.
	if mapping := layout.mapping(); len(mapping) < maxValue {
		e.store.set("PMI_process_mapping", mapping)
	}
	return e
}

// Handle answers one line from a local rank, with or without its newline.
// A barrier yields no replies until every rank of every part has entered it.
func (e *Engine) Handle(rank int, line string) Effects {
	if e.aborted {
		return Effects{}
	}
	return e.answer(e.local(rank), line)
}

// Receive takes a signal from the relay. One that is stale or malformed is ignored.
func (e *Engine) Receive(s barrier.Signal) Effects {
	if e.aborted {
		return Effects{}
	}
	awaited := e.entry.Kind == barrier.Entered && s.Round == e.entry.Round
	switch {
	case s.Kind == barrier.Released && awaited:
		return e.leaveBarrier(s)
	case s.Kind == barrier.Overflowed && awaited:
		return e.overflow()
	case s.Kind == barrier.Gone && e.gone.Kind != barrier.Gone && s.Rank >= 0 && s.Rank < e.size:
		e.gone = s
	}
	return Effects{}
}

// Observe notes that a local rank has talked to another PMI server, so that [Engine.ExitedEarly] covers such ranks too.
func (e *Engine) Observe(rank int, stage Stage) {
	r := e.local(rank)
	r.phase = max(r.phase, initialized)
	if stage == Finishing {
		r.phase = finalized
	}
}

// Joined reports whether any local rank has begun MPI's start-up.
func (e *Engine) Joined() bool {
	return slices.ContainsFunc(e.ranks, func(r rank) bool { return r.phase != silent })
}

// AwaitsRelay reports whether all local ranks are in a barrier, and wait for the other parts.
func (e *Engine) AwaitsRelay() bool { return e.entry.Kind == barrier.Entered }

// FinishAlone releases the barrier of MPI_Finalize without waiting for the other parts, and reports whether the ranks
// were in that barrier. It is for when the server will not come back. The other parts need nothing more from these
// ranks.
func (e *Engine) FinishAlone() (Effects, bool) {
	if !e.AwaitsRelay() || e.release.Round == 0 || len(e.entry.Puts) > 0 {
		return Effects{}, false
	}
	return e.leaveBarrier(barrier.Signal{Kind: barrier.Released, Round: e.entry.Round}), true
}

// Exited notes that a local rank's process has exited with code 0.
func (e *Engine) Exited(rank int) Effects {
	r := e.local(rank)
	r.exited = true
	// The first rank that exits early already fails the attempt, so later ones are not reported.
	if e.aborted || r.phase == finalized || e.gone.Kind == barrier.Gone {
		return Effects{}
	}
	e.gone = barrier.Signal{Kind: barrier.Gone, Rank: rank}
	if len(e.layout) == 1 {
		return Effects{}
	}
	return Effects{Signals: []barrier.Signal{e.gone}}
}

// ExitedEarly names a rank, of any part, that exited without finalizing while a local rank is still between init and
// finalize, and so may wait for it for ever. A program whose ranks all exit without finalizing is valid, so ask again
// after a moment before failing the attempt.
func (e *Engine) ExitedEarly() (number int, ok bool) {
	stranded := func(r rank) bool { return r.phase == initialized && !r.exited }
	if e.gone.Kind == barrier.Gone && slices.ContainsFunc(e.ranks, stranded) {
		return e.gone.Rank, true
	}
	return 0, false
}

// FirstGone names the first rank, of any part, that is known to have exited with code 0 and without
// finalizing here.
func (e *Engine) FirstGone() (number int, ok bool) { return e.gone.Rank, e.gone.Kind == barrier.Gone }

// Resend returns what to send to the relay after a rejoin. It includes the last release, because
// a relay may have died when it had told only some parts.
func (e *Engine) Resend() []barrier.Signal {
	if len(e.layout) == 1 {
		return nil
	}
	return barrier.NonZero(e.release, e.entry, e.gone)
}

func (e *Engine) local(number int) *rank { return &e.ranks[number-e.ranks[0].number] }

func (e *Engine) enterBarrier(r *rank) Effects {
	if r.waiting {
		return e.giveUp(r, "entered a PMI barrier twice; let only one process of each rank call MPI_Init")
	}
	r.waiting = true
	e.waiting++
	if e.waiting < len(e.ranks) {
		return Effects{}
	}
	round, puts := e.release.Round+1, e.store.takeFresh()
	if len(e.layout) == 1 {
		return e.leaveBarrier(barrier.Signal{Kind: barrier.Released, Round: round})
	}
	e.entry = barrier.Signal{Kind: barrier.Entered, Round: round, Puts: puts}
	return Effects{Signals: []barrier.Signal{e.entry}}
}

func (e *Engine) leaveBarrier(release barrier.Signal) Effects {
	if !e.store.merge(release.Puts) {
		return e.overflow()
	}
	e.release, e.entry, e.waiting = release, barrier.Signal{}, 0
	var effects Effects
	for i := range e.ranks {
		r := &e.ranks[i]
		r.waiting = false
		if !r.exited {
			effects.Replies = append(effects.Replies, Reply{Rank: r.number, Line: "cmd=barrier_out rc=0\n"})
		}
	}
	return effects
}

func (e *Engine) overflow() Effects {
	return e.giveUp(&e.ranks[0], "and its peers put more than 64 MiB of PMI keys; "+
		"use fewer ranks, or the MPI's own launcher")
}

func (e *Engine) giveUp(r *rank, message string) Effects {
	return e.abort(Abort{Rank: r.number, Code: 1, Message: message})
}

func (e *Engine) abort(abort Abort) Effects {
	e.aborted = true
	return Effects{Abort: &abort}
}

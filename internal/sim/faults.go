package sim

import (
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

var faults = []func(*world){
	cutLink, killWorker, freezeWorker, endWorker, crashServer, crashBusyServer, stopServer, fillDisk, stallDisk,
	cutPeers, fillNode, killHolder, evacuateWorker,
}

func cutLink(w *world) {
	w.tally["cut links"]++
	pick(w, w.workers...).link.cut()
}

func killWorker(w *world) {
	w.tally["dead workers"]++
	pick(w, w.workers...).exit()
}

func freezeWorker(w *world) {
	w.tally["frozen workers"]++
	pick(w, w.workers...).freeze(pick(w, w.pace, protocol.SilenceTimeout+time.Second))
}

func endWorker(w *world) {
	w.tally["leaving workers"]++
	k := pick(w, w.workers...)
	k.whenAwake(k.leave)
}

func crashServer(w *world) {
	if w.server != nil {
		w.server.crash()
	}
}

// crashBusyServer waits until a worker has an attempt whose start is not yet committed, which chance alone seldom hits.
// It may kill that worker too, which alone knows that the attempt has started.
func crashBusyServer(w *world) {
	k := pick(w, w.workers...)
	unrecorded := func(p *part) bool { return !w.server.reactor.Commits.StartIsSafe(p.Attempt) }
	switch {
	case w.calm:
	case w.server == nil || !slices.ContainsFunc(k.parts, unrecorded):
		w.after(w.within(w.pace/10), func() { crashBusyServer(w) })
	default:
		w.server.crash()
		if w.chance(0.2) {
			k.exit()
		}
	}
}

func stopServer(w *world) {
	if w.server != nil && !w.server.draining && w.chance(0.3) {
		w.tally["drains"]++
		w.server.stop()
	}
}

func fillDisk(w *world) { w.disk.fullUntil = w.now.Add(w.within(2 * w.pace)) }

// stallDisk is mostly brief, and sometimes lasts until the server gives up on the disk.
func stallDisk(w *world) {
	w.disk.stalledUntil = w.now.Add(w.within(pick(w, w.pace, w.pace, 15*time.Second)))
}

func cutPeers(w *world) { pick(w, w.workers...).store.cutUntil = w.now.Add(w.within(10 * w.pace)) }

func fillNode(w *world) {
	k := pick(w, w.workers...)
	k.whenAwake(k.store.makeRoom)
}

// onHolder waits until some worker keeps a value, which chance alone seldom hits.
func (w *world) onHolder(happen func(*worker)) {
	switch k := pick(w, w.workers...); {
	case w.calm:
	case k.store.keepsAny():
		happen(k)
	default:
		w.after(w.within(w.pace/10), func() { w.onHolder(happen) })
	}
}

func killHolder(w *world) {
	w.onHolder(func(k *worker) {
		if w.chance(0.3) { // it stores its values as it goes, but the server does not hear of that
			k.link.cut()
			k.link = nil
			k.store.saveKept()
		}
		k.exit()
	})
}

// evacuateWorker does what the supply does with an idle block. The worker then goes without storing anything.
func evacuateWorker(w *world) {
	w.onHolder(func(k *worker) { k.evacuate(w.now.Add(10 * time.Second)) })
}

func (k *worker) evacuate(giveUp task.Instant) {
	s := k.server
	if s == nil || k.dead || k.link == nil || s.reactor.Links.Of(k.link.Worker) != k.link.Link || k.now > giveUp {
		return
	}
	s.handle(func() {
		if s.state.Values.Table.Departures.Evacuate(k.link.Worker) {
			k.evacuated = len(k.owed) == 0
			k.tally["evacuated workers"]++
			s.state.Workers.Leaving(k.link.Worker)
			k.whenAwake(k.leave)
			return
		}
		k.after(k.within(k.pace/2), func() { k.evacuate(giveUp) })
	})
}

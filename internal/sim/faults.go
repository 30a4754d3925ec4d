package sim

import (
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/protocol"
)

var faults = []func(*world){cutLink, killWorker, freezeWorker, endWorker, crashServer, crashBusyServer, stopServer}

func cutLink(w *world) {
	if l := pick(w, w.workers...).link; l != nil {
		w.tally["cut links"]++
		l.cut()
	}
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

// crashBusyServer waits for a dispatch that is not yet committed, which chance alone seldom hits.
func crashBusyServer(w *world) {
	if w.calm {
		return
	}
	if w.server != nil {
		for _, r := range w.server.uncommitted() {
			if r.Started != nil {
				w.after(w.within(3*latency), func() { crashWithWitness(w, r.Started.Attempt) })
				return
			}
		}
	}
	w.after(w.within(w.pace/10), func() { crashBusyServer(w) })
}

// crashWithWitness may take down the worker too, which alone knows that an attempt has started.
func crashWithWitness(w *world, id protocol.AttemptID) {
	crashServer(w)
	i := slices.IndexFunc(w.workers, func(k *worker) bool { return k.find(id) != nil })
	if i >= 0 && w.chance(0.2) {
		w.workers[i].exit()
	}
}

func stopServer(w *world) {
	if w.server != nil && !w.server.draining && w.chance(0.3) {
		w.tally["drains"]++
		w.server.stop()
	}
}

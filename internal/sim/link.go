package sim

import (
	"time"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

const latency = time.Millisecond

// link is one connection. Each end reads in order until it notices that the link has closed.
type link struct {
	*world
	worker   *worker
	peer     *server
	id       placement.WorkerID // 0 until the hello has arrived
	up, down task.Instant       // when the last message each way arrives

	serverClosed bool
}

func (l *link) toServer(handle func(*core.State)) {
	l.inTurn(&l.up, l.lag(latency), func() {
		if l.server != l.peer || l.serverClosed {
			return
		}
		l.peer.handle(func(state *core.State) {
			state.Workers.Heard(l.id)
			handle(state)
		})
	})
}

func (l *link) toWorker(order protocol.Order) {
	l.inTurn(&l.down, l.lag(latency), func() {
		l.worker.whenAwake(func() {
			if l.worker.link == l {
				l.worker.obey(order)
			}
		})
	})
}

// cut loses whatever has not arrived by the time each end notices.
func (l *link) cut() {
	l.after(l.lag(latency), func() {
		if l.server == l.peer {
			l.peer.handle(func(*core.State) { l.peer.hangUp(l) })
		}
	})
	l.after(l.lag(latency), func() { l.worker.whenAwake(func() { l.worker.lose(l) }) })
}

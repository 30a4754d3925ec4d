package server

import (
	"sync/atomic"
	"time"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

// keepAlive sends heartbeats while a link's sender waits for the disk, from which it reads calls' arguments.
// With them go the orders to stop that wait behind, which do no harm when they come twice.
type keepAlive struct {
	timer   *time.Timer
	sending atomic.Bool
}

func newKeepAlive(l *link) *keepAlive {
	k := &keepAlive{}
	k.timer = time.AfterFunc(forever, func() {
		if k.sending.Load() && l.write(wire.AppendFrame(nil, &protocol.ToWorker{Orders: l.queuedStops()})) == nil {
			k.timer.Reset(protocol.Heartbeat)
		}
	})
	k.timer.Stop()
	return k
}

func (k *keepAlive) start() {
	k.sending.Store(true)
	k.timer.Reset(protocol.Heartbeat)
}

func (k *keepAlive) stop() {
	k.sending.Store(false)
	k.timer.Stop()
}

func (l *link) queuedStops() (orders []protocol.Order) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i := 0; l.queue != nil && i < len(*l.queue); i++ {
		if order := (*l.queue)[i].order; order.Stop != 0 || order.Leave {
			orders = append(orders, order)
		}
	}
	return orders
}

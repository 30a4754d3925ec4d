package worker

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"log"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
	"github.com/sortie-hpc/sortie/internal/version"
)

const (
	// suspicion is the silence after which the worker looks for the server elsewhere. It keeps the
	// old connection meanwhile, because the server takes a closed one for a dead worker.
	suspicion   = 2*protocol.Heartbeat + time.Second
	redialPause = 250 * time.Millisecond
	// firstPatience is how long a block is paid for while its worker has never reached the server.
	firstPatience = time.Minute
	// embeddedPatience is how long a worker dials an embedded server that may only be cut off.
	embeddedPatience = 2 * time.Minute
)

// fatalError ends the worker, as dialling again would not help.
type fatalError struct{ error }

// link is one connection to the server.
type link struct {
	conn    net.Conn
	heard   atomic.Int64 // Unix nanoseconds
	broken  chan struct{}
	refusal error
	running sync.WaitGroup
}

func (l *link) silence() time.Duration { return time.Since(time.Unix(0, l.heard.Load())) }

// sound reports whether the server would be heard if it had something to say.
func (l *link) sound() bool {
	select {
	case <-l.broken:
		return false
	default:
		return l.silence() < suspicion
	}
}

// lapsed reports whether the link has been silent for so long that the server may have given the worker up.
// What it was sent may then have gone to others, so it starts nothing until a new connection has settled that.
func (l *link) lapsed() bool {
	return l != nil && l.silence() >= protocol.SilenceTimeout-protocol.Heartbeat
}

// hear notes a sign of life. A link that has lapsed stays so, as the bytes may have waited through a freeze.
func (l *link) hear() {
	if !l.lapsed() {
		l.heard.Store(time.Now().UnixNano())
	}
}

func (l *link) close() {
	if l != nil {
		wire.Drop(l.conn)
		l.running.Wait()
	}
}

// stayConnected returns when the worker has left or must.
func (w *worker) stayConnected() error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		<-w.left
		cancel()
	}()
	var current *link
	defer func() { current.close() }()
	lastContact, complaint := time.Now(), ""
	for failures := 0; ctx.Err() == nil; {
		if current != nil {
			if !current.awaitTrouble(ctx) {
				continue
			}
			lastContact = time.Now().Add(-current.silence())
			select {
			case <-current.broken:
				current.close()
				if current.refusal != nil {
					return current.refusal
				}
				current, lastContact = nil, time.Now()
			default:
			}
		}
		conn, err := w.dial(ctx)
		if err == nil {
			current.close()
			current, failures, complaint = w.open(conn), 0, ""
			continue
		}
		if ctx.Err() != nil {
			break
		}
		if w.locator.Deleted() {
			return fmt.Errorf("the cluster's directory %s was deleted and no server answers, so it ends its tasks and exits", w.dir)
		}
		if err := w.giveUp(err, lastContact, current != nil); err != nil {
			return err
		}
		if err.Error() != complaint {
			complaint = err.Error()
			log.Printf("worker on %s: %s; trying again", w.identity.Host, complaint)
		}
		failures++
		pause := redialPause * time.Duration(min(1+failures/20, 8))
		select {
		case <-time.After(pause/2 + rand.N(pause)):
		case <-ctx.Done():
		}
	}
	return nil
}

// awaitTrouble reports whether the link is broken or has been silent too long.
func (l *link) awaitTrouble(ctx context.Context) bool {
	select {
	case <-l.broken:
		return true
	case <-ctx.Done():
		return false
	case <-time.After(suspicion - l.silence()):
		return l.silence() >= suspicion
	}
}

// giveUp says why to dial no more, or returns nil.
func (w *worker) giveUp(failure error, lastContact time.Time, stillOpen bool) error {
	unreachable, _ := errors.AsType[*wire.UnreachableError](failure)
	if _, fatal := errors.AsType[fatalError](failure); fatal {
		return failure
	}
	// A refusal may come from another host than the server's, as with a loopback address.
	refused := w.embedded && unreachable != nil && unreachable.Gone
	if w.Tag != "" && w.epoch == 0 && (refused || time.Since(lastContact) > firstPatience) {
		return fmt.Errorf("%w; set the interface in the site file to one that nodes can reach, in place of any address", failure)
	}
	if w.embedded {
		// An open connection to a silent server may be that of a run suspended by Ctrl-Z.
		if !stillOpen && (unreachable == nil || unreachable.Gone || time.Since(lastContact) > embeddedPatience) {
			return fmt.Errorf("%w: %w", ErrRunGone, failure)
		}
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.endStranded(lastContact)
	if len(w.slots) == 0 && min(time.Since(lastContact), time.Since(w.lastBusy)) > w.Patience {
		return fmt.Errorf("idle with no server for %s, so it exits: %w", w.Patience, failure)
	}
	return nil
}

// ErrRunGone says that the embedded server which started the worker has died.
var ErrRunGone = errors.New("the run that started this worker has gone")

func (w *worker) dial(ctx context.Context) (net.Conn, error) {
	access, err := w.locator.Access()
	if err != nil {
		return nil, err
	}
	if access.Stopped {
		return nil, fatalError{errors.New("the cluster is down; `sortie up` starts it")}
	}
	if w.epoch == 0 {
		w.dir, w.embedded = access.Dir, access.Embedded
		w.clusterTag = fmt.Sprintf("%08x", crc32.ChecksumIEEE([]byte(access.Dir)))
		w.clusterID = access.Key.Fingerprint()
	}
	conn, err := wire.Dial(ctx, access, wire.Frames)
	if err != nil {
		return nil, err
	}
	var greeting protocol.Greeting
	_ = conn.SetReadDeadline(time.Now().Add(protocol.SilenceTimeout))
	if err = wire.ReadFrame(conn, &greeting); err == nil {
		err = w.check(&greeting, access)
	}
	if err != nil {
		wire.Drop(conn)
		return nil, err
	}
	_ = conn.SetReadDeadline(time.Time{})
	w.epoch, w.key = greeting.Epoch, access.Key.Fingerprint()
	w.blobs.Use(clusterdir.BlobsHere(access))
	return conn, nil
}

func (w *worker) check(greeting *protocol.Greeting, access *wire.Access) error {
	switch {
	case greeting.Protocol != protocol.Version:
		return fatalError{fmt.Errorf("the server is sortie %s, whose protocol differs from that of this %s; start the worker from the server's binary",
			greeting.Release, version.Release)}
	case w.isOtherCluster(greeting.Epoch, access):
		return fatalError{errors.New("its cluster was deleted, and a new one now has the directory")}
	case greeting.Epoch < w.epoch:
		return fmt.Errorf("the server that answers is of epoch %d, and has been replaced by epoch %d", greeting.Epoch, w.epoch)
	case w.epoch != 0 && greeting.Epoch != w.epoch && (w.embedded || greeting.Embedded):
		return fatalError{errors.New("its server has gone, and another run now has the directory")}
	}
	return nil
}

// isOtherCluster reports whether a server cannot descend from the last one, as a new key comes only with a new epoch.
func (w *worker) isOtherCluster(epoch uint32, access *wire.Access) bool {
	return epoch <= w.epoch && access.Key.Fingerprint() != w.key
}

func (w *worker) open(conn net.Conn) *link {
	l := &link{conn: conn, broken: make(chan struct{})}
	l.heard.Store(time.Now().UnixNano())
	w.link.Store(l)
	reader := bufio.NewReaderSize(wire.NotifyOnRead(conn, l.hear), 32<<10)
	w.noteAddress(conn)
	box := w.newOutbox()
	l.running.Go(func() {
		defer close(l.broken)
		defer w.disconnect()
		for {
			var batch protocol.ToWorker
			if wire.ReadFrame(reader, &batch) != nil {
				return
			}
			if batch.Refusal != "" {
				l.refusal = errors.New("the server refuses it: " + batch.Refusal)
				return
			}
			if !l.lapsed() {
				w.obey(&batch)
			}
		}
	})
	l.running.Go(func() {
		defer wire.Drop(conn)
		box.send(conn, l.broken)
	})
	return l
}

// disconnect drops the attempts that have not started, which the next hello then leaves out.
func (w *worker) disconnect() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.outbox = nil
	w.records.Disconnect()
	for _, sl := range w.slots {
		sl.takeBack()
		for _, a := range slices.Clone(sl.waiting) {
			if a.MPI == nil {
				w.giveBack(a)
			}
		}
		sl.wake()
	}
	w.changed.Broadcast()
}

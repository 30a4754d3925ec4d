package uplink

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"net"
	"time"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
	"github.com/sortie-hpc/sortie/internal/version"
	"github.com/sortie-hpc/sortie/internal/worker/uplink/locator"
)

const (
	// firstContactTimeout is how long a block is paid for while its worker has never reached the server.
	firstContactTimeout = time.Minute
	// embeddedTimeout is how long a worker keeps dialling an embedded server, which may only be cut off.
	embeddedTimeout = 2 * time.Minute
)

// ErrRunGone says that the embedded server which started the worker has died.
var ErrRunGone = errors.New("the run that started this worker has gone")

// fatalError ends the worker, because dialling again would not help.
type fatalError struct{ error }

// Cluster is what a worker learns of its cluster at the first connection.
type Cluster struct {
	Dir string
	// Tag is short, and tells the cluster from others that use the node. All workers of the cluster have the same.
	Tag string
	// ID tells the cluster from every other, also from a later cluster in the same directory.
	ID string

	embedded bool // the server lives inside `sortie run` or a script, and ends with it
}

// dialer makes connections, checks that each leads to the worker's own cluster, and decides when to stop trying.
type dialer struct {
	locator *locator.Locator
	host    string
	inBlock bool
	timeout time.Duration // how long an idle worker stays without a server

	cluster Cluster
	epoch   uint32 // of the latest server, or 0 before the first connection
	key     string // the fingerprint of that server's key, which changes if access.json was purged
}

func (d *dialer) dial(ctx context.Context) (net.Conn, *wire.Access, error) {
	access, err := d.locator.Access()
	if err != nil {
		return nil, nil, err
	}
	if access.Stopped {
		return nil, nil, fatalError{errors.New("the cluster is down; `sortie up` starts it")}
	}
	if d.epoch == 0 {
		tag := fmt.Sprintf("%08x", crc32.ChecksumIEEE([]byte(access.Dir)))
		d.cluster = Cluster{Dir: access.Dir, Tag: tag, ID: access.Key.Fingerprint(), embedded: access.Embedded}
	}
	conn, err := wire.Dial(ctx, access, wire.Frames)
	if err != nil {
		return nil, nil, err
	}
	var greeting protocol.Greeting
	_ = conn.SetReadDeadline(time.Now().Add(protocol.SilenceTimeout))
	err = wire.ReadFrame(conn, &greeting)
	if err == nil {
		err = d.check(&greeting, access)
	}
	if err != nil {
		wire.Drop(conn)
		return nil, nil, err
	}
	_ = conn.SetReadDeadline(time.Time{})
	d.epoch, d.key = greeting.Epoch, access.Key.Fingerprint()
	return conn, access, nil
}

func (d *dialer) check(greeting *protocol.Greeting, access *wire.Access) error {
	switch {
	case greeting.Protocol != protocol.Version:
		return fatalError{fmt.Errorf("the server is sortie %s, whose protocol differs from that of this %s; "+
			"start the worker from the server's binary", greeting.Release, version.Release)}
	case d.isOtherCluster(greeting.Epoch, access):
		return fatalError{errors.New("this worker's cluster was deleted, and a new cluster now has the directory; " +
			"start another worker to join that cluster")}
	case greeting.Epoch < d.epoch:
		return fmt.Errorf("the server that answers is of epoch %d, and has been replaced by epoch %d",
			greeting.Epoch, d.epoch)
	case d.epoch != 0 && greeting.Epoch != d.epoch && (d.cluster.embedded || greeting.Embedded):
		return fatalError{errors.New("this worker's server has gone, and another run now has the directory")}
	}
	return nil
}

// isOtherCluster reports whether a server cannot be a successor of the latest. Within one cluster, a new key
// comes only with a higher epoch.
func (d *dialer) isOtherCluster(epoch uint32, access *wire.Access) bool {
	return epoch <= d.epoch && access.Key.Fingerprint() != d.key
}

// giveUp says, after a failed dial, why to dial no more, or returns nil. StillOpen says that the latest connection is
// silent and not closed.
func (d *dialer) giveUp(failure error, lastContact time.Time, stillOpen bool, handler Handler) error {
	unreachable, _ := errors.AsType[*wire.UnreachableError](failure)
	_, fatal := errors.AsType[fatalError](failure)
	away := time.Since(lastContact)
	// An embedded server cannot come back. A refusal proves nothing of other servers, as it may come from another
	// host than the server's, for example with a loopback address.
	refused := d.cluster.embedded && unreachable != nil && unreachable.Gone
	switch {
	case d.locator.Deleted():
		return fmt.Errorf("the cluster's directory %s was deleted and no server answers, "+
			"so it ends its tasks and exits", d.cluster.Dir)
	case fatal:
		return failure
	case d.inBlock && d.epoch == 0 && (refused || away > firstContactTimeout):
		return fmt.Errorf("%w; set the interface in the site file to one that nodes can reach, in place of any address",
			failure)
	case d.cluster.embedded:
		// A connection that is open and silent may lead to a run that was suspended by Ctrl-Z.
		if !stillOpen && (unreachable == nil || unreachable.Gone || away > embeddedTimeout) {
			return fmt.Errorf("%w: %w", ErrRunGone, failure)
		}
	case min(away, handler.ServerAway(lastContact)) > d.timeout:
		return fmt.Errorf("idle with no server for %s, so it exits: %w", d.timeout, failure)
	}
	return nil
}

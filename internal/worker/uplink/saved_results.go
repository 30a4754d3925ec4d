package uplink

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/store/blobs"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
	"github.com/sortie-hpc/sortie/internal/version"
)

const (
	// saveTimeout is how long a leaving worker waits for any one operation in the cluster's directory.
	saveTimeout = 15 * time.Second
	// slowestSync, in bytes a second, adds time for what has been written, because one sync may have to send it all.
	slowestSync = 10 << 20
)

// SaveResults writes what the server has not acknowledged into the cluster's directory, as the frames that the link
// would have sent. The next server reads that file as it would read a connection. The values that only this worker has
// go into the directory first. Call it after [Link.Run].
func (l *Link) SaveResults(handler Handler) error {
	l.mu.Lock()
	settled := l.settled && l.mailbox.Empty() && len(l.Values.Unsaved()) == 0
	l.mu.Unlock()
	if settled || l.Cluster().embedded || l.dialer.epoch == 0 {
		return nil
	}
	done := make(chan error, 1)
	timeout := time.NewTimer(saveTimeout)
	go func() { done <- l.writeResults(handler, timeout) }()
	select {
	case err := <-done:
		return err
	case <-timeout.C:
		return fmt.Errorf("%s has not answered for %s, so the results that the server lacks are not saved, "+
			"and their tasks will run again", l.Cluster().Dir, saveTimeout)
	}
}

func (l *Link) writeResults(handler Handler, timeout *time.Timer) error {
	dir := clusterdir.Dir(l.Cluster().Dir)
	if _, err := os.Stat(dir.Journal()); err != nil {
		return nil //nolint:nilerr // this node does not see the directory, so the server will run the tasks again
	}
	if access, err := dir.Access(); err == nil && l.dialer.isOtherCluster(access.Epoch, access) {
		return nil // another cluster has the directory now
	}
	l.Values.SaveTo(blobs.Blobs{Dir: dir.Blobs(), Durable: true}, func(size int64) {
		timeout.Reset(saveTimeout + time.Duration(size/slowestSync)*time.Second)
	})
	return dir.SaveResults(l.token, func(file io.Writer) error {
		watched := &watchedWriter{Writer: file, resetTimeout: timeout.Reset}
		greeting := protocol.Greeting{Protocol: protocol.Version, Release: version.Release, Epoch: l.dialer.epoch}
		return errors.Join(wire.WriteFrame(watched, &greeting), l.flush(watched, l.connect(handler)))
	})
}

// watchedWriter starts a timeout again with each write.
type watchedWriter struct {
	io.Writer
	resetTimeout func(time.Duration) bool
	size         int64
}

func (w *watchedWriter) Write(data []byte) (int, error) {
	w.size += int64(len(data))
	w.resetTimeout(saveTimeout + time.Duration(w.size/slowestSync)*time.Second)
	return w.Writer.Write(data)
}

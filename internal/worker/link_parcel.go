package worker

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
	"github.com/sortie-hpc/sortie/internal/version"
)

const (
	// parcelTimeout is how long a leaving worker waits for any one operation in the cluster's directory.
	parcelTimeout = 15 * time.Second
	// slowestParcel adds time for what has been written, in bytes a second, as one sync may have to send it all.
	slowestParcel = 10 << 20
)

// leaveParcel writes what the server has not acknowledged into the cluster's directory, as the
// frames that it would have sent. The next server reads them as it would a connection.
func (w *worker) leaveParcel() error {
	w.mu.Lock()
	settled := w.saidGoodbye && len(w.attempts) == 0
	w.mu.Unlock()
	if settled || w.embedded || w.epoch == 0 {
		return nil
	}
	done, timeout := make(chan error, 1), time.NewTimer(parcelTimeout)
	go func() { done <- w.writeParcel(timeout) }()
	select {
	case err := <-done:
		return err
	case <-timeout.C:
		return fmt.Errorf("%s has not answered for %s, so the results that the server lacks are not saved, and their tasks will run again",
			w.dir, parcelTimeout)
	}
}

func (w *worker) writeParcel(timeout *time.Timer) error {
	dir := clusterdir.Dir(w.dir)
	if _, err := os.Stat(dir.Journal()); err != nil {
		return nil //nolint:nilerr // with no directory in sight, the server will run the tasks again
	}
	if access, err := dir.Access(); err == nil && w.isOtherCluster(access.Epoch, access) {
		return nil // another cluster has the directory now
	}
	return dir.SaveResults(w.identity.Token, func(file io.Writer) error {
		parcel := &watchedWriter{Writer: file, resetTimeout: timeout.Reset}
		greeting := protocol.Greeting{Protocol: protocol.Version, Release: version.Release, Epoch: w.epoch}
		return errors.Join(wire.WriteFrame(parcel, &greeting), w.newOutbox().flush(parcel))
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
	w.resetTimeout(parcelTimeout + time.Duration(w.size/slowestParcel)*time.Second)
	return w.Writer.Write(data)
}

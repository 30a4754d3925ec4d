package worker

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/sortie-hpc/sortie/internal/clusterdir"
	"github.com/sortie-hpc/sortie/internal/version"
	"github.com/sortie-hpc/sortie/internal/wire"
)

// parcelTimeout is how long a leaving worker waits for any one operation in the cluster's directory.
const parcelTimeout = 15 * time.Second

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
	return dir.LeaveParcel(w.identity.Token, func(file io.Writer) error {
		parcel := postponing{file, timeout}
		greeting := wire.Greeting{Protocol: wire.Protocol, Release: version.Release, Epoch: w.epoch}
		return errors.Join(wire.WriteFrame(parcel, &greeting), w.newOutbox().flush(parcel))
	})
}

// postponing starts a timeout again with each write.
type postponing struct {
	io.Writer
	timeout *time.Timer
}

func (p postponing) Write(data []byte) (int, error) {
	p.timeout.Reset(parcelTimeout)
	return p.Writer.Write(data)
}

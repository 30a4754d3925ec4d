package kubernetes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/sortie-hpc/sortie/internal/system/binaries"
)

const (
	// maxCopies limits the copies in progress, so that a burst of pods does not swamp the API server that relays them.
	maxCopies = 4
	// copyTimeout lets the binary through a link of 1 Mbit/s.
	copyTimeout = 5 * time.Minute
)

// askMachine prints nothing in a pod that has its binary.
const askMachine = "[ -x " + binaryPath + " ] || uname -m"

// receiveBinary takes the size. The rename keeps the waiting pod from running half a file.
const receiveBinary = `set -e; size=%d; part=` + binaryPath + `.$$
head -c $size >$part; [ $(wc -c <$part) -eq $size ]; chmod 755 $part; mv $part ` + binaryPath

// delivery is the sending of the binary to one pod. It is safe to repeat, so a later server just sends it again.
type delivery struct {
	stop context.CancelFunc
	done chan struct{}
	err  error // may be read once done is closed
}

// hopelessError is a failure that sending again would not fix.
type hopelessError struct{ error }

// deliver makes sure that the pod gets its binary as soon as it runs. If an earlier try has failed,
// deliver starts another, and returns the failure.
func (k *Provider) deliver(space *namespace, to *pod) (failure error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if last := k.deliveries[to.tag()]; last != nil {
		select {
		case <-last.done:
			failure = last.err
		default:
		}
		if failure == nil {
			return nil
		}
	}
	ctx, stop := context.WithCancel(context.Background())
	next := &delivery{stop: stop, done: make(chan struct{})}
	k.deliveries[to.tag()] = next
	go func() {
		defer close(next.done)
		defer stop()
		next.err = space.awaitStart(ctx, to)
		if next.err != nil {
			return
		}
		k.copying <- struct{}{}
		defer func() { <-k.copying }()
		next.err = space.copyBinary(ctx, to.Metadata.Name)
	}()
	return failure
}

// errUnwatched ends a delivery, which the next query starts again. The API server ends every watch after a while.
var errUnwatched = errors.New("the pod was not seen to start")

func (n *namespace) awaitStart(ctx context.Context, known *pod) error {
	if known.worker().Running != nil {
		return nil
	}
	query := url.Values{"watch": {"true"}, "fieldSelector": {"metadata.name=" + known.Metadata.Name}}
	events, err := n.open(ctx, http.MethodGet, "pods", query, nil)
	if err != nil {
		return errUnwatched
	}
	defer events.Close()
	for decoder := json.NewDecoder(events); ; {
		var event struct{ Object pod }
		if err := decoder.Decode(&event); err != nil {
			return errUnwatched
		}
		if event.Object.worker().Running != nil {
			return nil
		}
	}
}

func (n *namespace) copyBinary(ctx context.Context, pod string) error {
	ctx, cancel := context.WithTimeout(ctx, copyTimeout)
	defer cancel()
	machine, err := n.exec(ctx, pod, askMachine, nil)
	if err != nil || machine == "" {
		return explainCopy(err)
	}
	binary, err := binaries.Open(machine)
	if err != nil {
		return hopelessError{err}
	}
	defer binary.Close()
	_, err = n.exec(ctx, pod, fmt.Sprintf(receiveBinary, binary.Size()), binary)
	return explainCopy(err)
}

func explainCopy(err error) error {
	const instead = "put sortie in the image, and name it with the pool's `binary`"
	switch {
	case err == nil:
		return nil
	case hasCode(err, http.StatusForbidden):
		return hopelessError{
			fmt.Errorf("cannot copy sortie into the pod: %w; ask for get and create on pods/exec, or %s", err, instead),
		}
	case errors.As(err, new(scriptError)):
		return hopelessError{fmt.Errorf("cannot copy sortie into the pod: %w; %s", err, instead)}
	}
	return fmt.Errorf("cannot copy sortie into the pod: %w", err)
}

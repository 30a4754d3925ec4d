package bridge

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/client/cluster"
	"github.com/sortie-hpc/sortie/internal/peer"
	"github.com/sortie-hpc/sortie/internal/store/blobs"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/task"
)

const (
	// A fetch takes one of fetchSlots, and one more for each slotBytes, which bounds the bridge's memory and its
	// connections to the server.
	fetchSlots = 6
	slotBytes  = 32 << 20
	// checkedBytes is how much of a file is read at once for its checksum.
	checkedBytes = 256 << 10
	// locateTimeout is how long the server may be silent before the cluster's directory is searched for a value.
	locateTimeout = 5 * time.Second
	// holderTries is how often a value's holders are tried before the server is asked to take the value from them.
	holderTries = 3
	fetchPause  = 100 * time.Millisecond
	// quietFetch is how long a wait for a value goes unmentioned.
	quietFetch = 2 * time.Second
	// lastFetchTimeout is how long a value, or the server, is waited for once the job has been canceled.
	lastFetchTimeout = 10 * time.Second
)

// fetcher gets the values that Python asks for, from a worker that holds them or from the cluster's directory.
// Any goroutine may use it.
type fetcher struct {
	client  *client.Client
	peers   func() *peer.Client
	local   *blobs.Blobs // the cluster's blob files, or nil if they are not on this host
	notices io.Writer
	// canceled ends when the job is given up, after which nothing makes a lost value again.
	canceled context.Context
	// isNeeded is set before Python hears of a value that stays on the cluster.
	isNeeded atomic.Bool

	// fetching lasts beyond the job's end, as Python then fetches the values of its finished futures.
	fetching context.Context
	stop     context.CancelCauseFunc
	running  sync.WaitGroup

	slots       chan struct{}
	takingSlots sync.Mutex
	isAway      atomic.Bool  // the server has not answered the last question
	reason      atomic.Value // the last reason for a wait that the user was told
}

// newFetcher returns a fetcher that works until present ends, or until it is closed.
func newFetcher(present, canceled context.Context, session *cluster.Session, notices io.Writer) *fetcher {
	f := &fetcher{
		client: session.Client, peers: session.Peers, notices: notices, canceled: canceled,
		slots: make(chan struct{}, fetchSlots),
	}
	f.fetching, f.stop = context.WithCancelCause(present)
	if access, err := session.Dir.Access(); err == nil && session.Remote == nil {
		f.local = clusterdir.BlobsHere(access)
	}
	return f
}

// attach keeps a job's values on the cluster for as long as they may be fetched.
func (f *fetcher) attach(job task.JobID) {
	f.running.Go(func() { _ = f.client.Attach(f.fetching, job) })
}

// start fetches values in the background, and calls one of the two functions.
func (f *fetcher) start(w wanted, deliver func(pickles), fail func(error)) {
	f.running.Go(func() {
		if err := f.fetch(f.fetching, w, deliver); err != nil {
			fail(err)
		}
	})
}

// watchServer fails all fetches once the job has been canceled and the server has stopped answering, or when ctx ends.
func (f *fetcher) watchServer(ctx context.Context) {
	f.running.Go(func() { f.stop(f.awaitLostServer(ctx)) })
}

func (f *fetcher) close() {
	f.stop(errors.New("its executor was stopped first"))
	f.running.Wait()
}

// wanted is what a fetch message asks for.
type wanted struct {
	call   task.ID
	values []task.Value // as the call's result names them
	copy   bool         // Python must get bytes, and no path
}

// pickles are a call's values. One that Python can read in place is left empty, and has a file at its position.
type pickles struct {
	data  [][]byte
	files map[int]string
}

// notYetError says why a value cannot be had now, though it may be later.
type notYetError struct {
	reason    string
	ofHolders bool
}

func (e *notYetError) Error() string { return e.reason }

// fetch hands some values to deliver, and waits for as long as they may still come.
func (f *fetcher) fetch(ctx context.Context, w wanted, deliver func(pickles)) error {
	var waitingSince time.Time
	for failures := 0; ; {
		err := f.try(ctx, w, failures >= holderTries, deliver)
		notYet, mayCome := errors.AsType[*notYetError](err)
		if !mayCome {
			return err
		}
		if waitingSince.IsZero() {
			waitingSince = time.Now()
		}
		waited := time.Since(waitingSince)
		if waited > lastFetchTimeout && f.canceled.Err() != nil {
			return fmt.Errorf("its executor was stopped while %w", err)
		}
		if notYet.ofHolders {
			failures++
		}
		if waited > quietFetch && notYet.reason != noServer && f.reason.Swap(notYet.reason) != notYet.reason {
			fmt.Fprintf(f.notices, "sortie: waiting for the value of call %d: %s\n", w.call.Ordinal, notYet.reason)
		}
		pause(ctx, fetchPause)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
}

// try makes one attempt. With stored, it has the values put into the cluster's directory first.
func (f *fetcher) try(ctx context.Context, w wanted, stored bool, deliver func(pickles)) error {
	defer f.takeSlots(w.values)()
	located, err := f.locate(ctx, w, stored)
	if err != nil {
		return err
	}
	got, err := f.read(ctx, w.call.Job, located, w.copy)
	if err == nil {
		deliver(got)
	}
	return err
}

func (f *fetcher) takeSlots(values []task.Value) (release func()) {
	var size int64
	for _, value := range values {
		size += value.Size
	}
	count := min(1+size/slotBytes, fetchSlots)
	f.takingSlots.Lock()
	defer f.takingSlots.Unlock()
	for range count {
		f.slots <- struct{}{}
	}
	return func() {
		for range count {
			<-f.slots
		}
	}
}

// noServer is a reason for waiting that the client's connection tells the user by itself.
const noServer = "the server did not answer"

// locate says where values are now. While the server is away, as after `sortie down`, it finds those that were put into
// the cluster's directory.
func (f *fetcher) locate(ctx context.Context, w wanted, stored bool) (api.Located, error) {
	isMissing := func(v task.Value) bool { return v.Blob != "" && f.localPath(w.call.Job, v.Blob) == "" }
	isFound := func() bool { return f.isAway.Load() && !slices.ContainsFunc(w.values, isMissing) }
	if !slices.ContainsFunc(w.values, isHeld) || isFound() {
		return api.Located{Values: w.values}, nil
	}
	asking, stop := context.WithTimeout(ctx, locateTimeout)
	defer stop()
	located, err := f.client.Locate(asking, w.call, stored)
	_, refused := errors.AsType[*api.Error](err)
	isAway := err != nil && !refused
	f.isAway.Store(isAway)
	switch {
	case isAway && isFound():
		return api.Located{Values: w.values}, nil
	case isAway:
		return located, &notYetError{reason: noServer}
	case err != nil:
		return located, err
	case located.Failure != "":
		return located, errors.New(located.Failure)
	case located.Waiting != "":
		return located, &notYetError{reason: located.Waiting}
	}
	return located, nil
}

func isHeld(v task.Value) bool { return v.Held }

// read gets values from where they are.
func (f *fetcher) read(ctx context.Context, job task.JobID, located api.Located, asBytes bool) (pickles, error) {
	got := pickles{files: map[int]string{}}
	for i, value := range located.Values {
		var path string
		var err error
		switch {
		case value.Blob == "":
		case i < len(located.Holders) && len(located.Holders[i]) > 0:
			path, value.Data, err = f.fromHolders(ctx, job, value.Blob, located.Holders[i], asBytes)
		default:
			path, value.Data, err = f.fromDirectory(ctx, job, value.Blob, asBytes)
		}
		if err != nil {
			return got, err
		}
		if path != "" {
			got.files[i] = path
		}
		got.data = append(got.data, value.Data)
	}
	return got, nil
}

// fromHolders tries each holder directly, and only then through the server's relay.
func (f *fetcher) fromHolders(
	ctx context.Context, job task.JobID, name string, holders []api.Peer, asBytes bool,
) (path string, data []byte, err error) {
	if here := slices.IndexFunc(holders, peer.IsHere); here > 0 {
		holders[0], holders[here] = holders[here], holders[0]
	}
	for _, route := range []peer.Route{peer.Direct, peer.DirectOrRelay} {
		for _, holder := range holders {
			path, data, err = f.fromHolder(ctx, job, name, holder, route, asBytes)
			if err == nil {
				return path, data, nil
			}
		}
	}
	reason := fmt.Sprintf("%s did not give it: %v", holders[len(holders)-1].Host, err)
	return "", nil, &notYetError{reason: reason, ofHolders: true}
}

func (f *fetcher) fromHolder(
	ctx context.Context, job task.JobID, name string, holder api.Peer, route peer.Route, asBytes bool,
) (path string, data []byte, _ error) {
	value, err := client.OpenHeld(ctx, f.peers(), holder, job, name, route)
	if err != nil {
		return "", nil, err
	}
	defer value.Close()
	switch {
	case value.File == nil || asBytes:
		data = make([]byte, value.Size)
		if _, err := io.ReadFull(value, data); err != nil {
			return "", nil, err
		}
	case f.local != nil && !f.local.Durable: // such a cluster keeps its files too briefly to need a check
		return value.File.Name(), nil, nil
	default:
		path = value.File.Name()
	}
	// The checksum is compared at the value's end. The wrapper makes the copy use the large buffer.
	_, err = io.CopyBuffer(struct{ io.Writer }{io.Discard}, value, make([]byte, checkedBytes))
	return path, data, err
}

func (f *fetcher) fromDirectory(
	ctx context.Context, job task.JobID, name string, asBytes bool,
) (path string, data []byte, err error) {
	defer explainSlowFile(f.notices, "reading a result").Stop()
	if !asBytes {
		path = f.localPath(job, name)
	}
	if path == "" {
		data, err = f.client.Blobs(job).Get(ctx, name)
	}
	return path, data, err
}

// localPath returns the file of an undamaged blob that Python can read in place, or "".
func (f *fetcher) localPath(job task.JobID, name string) string {
	if f.local == nil {
		return ""
	}
	path, err := f.local.Path(job, name)
	if err != nil || unix.Access(path, unix.R_OK) != nil || f.local.Verify(job, name) != nil {
		return ""
	}
	return path
}

func (f *fetcher) awaitLostServer(ctx context.Context) error {
	select {
	case <-f.canceled.Done():
	case <-ctx.Done():
	}
	for {
		asking, stop := context.WithTimeout(ctx, lastFetchTimeout)
		_, err := f.client.Server(asking)
		stop()
		if err != nil {
			return errors.New("its executor was stopped while " + noServer)
		}
		pause(ctx, time.Second)
	}
}

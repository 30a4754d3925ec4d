package supervise

import (
	"errors"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/worker/attempt"
)

// pausedPoll is how often a group that waits for the reader of its output looks again, if nothing wakes it.
const pausedPoll = 100 * time.Millisecond

// readers are the descriptors that a group reads, each with a function that reports whether it is still open.
//
// While the reader of live output is behind, the pipes of output are paused. The group's processes then wait as they
// would in a shell's pipeline, and the worker can still enforce their limits.
type readers struct {
	watch    *process.Watch
	byFD     map[int]func() (open bool)
	borrowed []int // which their owners close
	pipes    int   // how many pipes of output are open
	// unwatched says that a spawner thread polls the descriptors, which spares adding them to the watch.
	unwatched bool

	paused []int
	// draining says that the processes have ended. No more output can come than their pipes hold, so none is paused.
	draining bool
}

// Read calls reader whenever a descriptor is ready. The group closes the descriptor once reader says that it has ended.
func (g *Group) Read(fd int, reader func() (open bool)) error {
	g.readers.byFD[fd] = reader
	if g.readers.unwatched {
		return nil
	}
	return g.readers.watch.Add(fd)
}

// ReadBorrowed is [Group.Read] for a descriptor that the caller closes, in [Call.Conclude].
func (g *Group) ReadBorrowed(fd int, reader func() (open bool)) error {
	g.readers.borrowed = append(g.readers.borrowed, fd)
	return g.Read(fd, reader)
}

// Serve reads a descriptor now, unless it has ended.
func (g *Group) Serve(fd int) { g.readers.serve(fd) }

func (r *readers) serve(fd int) (open bool) {
	if reader := r.byFD[fd]; reader != nil && !reader() {
		r.remove(fd)
	}
	return r.byFD[fd] != nil
}

func (r *readers) remove(fd int) {
	delete(r.byFD, fd)
	if !r.unwatched {
		r.watch.Remove(fd)
	}
	if !slices.Contains(r.borrowed, fd) {
		process.Close(fd)
	}
}

// watchAll takes over from a spawner thread.
func (r *readers) watchAll() (err error) {
	r.unwatched = false
	for fd := range r.byFD {
		err = errors.Join(err, r.watch.Add(fd))
	}
	return err
}

// pause stops reading a pipe of output.
func (r *readers) pause(fd int) {
	if !r.draining {
		r.watch.Remove(fd)
		r.paused = append(r.paused, fd)
	}
}

// resume reads the paused pipes again if it may, or else returns when to look again.
func (r *readers) resume(a *attempt.Attempt, now time.Time) (next time.Time, err error) {
	if len(r.paused) == 0 {
		return time.Time{}, nil
	}
	a.ResetSilence() // a task that is held back does not count as silent
	if !r.draining && a.Output.Full() {
		return now.Add(pausedPoll), nil
	}
	for _, fd := range r.paused {
		err = errors.Join(err, r.watch.Add(fd))
	}
	r.paused = nil
	return time.Time{}, err
}

// close reads each descriptor once more, which empties a pipe, and then gives all of them up.
func (r *readers) close() {
	for fd := range r.byFD {
		r.serve(fd)
	}
	for fd := range r.byFD {
		r.remove(fd)
	}
}

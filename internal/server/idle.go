package server

import "time"

const (
	// firstJobTimeout is how long a server that was started for a job waits for that job.
	firstJobTimeout = time.Minute
	// idleGracePeriod lets the clients of the last job read its outcome.
	idleGracePeriod = 2 * time.Second
)

// Idle is closed when a server with [Config.UntilIdle] has no job left.
func (s *Server) Idle() <-chan struct{} { return s.idle.reached }

// idleTimer notices when a server has had nothing to do for long enough. All but its channel belongs to the loop.
type idleTimer struct {
	deadline time.Time // zero while there is a job
	hadJob   bool
	closed   bool
	reached  chan struct{}
}

// check takes whether some job is unfinished, and whether any has been submitted to this server.
func (i *idleTimer) check(unfinished, submitted bool, now time.Time) {
	switch {
	case i.closed:
	case unfinished:
		i.deadline, i.hadJob = time.Time{}, true
	case submitted && !i.hadJob, i.hadJob && i.deadline.IsZero(): // a short job may have come and gone between ticks
		i.deadline, i.hadJob = now.Add(idleGracePeriod), true
	case i.deadline.IsZero():
		i.deadline = now.Add(firstJobTimeout)
	case now.After(i.deadline):
		i.closed = true
		close(i.reached)
	}
}

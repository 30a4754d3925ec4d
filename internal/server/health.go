package server

import (
	"cmp"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/system/disk"
	"github.com/sortie-hpc/sortie/internal/task"
)

const (
	// stallAfter is how long a write may take before those who can do without it stop waiting.
	stallAfter = 3 * time.Second
	// blockAfter is how long it may take before output is no longer slowed to the disk's pace, but turned away.
	blockAfter = 10 * time.Second

	// These bound what is only in memory. Past the first, workers and clients wait for the disk. If
	// that is blocked, output is turned away past the second, and no task starts past the third.
	slowBacklog, outputBacklog, maxBacklog = 16 << 20, 32 << 20, 48 << 20

	// The pause between two probes grows to longestProbePause. It is longer after one that had to write much to fail.
	firstProbePause, longestProbePause, costlyProbePause = 250 * time.Millisecond, 4 * time.Second, 30 * time.Second
	// embeddedPatience is how long a run waits for its disk. It may be in an allocation, which is paid for meanwhile.
	embeddedPatience = 10 * time.Minute
)

// trouble is how the disk stands when it is not sound. It is never changed, so goroutines may share it.
//
//	Flag     When                                        What follows
//	Stalled  a commit fails, or a write takes 3 s        views and orders to stop go without a commit
//	failing  a commit fails                              cancels and forgets become intents
//	blocked  a commit fails, or a write takes 10 s       output that outgrows memory is dropped; a stop does not wait
//	Holding  from a failure until a probe has passed,    no task starts, and no block is asked for
//	         or when blocked with too much in memory
//	full     the failure is for want of room             only the words differ
type trouble struct {
	core.Storage
	failing, blocked, full bool
	since                  time.Time
}

func (t *trouble) String() string { return t.Reason + "; " + t.Advice }

func (t *trouble) view() *api.Storage {
	state := api.StorageStalled
	if t.full {
		state = api.StorageFull
	}
	return &api.Storage{State: state, Since: t.since, Reason: t.Reason, Advice: t.Advice}
}

// health follows how the directory's disk is doing. The loop owns it, but for the published trouble.
type health struct {
	dir       clusterdir.Dir
	published atomic.Pointer[trouble]

	// failure is that of the last write that failed, until a probe has shown that there is room again.
	failure error
	// needed is the room that tasks' output or values were found to need. It outlasts their workers,
	// or each block that was released for want of that room would be followed by another.
	needed map[task.ID]int64
	// uploads has the sizes of the arguments that wait to be written.
	uploads map[*http.Request]int64

	probing    bool
	nextProbe  time.Time
	probePause time.Duration
}

// trouble is nil while all is well.
func (h *health) trouble() *trouble { return h.published.Load() }

func (h *health) blocked() bool {
	t := h.trouble()
	return t != nil && t.blocked
}

// noteFailure keeps a full disk known through failures of other kinds.
func (h *health) noteFailure(err error) {
	if h.failure == nil {
		// A disk that fails again as soon as it has passed a probe is probed ever more rarely.
		if time.Since(h.nextProbe) > longestProbePause {
			h.probePause = 0
		}
		h.probePause = min(max(2*h.probePause, firstProbePause), longestProbePause)
		h.nextProbe = time.Now().Add(h.probePause)
	}
	if h.failure == nil || disk.IsFull(err) {
		h.failure = err
	}
}

// need notes that a task cannot end without so many bytes.
func (h *health) need(id task.ID, bytes int64) {
	if h.needed == nil {
		h.needed = map[task.ID]int64{}
	}
	if disk.IsFull(h.failure) {
		h.needed[id] = max(h.needed[id], bytes)
	}
}

// mostNeeded forgets the tasks that have an outcome, and returns what the largest of the others needs.
func (h *health) mostNeeded(state *core.State) (bytes int64) {
	for id, needed := range h.needed {
		if state.Over(id.Job) || state.StateOf(id).Final() {
			delete(h.needed, id)
		} else {
			bytes = max(bytes, needed)
		}
	}
	for _, size := range h.uploads {
		bytes = max(bytes, size)
	}
	return bytes
}

// symptoms is what the server knows of its disk at one moment.
type symptoms struct {
	commitFailure error
	late          time.Duration // of the oldest write that is under way
	backlog       int
	needed        int64
}

// judge publishes how the disk stands, and returns that.
func (h *health) judge(seen symptoms, now time.Time) *trouble {
	failure := h.failure
	if seen.commitFailure != nil && !disk.IsFull(failure) {
		failure = seen.commitFailure
	}
	if failure == nil && seen.late < stallAfter {
		h.published.Store(nil)
		return nil
	}
	t := &trouble{full: disk.IsFull(failure), failing: seen.commitFailure != nil, since: now.Add(-seen.late)}
	if earlier := h.trouble(); earlier != nil {
		t.since = earlier.since
	}
	t.Stalled, t.blocked = t.failing || seen.late >= stallAfter, t.failing || seen.late >= blockAfter
	t.Holding = failure != nil || (t.blocked && seen.backlog > maxBacklog)
	switch {
	case t.full:
		t.Reason = fmt.Sprintf("the disk or quota of %s is full, so output is held back and no task starts", h.dir)
		t.Advice = "free some space there, or `sortie forget` a job that has ended, and the cluster goes on by itself"
		if seen.needed > 0 {
			t.Reason += fmt.Sprintf(" until there is room for a value of %s", task.FormatBytes(seen.needed))
		}
	case failure != nil:
		t.Reason = fmt.Sprintf("%s cannot be written (%v), so output is held back and no task starts", h.dir, failure)
		t.Advice = "the server keeps trying, and goes on by itself when that is mended"
	default:
		t.Reason = fmt.Sprintf("the file system of %s has not answered since %s, so nothing new is recorded", h.dir, t.since.Format(time.TimeOnly))
		t.Advice = "running tasks go on, and so does the rest when it answers"
	}
	h.published.Store(t)
	return t
}

// watchDisk runs at each tick, and whenever a write has ended.
func (s *Server) watchDisk(now time.Time) {
	h := &s.health
	backlog, _ := s.store.Backlog()
	seen := symptoms{
		commitFailure: s.commitFailure, late: max(s.writingFor(now), s.pulse.late(now)),
		backlog: backlog + len(s.pending.records.Bytes()), needed: h.mostNeeded(s.core),
	}
	before, t := h.trouble(), h.judge(seen, now)
	switch {
	case t == nil && before == nil:
		return
	case t == nil:
		s.core.SetStorage(core.Storage{})
		s.announce(fmt.Sprintf("%s can be written again", s.Dir))
		return
	case before == nil || before.Reason != t.Reason:
		s.announce(t.String())
	}
	s.core.SetStorage(t.Storage)
	if s.Embedded && t.Holding && now.Sub(t.since) > embeddedPatience {
		s.giveUp(fmt.Errorf("%s, and that has lasted for %s", t.Reason, task.FormatDuration(embeddedPatience)))
	}
	if h.failure != nil && !t.Stalled && !h.probing && !now.Before(h.nextProbe) {
		h.probing = true
		go s.probe(seen.needed)
	}
}

// announce leaves the notices of an embedded server to a goroutine, as the user's terminal or file may be stuck too.
func (s *Server) announce(text string) {
	s.Log.Print(text)
	if s.notices != nil {
		fmt.Fprintln(s.notices, "sortie:", text)
	}
}

// probe ends a failure once there is room for the reserve, and for the largest result that waits.
func (s *Server) probe(needed int64) {
	total, free := disk.Space(string(s.Dir))
	hopeless := total > 0 && free < needed
	var err error
	if !hopeless {
		err = cmp.Or(s.reserve.Fill(needed), s.reserve.TryNewFiles())
	}
	s.post(func() {
		h := &s.health
		h.probing = false
		switch {
		case hopeless || (err != nil && needed < slowBacklog): // such a probe costs little
			h.nextProbe = time.Now().Add(time.Second)
		case err != nil:
			h.nextProbe = time.Now().Add(costlyProbePause)
		case h.mostNeeded(s.core) <= needed:
			h.failure, h.needed = nil, nil
			s.watchDisk(time.Now())
		}
	})
}

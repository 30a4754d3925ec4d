package client

import (
	"fmt"
	"regexp"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/task"
)

const (
	// quietStall is how long a job may stand still before the user is told why.
	quietStall = 2 * time.Second
	// reminderPause is how long a reason is not repeated when only its numbers change.
	reminderPause = 5 * time.Minute
)

// particulars matches the numbers and job names in a reason, which change all the time on a busy cluster.
var particulars = regexp.MustCompile(` \([^)]*\)|\d[\d,.]*`)

// Stall notices a job that makes no progress, so that its user does not wait in silence.
type Stall struct {
	moved time.Time
	ended int
	last  string
	said  map[string]time.Time // by reason, without its particulars
}

// News returns lines to print, if the job has stood still for a while for a reason not yet given.
func (s *Stall) News(job *api.Job, now time.Time) string {
	// A service counts as running even while something keeps it, or the tasks that use it, from starting.
	running := job.Counts.Running > job.Lending && (job.Services == nil || job.Reason == "")
	if s.moved.IsZero() || job.Counts.Ended() != s.ended || running {
		s.moved, s.ended = now, job.Counts.Ended()
	}
	if now.Sub(s.moved) < quietStall || job.Reason == "" || job.Reason == s.last || job.State.Final() {
		return ""
	}
	kind := particulars.ReplaceAllString(job.Reason, "")
	if at, said := s.said[kind]; said && now.Sub(at) < reminderPause {
		return ""
	}
	if s.said == nil {
		s.said = map[string]time.Time{}
	}
	s.last, s.said[kind] = job.Reason, now
	return Waits(job)
}

// Waits returns the lines that say why a job waits, and what to do next.
func Waits(job *api.Job) string {
	lines := fmt.Sprintf("sortie: job %d %s\n", job.ID, task.WithReason("waits", task.Plain(job.Reason)))
	if job.Advice != "" {
		lines += "sortie: next: " + task.Plain(job.Advice) + "\n"
	}
	return lines
}

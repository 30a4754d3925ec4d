package doctor

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/sortie-hpc/sortie/internal/task"
)

// subject is an MPI program that is being examined.
type subject struct {
	name string
	runs [][]string // it passes when each of these commands has
	// own says that it is the user's command, of which nothing is known but that it prints and ends.
	own bool

	mu      sync.Mutex
	library library
	pace    time.Duration // the longest that a run has taken to pass, or 0
}

// patience is how long a run may be quiet. It grows with the subject's pace, so a slow machine is not
// taken for a hung one. A probe prints before each exchange, and none takes more than a moment.
func (s *subject) patience(stage string) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.own && s.pace == 0:
		return time.Duration(1<<63 - 1) // only its time limit holds
	case s.own:
		return 8*time.Second + 3*s.pace
	case stage == launching && s.pace == 0:
		return 90 * time.Second
	case stage == launching:
		return 20*time.Second + 3*s.pace
	case stage == startingUp && s.pace == 0:
		return 30 * time.Second
	case stage == startingUp:
		return 10*time.Second + 3*s.pace
	default:
		return 4*time.Second + 2*cmp.Or(s.pace, 3*time.Second)
	}
}

func (s *subject) learn(p progress, pace time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pace = max(s.pace, pace)
	s.library.version, s.library.device = cmp.Or(p.version, s.library.version), cmp.Or(p.device, s.library.device)
}

// outcome is how a subject fared with some settings.
type outcome struct {
	kind  outcomeKind
	words string // as in "hangs in MPI_Init"
	last  result
	speed Speed
	// lingers says that only MPI_Finalize did not return, and threadless that threads may not call this MPI at once.
	lingers, threadless bool
}

type outcomeKind int

const (
	unfinished outcomeKind = iota
	passed
	hung
	failed
	// The rest are no matter of transport.
	unlaunched
	alone // each rank took itself for the only one
	tooLong
	void
)

// try runs a subject with the cure so far and one more setting.
func (e *Exam) try(ctx context.Context, s *subject, needs task.Needs, more setting) outcome {
	o := outcome{kind: passed, words: "passes"}
	for _, argv := range s.runs {
		t := errand{argv: argv, env: e.cure.and(more).merged(), needs: needs, launcher: task.Auto, limit: 2 * taskPatience}
		t.patience = func(stdout string) time.Duration { return s.patience(readProgress(stdout, needs.Ranks).stage) }
		if s.own {
			t.limit, t.patience = e.Time, func(string) time.Duration { return s.patience("") }
		}
		o.last = e.run(ctx, t)
		var p progress
		if !s.own {
			p = readProgress(o.last.stdout, needs.Ranks)
		}
		o.speed, o.threadless = cmp.Or(p.speed, o.speed), p.threadless
		s.learn(p, 0)
		if o.judge(p, needs.Ranks); o.kind != passed {
			break
		}
		if o.last.passed() {
			s.learn(p, o.last.took)
		}
	}
	return o
}

func (o *outcome) judge(p progress, ranks int) {
	r, where := &o.last, stageWords[p.stage]
	switch {
	case r.void || r.Cause == task.NotStarted:
		o.kind, o.words = void, "could not be run: "+r.Reason
	case p.size != 0 && p.size != ranks:
		o.kind, o.words = alone, fmt.Sprintf("sees %s in MPI_COMM_WORLD, of the %d that were started", task.Plural(p.size, "rank"), ranks)
	case r.passed():
	case r.stuck() && p.stage == finalizing:
		o.lingers = true
	case r.Cause == task.TimedOut && r.quiet < r.took/2:
		o.kind, o.words = tooLong, "was still at work after "+brief(r.took)
	case r.stuck():
		o.kind, o.words = hung, strings.TrimSpace("hangs "+where)+" (silent for "+brief(r.quiet)+")"
		if r.Cause == task.Hung {
			o.words = "hangs: " + r.Reason
		}
	case r.Cause == task.LauncherFailed || r.Cause == task.OutOfSteps:
		o.kind, o.words = unlaunched, "cannot be launched: "+r.Reason
	default:
		if p.stage == launching {
			where = "" // the other ranks may only have been slower to print
		}
		o.kind, o.words = failed, strings.TrimSpace("fails "+where)+": "+r.Reason
	}
}

// said is the end of what the program printed of its own accord.
func (o *outcome) said(s *subject) []string {
	if s.own {
		return lastLines(o.last.stdout + "\n" + o.last.stderr)
	}
	return lastLines(o.last.stderr)
}

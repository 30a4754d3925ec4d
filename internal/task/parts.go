package task

import (
	"fmt"
	"strings"
)

// blame ranks the causes with which the parts of one attempt may end. When a node goes, or a rank
// aborts, the other ranks crash or are stopped and their launcher fails, and that is not the news.
func blame(cause Cause) int {
	switch cause {
	case Succeeded:
		return 0
	case Stopped:
		return 1
	case Checkpointed:
		return 2
	case LauncherFailed:
		return 3
	case Exited:
		return 4
	case Lost, Interrupted:
		return 6
	default:
		return 5
	}
}

// mostMissing bounds the hosts that a reason names.
const mostMissing = 8

// Combine makes one ending of those of an attempt's parts, and says which part decided it.
func Combine(parts []Ending) (whole Ending, decider int) {
	for part, mine := range parts {
		leader := parts[decider]
		// Of a success the first part knows the most, as it sees to what the task creates.
		earlier := mine.Cause != Succeeded && mine.Ended < leader.Ended
		if blame(mine.Cause) > blame(leader.Cause) || (blame(mine.Cause) == blame(leader.Cause) && earlier) {
			decider = part
		}
	}
	whole = parts[decider]
	var missing []string
	for part, ending := range parts {
		if ending.Abort != nil && ending.Abort.explains(whole) {
			whole = whole.AbortedBy(ending.Abort)
		}
		if ending.Missing != "" {
			missing = append(missing, ending.Missing)
		}
		if part != decider {
			whole.Started, whole.Ended = min(whole.Started, ending.Started), max(whole.Ended, ending.Ended)
			whole.CPUTime += ending.CPUTime
			whole.PeakMem += ending.PeakMem
			whole.StdinRead += ending.StdinRead
		}
	}
	whole.Abort = nil
	if whole.Missing = ""; whole.Cause == Hung {
		whole.Reason += explainHang(missing)
	}
	return whole, decider
}

// explains reports whether an abort caused an ending. It may instead follow from one, as some
// libraries abort when they are told to stop.
func (a *Abort) explains(ending Ending) bool {
	return ending.Cause == LauncherFailed || (ending.Cause == Exited && ending.ExitCode == a.ExitCode)
}

func explainHang(missing []string) string {
	if len(missing) == 0 {
		return ", though no rank was missing; the network is the usual cause, and `sortie doctor` tests it"
	}
	if more := len(missing) - mostMissing; more > 0 {
		missing = append(missing[:mostMissing], fmt.Sprint("and those of ", Plural(more, "more host")))
	}
	return "; missing: " + strings.Join(missing, "; ") + "; if they are only slow, raise --startup-time"
}

package task

import (
	"cmp"
	"fmt"
	"strings"
)

// blame says how likely a cause is to be the root of an MPI task's failure, compared with the causes that are not
// listed. When a node is lost or a rank aborts, the other ranks crash or are stopped and their launcher fails, but
// those are only consequences.
var blame = map[Cause]int{
	Succeeded: -5, Stopped: -4, Checkpointed: -3, LauncherFailed: -2, Exited: -1, Lost: 1, Interrupted: 1,
}

// mostMissing bounds the hosts that a reason names.
const mostMissing = 8

// Combine makes one ending of the endings of an attempt's parts, and says which part decided the cause. A part is the
// ranks on one worker.
func Combine(parts []Ending) (whole Ending, decider int) {
	for part, candidate := range parts {
		leader := parts[decider]
		// For a success the first part decides, as that part checks the task's --creates paths.
		earlier := candidate.Cause != Succeeded && candidate.Ended < leader.Ended
		if more := blame[candidate.Cause] - blame[leader.Cause]; more > 0 || (more == 0 && earlier) {
			decider = part
		}
	}
	whole = parts[decider]
	whole.LastLine = ""
	var missing []string
	for part, ending := range parts {
		whole.LastLine = cmp.Or(whole.LastLine, ending.LastLine) // the first part has rank 0
		whole.Stayed = cmp.Or(whole.Stayed, ending.Stayed)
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
	whole.Abort, whole.Missing = nil, ""
	if whole.Cause == Hung {
		whole.Reason += explainHang(missing)
	}
	return whole, decider
}

// explains reports whether an abort caused an ending. An abort may also be a consequence, as some libraries abort when
// they are told to stop.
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

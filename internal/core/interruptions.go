package core

import (
	"fmt"

	"github.com/sortie-hpc/sortie/internal/task"
)

// maxInterruptions is how many attempts in a row may be cut off at no cost. A task that ends its own block,
// or never gets the time that it needs, would otherwise use node-hours without end.
const maxInterruptions = 20

// judgeInterruption counts an attempt as lost if too many before it were interrupted too.
func judgeInterruption(a *attempt, ending *task.Ending) {
	earlier := a.slot.job.Setbacks[a.Ordinal]
	if ending.Cause != task.Interrupted || earlier == nil || earlier.Interruptions < maxInterruptions {
		return
	}
	ending.Cause = task.Lost
	ending.Reason += fmt.Sprintf("; %d attempts before it were cut off too, so this one counts against --lost-retries",
		earlier.Interruptions)
}

package api

import (
	"fmt"

	"github.com/sortie-hpc/sortie/internal/task"
)

// WaiterHeader holds a [Waiter]. It is sent with a request about the job that the waiter waits for.
const WaiterHeader = "Sortie-Waiter"

// Waiter is the task that a client runs in.
type Waiter struct {
	Task task.ID
	// MayGiveUp says that the client can stop waiting although the job makes no progress, as at a timeout.
	MayGiveUp bool
}

const waiterFormat = "%d %d %t"

func (w Waiter) String() string {
	return fmt.Sprintf(waiterFormat, w.Task.Job, w.Task.Ordinal, w.MayGiveUp)
}

// ParseWaiter undoes [Waiter.String].
func ParseWaiter(text string) (w Waiter, err error) {
	_, err = fmt.Sscanf(text, waiterFormat, &w.Task.Job, &w.Task.Ordinal, &w.MayGiveUp)
	return w, err
}

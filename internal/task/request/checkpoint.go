package request

import (
	"fmt"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/task"
)

// leastProgress keeps a task from starting in a block where its checkpoint signal would come at once.
const leastProgress = 2 * time.Second

// ParseCheckpoint reads a signal, and how long before the block's end the signal is sent, as in USR1@5m.
func ParseCheckpoint(text string) (task.Checkpoint, error) {
	name, lead, both := strings.Cut(text, "@")
	signal := unix.SignalNum("SIG" + strings.TrimPrefix(strings.ToUpper(strings.TrimSpace(name)), "SIG"))
	if !both || signal == 0 || signal == unix.SIGKILL || signal == unix.SIGSTOP {
		return task.Checkpoint{},
			fmt.Errorf("%q is not SIGNAL@TIME with a signal that a task can catch; write it as USR1@5m", text)
	}
	before, err := ParseDuration(lead)
	if err != nil {
		return task.Checkpoint{}, err
	}
	return task.Checkpoint{Signal: int(signal), Before: before}, nil
}

package follow

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/cli/term"
	"github.com/sortie-hpc/sortie/internal/task"
)

// NeedsReplay reports whether a resumed run must print again what its earlier runs printed. After `> file`, or in a
// pipe, the new output alone would be taken for the whole. A terminal has shown the earlier output, and a file that is
// appended to still holds it.
func NeedsReplay() bool {
	if term.IsTerminal(os.Stdout) {
		return false
	}
	flags, _ := unix.FcntlInt(os.Stdout.Fd(), unix.F_GETFL, 0)
	info, err := os.Stdout.Stat()
	return err != nil || flags&unix.O_APPEND == 0 || info.Size() == 0
}

// replay lets a follower print a resumed job from its start. The server lists a task once for each time that it has
// ended, always with its latest outcome, and that outcome must be printed only once.
type replay struct {
	resumedAt int // a cursor
	printed   map[task.Ordinal]task.Instant
}

// repeats reports whether a result has been printed already, and notes that it is printed now. It is false for a nil
// replay.
func (r *replay) repeats(result *api.Result) bool {
	if r == nil {
		return false
	}
	ended, known := r.printed[result.Ordinal]
	if result.Cursor < r.resumedAt {
		r.printed[result.Ordinal] = result.Ending.Ended
	}
	return known && ended == result.Ending.Ended
}

package cli

import (
	"os"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/task"
)

// needsWholeOutput reports whether a resumed run must print again what its earlier runs did. After `> file`
// or in a pipe, the rest alone would pass for the whole. A terminal, or a file that is appended to, has had it.
func needsWholeOutput() bool {
	if term.IsTerminal(int(os.Stdout.Fd())) {
		return false
	}
	flags, _ := unix.FcntlInt(os.Stdout.Fd(), unix.F_GETFL, 0)
	info, err := os.Stdout.Stat()
	return err != nil || flags&unix.O_APPEND == 0 || info.Size() == 0
}

// repetition lets a follower print a resumed job from its start. A task is listed each time that it has
// ended, always with its latest outcome, which must be printed only once.
type repetition struct {
	resumedAt int // a cursor
	printed   map[task.Ordinal]task.Instant
}

// repeats reports whether a result was printed before, and notes that it is now. A nil repetition knows none.
func (r *repetition) repeats(result *api.Result) bool {
	if r == nil {
		return false
	}
	ended, known := r.printed[result.Ordinal]
	if result.Cursor < r.resumedAt {
		r.printed[result.Ordinal] = result.Ending.Ended
	}
	return known && ended == result.Ending.Ended
}

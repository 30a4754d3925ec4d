package supervise

import (
	"cmp"
	"maps"
	"time"

	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/launch"
)

// threadWait is how long a command is awaited on a spawner thread, which sees no orders and applies no limits.
const threadWait = 20 * time.Millisecond

// Commands runs the commands of one slot, one after another, on the slot's goroutine. Its zero value is ready.
//
// While the commands are brief, it starts and reaps them on a [process.SpawnerThread], so that an exit leads to the
// next start without waking another thread. A worker runs 24% fewer brief commands a second without that.
type Commands struct {
	thread *process.SpawnerThread
}

// Run runs a command to its end. Brief says that other commands wait behind it, as the server sends only brief
// commands ahead.
func (c *Commands) Run(l *launch.Launch, watch *process.Watch, brief bool) task.Ending {
	a := l.Attempt
	if l.Image != "" {
		c.ReleaseThread()
	} else if c.thread == nil && brief {
		c.thread = a.Host.Reaper.NewSpawnerThread(l.CPUs(launch.WholeShare))
	}
	g := NewGroup(l, watch)
	g.thread, g.readers.unwatched = c.thread, c.thread != nil
	return g.Run(func() error {
		m := Sole(a, l.Env(launch.WholeShare))
		err := g.Start(m)
		if c.thread == nil {
			return err
		}
		if err == nil {
			c.thread.Await(m.Process, time.Now().Add(threadWait), maps.Keys(g.readers.byFD), g.readers.serve)
			if m.Process.Exit() != nil && g.readers.pipes == 0 {
				return nil
			}
		}
		c.ReleaseThread() // the command is not brief after all
		return cmp.Or(err, g.readers.watchAll())
	})
}

// ReleaseThread gives up the spawner thread, if there is one. Call it before the goroutine does other work, or ends.
func (c *Commands) ReleaseThread() {
	if c.thread != nil {
		c.thread.Close()
		c.thread = nil
	}
}

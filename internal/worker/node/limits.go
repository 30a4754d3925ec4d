package node

import (
	"syscall"

	"github.com/sortie-hpc/sortie/internal/system/process/spawn"
	"github.com/sortie-hpc/sortie/internal/system/self"
)

const (
	// ownFiles is for the worker itself: its connections, Python parents, and what it has open for a moment.
	ownFiles = 24
	// taskFiles is for each task or rank: pipes, sockets, files of output, and the file of a large value.
	taskFiles = 9
)

// applyUlimits keeps the worker's tasks within the user's limits on open files and processes, so that the rest wait.
func (n *Node) applyUlimits(sharing int) {
	most := n.Size.CPUs
	lower := func(to int, limit string) {
		to = max(to, 1)
		if to < most {
			most, n.Size.MaxProcesses, n.Size.Ulimit = to, to, limit
		}
	}
	var files syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) == nil {
		lower((int(min(files.Cur, 1<<30))-ownFiles-spawn.Reserved(files.Cur))/taskFiles, "ulimit -Hn")
	}
	// The other workers of this machine may have yet to start.
	others, each := (sharing-1)*self.WorkerThreads, sharing*self.TaskThreads
	lower((self.ProcessRoom(others+each*n.Size.CPUs)-others)/each, "ulimit -u")
}

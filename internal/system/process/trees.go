package process

import (
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// Tree is a [Process] and its descendants at one moment.
type Tree struct {
	Mem     int64 // what they hold that no other process shares
	leader  *Process
	members []procfs.ProcStat
}

// Trees measures all that the reaper has started.
func (r *Reaper) Trees() (trees []*Tree) {
	for leader, members := range r.membersByLeader() {
		tree := &Tree{leader: leader, members: members}
		for _, member := range members {
			private, _ := resident(member.PID)
			tree.Mem += private
		}
		trees = append(trees, tree)
	}
	return trees
}

// membersByLeader lists the live processes that belong to each [Process].
func (r *Reaper) membersByLeader() map[*Process][]procfs.ProcStat {
	children := readChildren()
	running := r.copyRunning()
	members := map[*Process][]procfs.ProcStat{}
	roots := children[os.Getpid()]
	for _, root := range roots {
		if owner, _ := new(sweeper).ownerOf(root, running, roots); owner != nil {
			members[owner] = children.appendTree(members[owner], root)
		}
	}
	return members
}

// Kill returns once the processes have ended, and so have freed their memory, or after a timeout.
func (t *Tree) Kill(timeout time.Duration) {
	// The leader goes first. A script that saw only its child die could go on, and exit with 0.
	_ = syscall.Kill(t.leader.PID, syscall.SIGKILL)
	t.leader.Kill()
	killAll(t.members)
	deadline := time.Now().Add(timeout)
	for slices.ContainsFunc(t.members, stillRuns) && time.Now().Before(deadline) {
		time.Sleep(time.Millisecond)
	}
}

func stillRuns(seen procfs.ProcStat) bool {
	now := readStats([]int{seen.PID})
	// The start time is 0 while the stat cannot be read.
	return len(now) == 1 && isLive(now[0]) &&
		(now[0].Starttime == seen.Starttime || min(now[0].Starttime, seen.Starttime) == 0)
}

package process

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
)

// HoldSocket reports whether some processes or their descendants have a socket open, which was made by the user uid.
func HoldSocket(processes []*Process, inode, uid uint64) bool {
	children, socket := readChildren(), fmt.Sprintf("socket:[%d]", inode)
	for _, p := range processes {
		for _, member := range p.members(children) {
			proc, err := procfs.NewProc(member.PID)
			if err != nil {
				continue
			}
			// Docker's daemon runs the container for this client, and there is no way to tell which process that is.
			if member.Comm == "docker" && p.proxyFor.Load() == 0 {
				return true
			}
			targets, err := proc.FileDescriptorTargets()
			if slices.Contains(targets, socket) {
				return true
			} else if err != nil || !slices.ContainsFunc(targets, func(target string) bool { return target != "" }) {
				// One that has changed its user, or keeps debuggers out, hides its descriptors.
				if status, err := proc.NewStatus(); err == nil && slices.Contains(status.UIDs[:], uid) {
					return true
				}
			}
		}
	}
	return false
}

// members lists the process, the tree that it is a proxy for, the orphans that may be its own, and all their
// descendants.
func (p *Process) members(children processTable) (members []procfs.ProcStat) {
	for parent, siblings := range children {
		for _, stat := range siblings {
			if stat.PID == p.PID || int64(stat.PID) == p.proxyFor.Load() || (parent == os.Getpid() && p.mayOwn(stat)) {
				members = children.appendTree(members, stat)
			}
		}
	}
	return members
}

// mayOwn reports whether a child of this program may belong to the process. It errs toward yes, because a daemon may
// have left its group and overwritten its environment.
func (p *Process) mayOwn(child procfs.ProcStat) bool {
	if leader := p.reaper.lookUp(child.PGRP); leader != nil {
		return leader == p
	}
	environment, err := environOf(child.PID)
	if errors.Is(err, fs.ErrNotExist) {
		return false
	}
	return !slices.ContainsFunc(environment, func(v string) bool {
		return strings.HasPrefix(v, markPrefix) && v != p.mark
	})
}

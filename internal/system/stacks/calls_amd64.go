package stacks

import "golang.org/x/sys/unix"

var architectureCalls = map[int]string{
	unix.SYS_POLL: "poll", unix.SYS_SELECT: "select", unix.SYS_EPOLL_WAIT: "epoll_wait", unix.SYS_PAUSE: "pause",
	unix.SYS_OPEN: "open", unix.SYS_STAT: "stat", unix.SYS_LSTAT: "stat", unix.SYS_NEWFSTATAT: "stat",
	unix.SYS_ACCESS: "access",
	unix.SYS_MKDIR:  "mkdir", unix.SYS_UNLINK: "unlink", unix.SYS_RENAME: "rename", unix.SYS_VFORK: "vfork",
}

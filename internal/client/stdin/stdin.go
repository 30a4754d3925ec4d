// Package stdin is the client's part in bringing the standard input of `sortie run` to a job's only task. Start with
// [ForLoneTask] and [NewSource]. The other parts are in server/stdin and worker/launch/stdin.
//
// Nothing is consumed from the client's input before the task has read it, so a shell loop around `run` keeps the rest
// of its list. The worker asks for what follows the bytes that the task has read, and the client only peeks at those
// bytes. One piece is under way at a time. A request names only an offset, so it can be repeated to a new server, and a
// later attempt simply asks from 0.
package stdin

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/task"
)

// pieceSize is the largest pipe buffer that Linux allows a user by default.
const pieceSize = 1 << 20

// ForLoneTask describes this process's standard input. It is nil for /dev/null, and for a terminal,
// where a read would stop a run in the background, or take a password that is meant for ssh.
func ForLoneTask() *task.Stdin {
	var stat, null unix.Stat_t
	if unix.Fstat(unix.Stdin, &stat) != nil {
		return nil
	}
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		file := task.StdinFile{Inode: stat.Ino, Size: stat.Size, Modified: task.Instant(stat.Mtim.Nano())}
		file.Path, _ = os.Readlink("/proc/self/fd/0") // without a path, the file is streamed like a pipe
		file.Offset, _ = unix.Seek(unix.Stdin, 0, unix.SEEK_CUR)
		return &task.Stdin{File: &file}
	case unix.S_IFCHR:
		_, notTerminal := unix.IoctlGetTermios(unix.Stdin, unix.TCGETS)
		if notTerminal == nil || (unix.Stat(os.DevNull, &null) == nil && null.Rdev == stat.Rdev) {
			return nil
		}
	}
	return &task.Stdin{}
}

// ForOtherTasks describes the standard input to tasks that get none of it. The result is nil unless the user may have
// meant the input for them, in which case a task that reads must fail.
func ForOtherTasks() *task.Stdin {
	input := ForLoneTask()
	switch {
	case input == nil:
		return nil
	case input.File != nil && input.File.Offset == 0 && input.File.Size > 0: // a shell loop would have read a line
	case input.File == nil && (unread(unix.Stdin) > 0 || awaitsOwnPipe()):
	default:
		return nil
	}
	return &task.Stdin{Withheld: true}
}

// awaitsOwnPipe reports whether the input is a pipe that was made for this command, and may yet be written to. A pipe
// that the parent has too was often just left open, by ssh or by a system that runs scripts.
func awaitsOwnPipe() bool {
	var own, parents unix.Stat_t
	if unix.Fstat(unix.Stdin, &own) != nil || unix.Stat(fmt.Sprintf("/proc/%d/fd/0", os.Getppid()), &parents) != nil {
		return false
	}
	inherited := own.Dev == parents.Dev && own.Ino == parents.Ino
	return own.Mode&unix.S_IFMT == unix.S_IFIFO && !inherited && !readable(unix.Stdin, 0)
}

// unread counts the bytes that wait in a pipe or a socket.
func unread(fd int) int {
	count, _ := unix.IoctlGetUint32(fd, unix.TIOCINQ)
	return int(count)
}

// readable reports whether a read would return, now or within some milliseconds.
func readable(fd, milliseconds int) bool {
	ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, milliseconds)
	return ready > 0
}

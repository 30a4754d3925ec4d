package spawn

import (
	"runtime"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// This test asks for a plain fork, so that it checks the assembly under an emulator too.
func TestAChildTakesStepsUntilOneThatIsNeededFails(t *testing.T) {
	const badDescriptor = 1 << 30
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for want, last := range map[int]func(*script, uintptr, ...uintptr){7: (*script).try, 127: (*script).must} {
		c := &script{}
		c.must(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, 0, 0, maskSize) // which checks its fourth argument
		last(c, unix.SYS_CLOSE, badDescriptor)
		c.must(unix.SYS_EXIT_GROUP, 7)
		pid := clone(uintptr(unix.SIGCHLD), new(atomic.Uint32), &c.steps[0])
		if pid == -int(syscall.ENOSYS) {
			t.Skip("there is no assembly for this machine")
		}
		var status syscall.WaitStatus
		if _, err := syscall.Wait4(pid, &status, 0, nil); err != nil || status.ExitStatus() != want {
			t.Errorf("child %d gave %v and %v, in place of %d", pid, status, err, want)
		}
	}
}

package process

import (
	"errors"
	"os"
	"runtime"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestAForkAtTheLimitOnProcessesIsTriedAgain(t *testing.T) {
	var usual unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NPROC, &usual); err != nil || os.Geteuid() != 0 {
		t.Skip("only root can put one thread under the limit, and spare the runtime's own")
	}
	r, err := theReaper()
	if err != nil {
		t.Fatal(err)
	}
	const nobody = 65534
	runtime.LockOSThread() // for good, so that the thread ends with the test
	if _, _, errno := syscall.RawSyscall(syscall.SYS_SETRESUID, nobody, nobody, 0); errno != 0 {
		t.Skip("this root cannot become another user: ", errno)
	}
	lift := func() { _ = unix.Setrlimit(unix.RLIMIT_NPROC, &usual) }
	defer lift()
	_ = unix.Setrlimit(unix.RLIMIT_NPROC, &unix.Rlimit{Max: usual.Max})
	if _, err := syscall.ForkExec("/bin/true", []string{"true"}, nil); !errors.Is(err, syscall.EAGAIN) {
		t.Fatal("the limit does not hold: ", err)
	}

	time.AfterFunc(300*time.Millisecond, lift)
	p, err := r.Start(&Spec{Path: "/bin/true", Argv: []string{"true"}})
	if err != nil {
		t.Fatal(err)
	}
	await(t, "the exit", func() bool { return p.Exit() != nil })
}

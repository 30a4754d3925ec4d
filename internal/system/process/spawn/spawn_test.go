package spawn

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/system/self"
)

var theSpawner = sync.OnceValue(New)

// onEachKernel also runs a test as a kernel without close_range would.
func onEachKernel(t *testing.T, test func(*testing.T, *Spawner)) {
	if theSpawner() == nil {
		t.Skip("this machine cannot start programs in this way")
	}
	self.KeepDescriptorsFromChildren()
	old := *theSpawner()
	old.closesRanges = false
	t.Run("this", func(t *testing.T) { test(t, theSpawner()) })
	t.Run("old", func(t *testing.T) { test(t, &old) })
}

// run returns what a program printed. It has the same pipe as each of four descriptors.
func run(s *Spawner, p Program) (string, error) {
	ours, theirs, err := os.Pipe()
	if err != nil {
		return "", err
	}
	defer func() { _ = ours.Close() }()
	p.Files = []uintptr{theirs.Fd(), theirs.Fd(), theirs.Fd(), theirs.Fd()}
	child, err := s.Start(&p)
	if err != nil {
		return "", errors.Join(err, theirs.Close())
	}
	for !child.Wait(time.Second) {
		continue
	}
	_ = theirs.Close()
	text, _ := io.ReadAll(ours)
	_, _ = syscall.Wait4(child.PID, nil, 0, nil)
	return string(text), child.Err()
}

func TestAChildHasWhatItWasGivenAndNothingElse(t *testing.T) {
	onEachKernel(t, func(t *testing.T, s *Spawner) {
		const text = `echo $K $(pwd) $(umask) $(ulimit -n) >&3; ` +
			`ls /proc/$$/fd; grep SigBlk /proc/self/status; kill -0 -$$`
		got, err := run(s, Program{
			Path: "/bin/sh", Argv: []string{"sh", "-c", text}, Env: []string{"K=v", "PATH=/usr/bin:/bin"}, Dir: "/proc",
			Change: &self.Change{Umask: 0o027, Limits: []self.Limit{{Resource: unix.RLIMIT_NOFILE, Soft: 99}}},
		})
		if want := "v /proc 0027 99\n0\n1\n2\n3\nSigBlk:\t0000000000000000\n"; got != want || err != nil {
			t.Errorf("got %q and %v", got, err)
		}
	})
}

func TestAFailedStartSaysWhy(t *testing.T) {
	onEachKernel(t, func(t *testing.T, s *Spawner) {
		for want, p := range map[syscall.Errno]Program{
			syscall.ENOENT:  {Path: "/no/such/program"},
			syscall.EACCES:  {Path: "/proc"},
			syscall.ENOTDIR: {Path: "/bin/true", Dir: "/dev/null"},
			syscall.EINVAL:  {Path: "/bin/true", Env: []string{"K=\x00"}},
		} {
			if _, err := run(s, p); !errors.Is(err, want) {
				t.Errorf("got %v in place of %v", err, want)
			}
		}
	})
}

func TestChildrenThatStartTogetherOrAreKilledMixNoDescriptors(t *testing.T) {
	onEachKernel(t, func(t *testing.T, s *Spawner) {
		var all sync.WaitGroup
		for i := range 8 * sockets {
			all.Go(func() {
				killed, err := s.Start(&Program{Path: "/bin/true", Argv: []string{"true"}, Files: []uintptr{2}})
				if err != nil {
					t.Error(err)
					return
				}
				_ = syscall.Kill(killed.PID, syscall.SIGKILL)
				for !killed.Wait(time.Second) {
					continue
				}
				_, _ = syscall.Wait4(killed.PID, nil, 0, nil)
				if got, err := run(s, Program{Path: "/bin/echo",
					Argv: []string{"echo", fmt.Sprint(i)}}); got != fmt.Sprintln(i) {
					t.Errorf("child %d gave %q and %v", i, got, err)
				}
			})
		}
		all.Wait()
	})
}

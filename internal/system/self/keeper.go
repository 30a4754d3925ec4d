package self

import (
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	// scratchVariable is how a keeper tells the worker below it where its files go.
	scratchVariable = "SORTIE_WORKER_SCRATCH"
	// killRounds bounds the chase of processes that fork as they are killed, or cannot be killed.
	killRounds        = 200
	setChildSubreaper = 36 // of prctl
	stuckExitPoll     = time.Second
)

// Scratch is the folder that the keeper removes after this worker, or "" if there is no keeper.
func Scratch() string { return os.Getenv(scratchVariable) }

// SharedMemory is the folder that a worker may keep in memory beside its scratch folder. It is removed too.
func SharedMemory(scratch string) string { return "/dev/shm/" + baseName(scratch) }

// TaskFolders is the folder, beside a worker's scratch folder, in which tasks run with --scratch. It is removed too.
func TaskFolders(scratch string) string { return scratch + "-tasks" }

// Keep runs this program again as a child, and passes signals on to it. When the child has ended,
// however it did, Keep kills all that it left, removes its folders, and returns its exit code.
func Keep() (code int) {
	KeepDescriptorsFromChildren()
	scratch, err := nameScratch()
	if err == nil {
		err = CheckProcessRoom(WorkerThreads - firstThreads)
	}
	stdout, stderr := newRelay(os.Stdout), newRelay(os.Stderr)
	defer stdout.close()
	defer stderr.close()
	var status syscall.WaitStatus
	if err == nil {
		status, err = runChild(scratchVariable+"="+scratch, []uintptr{0, stdout.theirs.Fd(), stderr.theirs.Fd()})
		killDescendants()
		stdout.drain()
		stderr.drain()
		_, _, _ = os.RemoveAll(scratch), os.RemoveAll(SharedMemory(scratch)), os.RemoveAll(TaskFolders(scratch))
	}
	switch {
	case err != nil:
		_, _ = io.WriteString(stderr, "sortie: cannot start the worker: "+err.Error()+"\n")
		return 1
	case status.Signaled():
		_, _ = io.WriteString(stderr, "sortie: the worker died of signal "+strconv.Itoa(int(status.Signal()))+
			" ("+status.Signal().String()+"); its tasks have been ended\n")
		return 128 + int(status.Signal())
	default:
		return status.ExitStatus()
	}
}

func nameScratch() (string, error) {
	random := strconv.FormatUint(rand.Uint64(), 36) + strconv.FormatUint(rand.Uint64(), 36)
	path := strings.TrimRight(os.TempDir(), "/") + "/sortie-worker-" + random
	if path[0] == '/' {
		return path, nil
	}
	cwd, err := os.Getwd()
	return cwd + "/" + path, err
}

func runChild(variable string, streams []uintptr) (status syscall.WaitStatus, err error) {
	if _, err := AdoptOrphans(); err != nil {
		return 0, err
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	path, argv, err := Command(os.Args[1:]...)
	if err != nil {
		return 0, err
	}
	runtime.LockOSThread()
	unblockSignals()
	child, err := syscall.ForkExec(path, argv, &syscall.ProcAttr{
		Env: append(os.Environ(), variable), Files: streams,
		Sys: &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM},
	})
	if err != nil {
		return 0, err
	}
	go func() {
		for received := range signals {
			_ = syscall.Kill(child, received.(syscall.Signal))
		}
	}()
	return awaitExit(child)
}

// awaitExit also returns for a child that has exited but for a thread which is stuck on a file system.
// No wait reports such a child, and its allocation would be held for it.
func awaitExit(child int) (status syscall.WaitStatus, err error) {
	const exitCodeField = 49 // of its stat, counted from the state
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, syscall.SIGCHLD)
	polls := time.NewTicker(stuckExitPoll)
	defer polls.Stop()
	for zombie := false; ; {
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if pid == child || (err != nil && !errors.Is(err, syscall.EINTR)) {
			return status, err
		} else if pid != 0 {
			continue
		}
		select {
		case <-exits:
			continue
		case <-polls.C:
		}
		stat, _ := os.ReadFile("/proc/" + strconv.Itoa(child) + "/stat")
		fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
		wasZombie := zombie
		zombie = len(fields) > exitCodeField && fields[0] == "Z"
		if zombie && wasZombie {
			code, _ := strconv.Atoi(fields[exitCodeField])
			return syscall.WaitStatus(code), nil
		}
	}
}

// AdoptOrphans makes this process the parent of its orphaned descendants, and reports whether the
// system has the means. qemu-user 7 does not.
func AdoptOrphans() (adopts bool, err error) {
	_, _, errno := syscall.RawSyscall(syscall.SYS_PRCTL, setChildSubreaper, 1, 0)
	if errno != 0 && errno != syscall.EINVAL {
		return false, os.NewSyscallError("adopt orphans", errno)
	}
	return errno == 0, nil
}

func killDescendants() {
	for round := 0; round < killRounds; {
		switch pid, err := syscall.Wait4(-1, nil, syscall.WNOHANG, nil); {
		case errors.Is(err, syscall.ECHILD):
			return
		case pid > 0:
			continue
		}
		children := readChildren()
		for doomed := children[os.Getpid()]; len(doomed) > 0; doomed = append(doomed[1:], children[doomed[0]]...) {
			_ = syscall.Kill(doomed[0], syscall.SIGKILL)
		}
		round++
		time.Sleep(time.Duration(round) * 200 * time.Microsecond)
	}
}

// readChildren lists all processes by their parent. The procfs library would bring the large ones with it.
func readChildren() map[int][]int {
	children := map[int][]int{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			// The status file is read because the stat file blocks while a process is stuck in an exec.
			status, _ := os.ReadFile("/proc/" + entry.Name() + "/status")
			_, rest, _ := strings.Cut(string(status), "\nPPid:\t")
			number, _, _ := strings.Cut(rest, "\n")
			if parent, err := strconv.Atoi(number); err == nil {
				children[parent] = append(children[parent], pid)
			}
		}
	}
	return children
}

// KeepDescriptorsFromChildren marks all inherited descriptors but the standard three close-on-exec.
// A daemon that held its starter's pipe or lock would keep that starter's caller waiting for ever.
func KeepDescriptorsFromChildren() {
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		if fd, err := strconv.Atoi(entry.Name()); err == nil && fd > 2 {
			syscall.CloseOnExec(fd)
		}
	}
}

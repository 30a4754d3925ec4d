package stacks

import (
	"context"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/system/lazy"
	"github.com/sortie-hpc/sortie/internal/system/process"
)

// python/sortie/_node/stacks.py is the other end of these.
const (
	dumpSuffix = "sortie-stacks (deleted)"
	// Python handles this signal between two instructions, and dumps all threads. It does not interrupt a C library's
	// read.
	politeSignal = unix.SIGWINCH
	// This signal is handled at once, even inside C code, and dumps the main thread. If the interpreter were running,
	// it could crash the runner.
	urgentSignal = unix.SIGURG
	// This real-time signal interrupts a wait. It would make a C library's read fail, so it is sent only to a thread
	// that waits for a lock.
	wakeSignal = unix.Signal(63)
)

const (
	// answerTimeout is how long a thread that has taken a signal may stay silent before it is taken to be in C code.
	answerTimeout = 400 * time.Millisecond
	// deliveryTimeout is for a thread that blocks the signal, or gets no core.
	deliveryTimeout = 2 * time.Second
	dumpPause       = 10 * time.Millisecond
)

// interruptible matches the waits that all code expects to be interrupted. In any other wait, politeSignal would get no
// answer, and would make the wait fail if a library has installed its own handler.
var interruptible = lazy.Regexp(`futex|nanosleep|poll|select`)

// dumpLocks has a lock for each file, as a runner's forks share theirs.
var dumpLocks sync.Map

// dumpOf returns the path of the file to which a runner writes its stacks, or "" for another process.
func dumpOf(s *target) string {
	entries, _ := os.ReadDir(s.path("fd"))
	for _, entry := range entries {
		path := s.path("fd/" + entry.Name())
		if target, _ := os.Readlink(path); strings.HasSuffix(target, dumpSuffix) {
			return path
		}
	}
	return ""
}

func askRunner(ctx context.Context, s *target, path string) []api.Stack {
	if s.State == api.ProcessStopped || s.State == api.ProcessBlocked {
		return nil // it would take the signal later, at any instruction
	}
	dump, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer dump.Close()
	var stat unix.Stat_t
	_ = unix.Fstat(int(dump.Fd()), &stat)
	lock, _ := dumpLocks.LoadOrStore([2]uint64{stat.Dev, stat.Ino}, &sync.Mutex{})
	lock.(*sync.Mutex).Lock()
	defer lock.(*sync.Mutex).Unlock()

	if _, err := dump.Seek(0, io.SeekEnd); err != nil {
		return nil
	}
	text, pending := "", false
	wait := s.currentWait()
	if wait == "" || interruptible().MatchString(wait) {
		text, pending = s.signalAndRead(ctx, politeSignal, dump)
	}
	// The kernel resumes a wait for a lock after the polite signal, so Python gets no turn to answer it.
	isStuck := text == "" && !pending && strings.Contains(s.currentWait(), "futex")
	// The wake signal would end a process that no longer catches it.
	if isStuck && process.ReadStatus(s.PID).HasSignal(wakeSignal, "SigCgt") {
		text, pending = s.signalAndRead(ctx, wakeSignal, dump)
	}
	if text == "" && !pending {
		text, _ = s.signalAndRead(ctx, urgentSignal, dump)
	}
	return parseDump(text)
}

// signalAndRead signals the main thread, and returns what the file gains. Pending says that the signal was never taken.
func (s *target) signalAndRead(ctx context.Context, signal unix.Signal, dump *os.File) (text string, pending bool) {
	if ctx.Err() != nil || int(signal) == s.checkpoint || !s.alive() || unix.Tgkill(s.PID, s.PID, signal) != nil {
		return "", false
	}
	sent, lastSleep := time.Now(), ""
	for quietSince := sent; ctx.Err() == nil; {
		time.Sleep(dumpPause)
		pending = process.ReadStatus(s.PID).HasSignal(signal, "SigPnd")
		sleep := s.currentSleep()
		// A thread that took the signal and went back to sleep will say no more.
		sleepsOn := sleep != "" && sleep == lastSleep
		lastSleep = sleep
		more, _ := io.ReadAll(dump)
		text += string(more)
		switch {
		case pending && time.Since(sent) > deliveryTimeout:
			return text, true
		case pending || len(more) > 0:
			quietSince, lastSleep = time.Now(), ""
		case sleepsOn || time.Since(quietSince) > answerTimeout:
			return text, false
		case strings.HasSuffix(text, "\n") && strings.Contains(text, mainThreadEnd):
			return text, false
		}
	}
	return text, pending
}

// currentSleep tells one sleep of the main thread from the next. It is empty while the thread is awake.
func (s *target) currentSleep() string {
	status := process.ReadStatus(s.PID)
	if !strings.HasPrefix(status["State"], "S") {
		return ""
	}
	return status["voluntary_ctxt_switches"]
}

// currentWait names the system call in which the main thread sleeps, and its wait channel, as the
// call is hidden where ptrace is restricted. It is empty while the thread is awake.
func (s *target) currentWait() string {
	if s.currentSleep() == "" {
		return ""
	}
	call, _ := s.systemCall()
	return call + " " + s.read("wchan")
}

// mainThreadEnd is in the outermost frames of the main thread, which is written last.
const mainThreadEnd = `File "<string>", line 1 in <module>`

var dumpedFrame = lazy.Regexp(`^  File "(.*)", line (\S+) in (.*)$`)

// parseDump reads what faulthandler writes.
func parseDump(text string) []api.Stack {
	threads := [][]api.Frame{nil} // the first is for the main thread
	current := 0
	for line := range strings.SplitSeq(text, "\n") {
		if match := dumpedFrame().FindStringSubmatch(line); match != nil {
			number, _ := strconv.Atoi(match[2])
			threads[current] = append(threads[current], api.Frame{
				Function: unescape(match[3]), File: unescape(match[1]), Line: number,
			})
		} else if strings.HasPrefix(line, "Thread ") {
			current, threads = len(threads), append(threads, nil)
		} else if strings.HasPrefix(line, "Current thread ") || strings.HasPrefix(line, "Stack ") {
			current, threads[0] = 0, nil
		}
	}
	threads[0] = withoutRunner(threads[0])
	return merge(threads)
}

var escape = lazy.Regexp(`\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8})`)

func unescape(text string) string {
	return escape().ReplaceAllStringFunc(text, func(code string) string {
		number, _ := strconv.ParseInt(code[2:], 16, 32)
		return string(rune(number))
	})
}

// withoutRunner drops the signal handler, and the frames that lead to the call if it has any of its own.
func withoutRunner(frames []api.Frame) []api.Frame {
	own := func(f api.Frame) bool { return strings.Contains(f.File, "sortie/_node/") }
	if len(frames) > 0 && own(frames[0]) && frames[0].Function == "dump_all_threads" {
		frames = frames[1:]
	}
	if first := slices.IndexFunc(frames, own); first > 0 {
		return frames[:first]
	}
	return frames
}

package stacks

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/system/disk"
	"github.com/sortie-hpc/sortie/internal/system/environ"
	"github.com/sortie-hpc/sortie/internal/system/lazy"
)

const (
	mostFrames = 100 // as faulthandler has it
	// mostTools run at once. A debugger can take a gigabyte, on a node whose memory is given out.
	mostTools = 8
	// detachGrace lets a debugger that is out of time let go by itself.
	detachGrace = 200 * time.Millisecond
)

// tools are the outside programs that this node has.
type tools struct {
	euStack, gdb, pySpy string
	turns               chan struct{}
	notes               *notes
}

func findTools(n *notes) *tools {
	t := &tools{turns: make(chan struct{}, min(max(runtime.NumCPU(), 2), mostTools)), notes: n}
	t.euStack, _ = exec.LookPath("eu-stack")
	t.gdb, _ = exec.LookPath("gdb")
	t.pySpy, _ = exec.LookPath("py-spy")
	return t
}

func (t *tools) native(ctx context.Context, s *target) []api.Stack {
	pid, depth := strconv.Itoa(s.PID), strconv.Itoa(mostFrames)
	switch {
	case t.euStack != "":
		return t.ask(ctx, s, "native", parseEuStack, t.euStack, "--module", "--source", "-n", depth, "--pid", pid)
	case t.gdb != "":
		return t.ask(ctx, s, "native", parseGDB, t.gdb, "-nx", "-batch", "-iex", "set auto-load off",
			"-iex", "set print frame-arguments none", "-iex", "set width 0", "-p", pid, "-ex",
			"thread apply all -ascending bt "+depth)
	}
	t.notes.add("no native frames, as neither eu-stack (from elfutils) nor gdb is on the worker's PATH")
	return nil
}

func (t *tools) python(ctx context.Context, s *target) []api.Stack {
	// It is usually installed beside the task's Python, which is not the worker's.
	pySpy := t.pySpy
	if pySpy == "" {
		pySpy = onPathOf(ctx, s, "py-spy")
	}
	if pySpy == "" {
		t.notes.add("no Python frames for some processes, as py-spy is not on the PATH; `pip install py-spy` adds it")
		return nil
	}
	return t.ask(ctx, s, "Python", parsePySpy, pySpy, "dump", "--json", "--nonblocking", "--pid", strconv.Itoa(s.PID))
}

// onPathOf looks for a program on a process's own PATH, which may lead to a dead file server.
func onPathOf(ctx context.Context, s *target, name string) string {
	deadline, _ := ctx.Deadline()
	return disk.Within(time.Until(deadline), func() string {
		search := environ.Get(strings.Split(s.read("environ"), "\x00"), "PATH")
		for _, dir := range filepath.SplitList(search) {
			if path := filepath.Join(dir, name); filepath.IsAbs(dir) && unix.Access(path, unix.X_OK) == nil {
				return path
			}
		}
		return ""
	})
}

// ask runs a tool on a process. If that gives no frames, it notes why.
func (t *tools) ask(
	ctx context.Context, s *target, kind string, parse func(string) [][]api.Frame, argv ...string,
) []api.Stack {
	var stdout, stderr bytes.Buffer
	var err error
	select {
	case t.turns <- struct{}{}:
		defer func() { <-t.turns }()
		if !s.alive() {
			return nil
		}
		command := exec.CommandContext(ctx, argv[0], argv[1:]...)
		// No symbols are fetched from the network, which a node may not reach.
		command.Env = append(os.Environ(), "DEBUGINFOD_URLS=", "LC_ALL=C", "RUST_BACKTRACE=0")
		command.Stdout, command.Stderr, command.WaitDelay = &stdout, &stderr, detachGrace
		command.Cancel = func() error { return command.Process.Signal(unix.SIGTERM) }
		err = command.Run()
		ended := command.ProcessState
		if ended != nil && !ended.Exited() && s.State != api.ProcessStopped && s.alive() {
			_ = unix.Kill(s.PID, unix.SIGCONT) // a debugger that dies while it attaches leaves a SIGSTOP behind
		}
	case <-ctx.Done():
	}
	// A tool that fails on one frame still prints the others.
	stacks := merge(parse(stdout.String()))
	switch name := filepath.Base(argv[0]); {
	case stacks != nil || !s.alive():
	case ctx.Err() != nil:
		t.notes.add("no %s frames for some processes, as %s ran out of time; try a longer --timeout", kind, name)
	default:
		t.notes.add("no %s frames for some processes, as %s %s", kind, name, explain(stderr.String(), err, s.PID))
	}
	return stacks
}

var refusal = lazy.Regexp(`(?i)not permitted|permission denied`)

func explain(stderr string, err error, pid int) string {
	if refusal().MatchString(stderr) {
		if scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope"); len(scope) > 0 && scope[0] != '0' {
			return fmt.Sprintf("may not attach: kernel.yama.ptrace_scope is %c", scope[0])
		}
		return "may not attach: ptrace is forbidden, or another debugger is attached"
	}
	first, _, _ := strings.Cut(strings.TrimSpace(stderr), "\n")
	if first == "" && err != nil {
		first = err.Error()
	}
	// Without the pid, the same failure on many processes makes one note.
	return "failed: " + strings.ReplaceAll(cmp.Or(first, "it printed no frame"), strconv.Itoa(pid), "PID")
}

var (
	euFrame  = lazy.Regexp(`^#\d+\s+0x[0-9a-f]+ ?(.*?)(?: ?- (\S.*))?$`)
	euSource = lazy.Regexp(`^    (.*?):(\d+)(?::\d+)?$`)
	gdbFrame = lazy.Regexp(`^#\d+\s+(?:0x[0-9a-f]+ in )?(.*?)(?: \([^()]*\))?(?: at (.*):(\d+)| from (.*))?$`)
)

func parseEuStack(text string) (threads [][]api.Frame) {
	for _, section := range strings.Split("\n"+text, "\nTID ")[1:] {
		var frames []api.Frame
		for line := range strings.SplitSeq(section, "\n") {
			if match := euFrame().FindStringSubmatch(line); match != nil {
				function, _, _ := strings.Cut(match[1], "@") // the symbol's version
				frames = append(frames, api.Frame{Function: cmp.Or(function, unnamed), File: match[2]})
			} else if match := euSource().FindStringSubmatch(line); match != nil && frames != nil {
				last := &frames[len(frames)-1]
				last.File = match[1]
				last.Line, _ = strconv.Atoi(match[2])
			}
		}
		threads = append(threads, frames)
	}
	return threads
}

func parseGDB(text string) (threads [][]api.Frame) {
	for _, section := range strings.Split("\n"+text, "\nThread ")[1:] {
		var frames []api.Frame
		for line := range strings.SplitSeq(section, "\n") {
			if match := gdbFrame().FindStringSubmatch(line); match != nil {
				number, _ := strconv.Atoi(match[3])
				frames = append(frames, api.Frame{Function: match[1], File: cmp.Or(match[2], match[4]), Line: number})
			}
		}
		threads = append(threads, frames)
	}
	return threads
}

func parsePySpy(text string) (threads [][]api.Frame) {
	var dump []struct {
		Name   string `json:"thread_name"`
		PID    int
		Thread int `json:"os_thread_id"`
		Frames []struct {
			Name, Filename string
			Line           int
		}
	}
	if json.Unmarshal([]byte(text), &dump) != nil {
		return nil
	}
	slices.Reverse(dump) // the interpreter lists its oldest thread last
	for _, thread := range dump {
		var frames []api.Frame
		for _, frame := range thread.Frames[:min(len(thread.Frames), mostFrames)] {
			frames = append(frames, api.Frame{Function: frame.Name, File: frame.Filename, Line: frame.Line})
		}
		if thread.Name == "MainThread" || thread.Thread == thread.PID {
			threads = slices.Insert(threads, 0, frames)
		} else {
			threads = append(threads, frames)
		}
	}
	return threads
}

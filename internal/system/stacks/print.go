package stacks

import (
	"cmp"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/task"
)

// These keep the short form to about a screen.
const (
	fullGroups     = 3  // of the largest, and of the smallest
	briefGroups    = 20 // between those, in a line each
	innerFrames    = 7
	outerFrames    = 4
	shownProcesses = 12
	shownThreads   = 4
	shownNames     = 3
	shownRanges    = 12
	shownWidth     = 160
)

type printer struct {
	to  io.Writer
	all bool
}

// Print writes stacks for people. The smallest groups come last, where the eye is. With all it leaves nothing out.
func Print(to io.Writer, stacks *api.Stacks, all bool) {
	p := printer{to, all}
	groups := launchersFirst(stacks.Groups)
	between := len(groups) - 2*fullGroups
	for i, group := range groups {
		switch place := i - fullGroups; {
		case all || place < 0 || place >= between:
			p.group(group.Members)
		case place < briefGroups:
			p.line(0, "%s: %s", p.who(group.Members), summary(group.Members[0].Processes))
		case place == briefGroups:
			p.line(0, "… and %s, which --all shows", task.Plural(between-briefGroups, "more group"))
		}
		if !all && between > 0 && i == fullGroups+between-1 {
			p.line(0, "")
		}
	}
	p.missing(stacks.Missing)
	for _, note := range stacks.Notes {
		printer{to, true}.line(0, "Note: %s", note)
	}
}

// launchersFirst moves the groups of launchers such as mpirun to the front. A launcher is always alone in its group,
// and at the end it would look like the one rank that differs.
func launchersFirst(groups []api.StackGroup) []api.StackGroup {
	hasRanks := map[string]bool{}
	for _, group := range groups {
		for _, member := range group.Members {
			hasRanks[member.Task] = hasRanks[member.Task] || member.Rank != nil
		}
	}
	var launchers, others []api.StackGroup
	for _, group := range groups {
		if first := &group.Members[0]; first.Rank == nil && hasRanks[first.Task] {
			launchers = append(launchers, group)
		} else {
			others = append(others, group)
		}
	}
	return append(launchers, others...)
}

// line prints one line. It removes control characters, so that a task's text cannot control the terminal.
func (p printer) line(depth int, format string, values ...any) {
	text := []rune(task.WithoutEscapes(fmt.Sprintf(format, values...)))
	for i, r := range text {
		if !unicode.IsGraphic(r) {
			text[i] = ' '
		}
	}
	if !p.all && len(text) > shownWidth {
		text = append(text[:shownWidth-1], '…')
	}
	fmt.Fprintln(p.to, strings.Repeat("  ", depth)+string(text))
}

// limit says how many of some things to show.
func (p printer) limit(count, most int) int {
	if p.all {
		return count
	}
	return min(count, most)
}

func (p printer) more(depth, count int, noun string) {
	if count > 0 {
		p.line(depth, "… and %s", task.Plural(count, "more "+noun))
	}
}

func (p printer) group(members []api.ProcessTree) {
	printer{p.to, true}.line(0, "%s", p.who(members))
	processes := members[0].Processes
	shown := p.limit(len(processes), shownProcesses)
	for i := range shown {
		least, most := processes[i].CPUPercent, processes[i].CPUPercent
		for _, member := range members {
			least, most = min(least, member.Processes[i].CPUPercent), max(most, member.Processes[i].CPUPercent)
		}
		cpu := strconv.Itoa(most)
		if least < most {
			cpu = fmt.Sprintf("%d-%d", least, most)
		}
		// A parent that waits for its children says nothing more with its native frames.
		waits := i+1 < len(processes) && processes[i+1].Depth > processes[i].Depth &&
			processes[i].WaitChannel == "do_wait"
		p.process(&processes[i], cpu, waits)
	}
	p.more(1, len(processes)-shown, "descendant")
	p.line(0, "")
}

func (p printer) process(process *api.Process, cpu string, waitsForChild bool) {
	depth := process.Depth + 1
	p.line(depth, "pid %d  %s", process.PID, commandOf(process))
	if process.State == api.ProcessExited {
		p.line(depth+1, "exited")
		return
	}
	p.line(depth+1, "%s, %s%% CPU", doing(process), cpu)
	native := process.Native
	if !p.all && len(native) > 0 {
		frames, inMPI := fromMPICall(native[0].Frames)
		if process.Python != nil && inMPI {
			frames = frames[:1]
		} else if process.Python != nil {
			frames = withinInterpreter(frames)
		}
		// The other threads matter when the main one waits for them. Otherwise they are mostly a library's own.
		native = slices.Clone(native)
		if inMPI || process.Python != nil || !strings.Contains(doing(process), "futex") {
			native = native[:1]
		}
		native[0].Frames = frames
	}
	if p.all || !waitsForChild {
		p.threads(depth+1, "native", native)
	}
	p.threads(depth+1, "Python", process.Python)
}

func commandOf(process *api.Process) string {
	if len(process.Command) > 2 && strings.Contains(process.Command[2], "'<sortie>'") {
		return process.Command[0] + " (a runner of Python calls)"
	}
	return cmp.Or(strings.Join(process.Command, " "), process.Name)
}

// withinInterpreter keeps the native frames that the innermost Python frame has called.
func withinInterpreter(frames []api.Frame) []api.Frame {
	inInterpreter := func(f api.Frame) bool { return strings.HasPrefix(strings.TrimPrefix(f.Function, "_"), "Py") }
	if i := slices.IndexFunc(frames, inInterpreter); i >= 0 {
		return frames[:i]
	}
	return frames
}

func doing(process *api.Process) string {
	text := process.State
	if process.Syscall != "" {
		text += " in " + process.Syscall
	}
	if process.File != "" {
		text += " of " + process.File
	}
	if process.WaitChannel != "" {
		text += " (kernel: " + process.WaitChannel + ")"
	}
	return text
}

func (p printer) threads(depth int, kind string, threads []api.Stack) {
	shown := p.limit(len(threads), shownThreads)
	for i, thread := range threads[:shown] {
		frames := thread.Frames
		if len(frames) == 0 {
			continue
		} else if i == 0 {
			p.line(depth, "%s:", kind)
		} else {
			p.line(depth, "%s, %s:", kind, task.Plural(thread.Threads, "other thread"))
		}
		if !p.all {
			main := slices.IndexFunc(frames, func(f api.Frame) bool { return f.Function == "main" })
			if main >= 0 && kind == "native" {
				frames = frames[:main+1]
			}
			frames = slices.Compact(slices.Clone(frames)) // a run of unnamed or recursive ones
		}
		// The user's own code is at the outer end of a deep stack.
		inner := p.limit(len(frames), innerFrames)
		outer := max(inner, len(frames)-outerFrames)
		p.frames(depth+1, kind, frames[:inner])
		p.more(depth+1, outer-inner, "frame")
		p.frames(depth+1, kind, frames[outer:])
	}
	p.more(depth, len(threads)-shown, "stack")
}

func (p printer) frames(depth int, kind string, frames []api.Frame) {
	for _, frame := range frames {
		if !p.all && kind == "native" && frame.File != "" {
			frame.File = filepath.Base(frame.File)
		}
		p.line(depth, "%s", describe(frame))
	}
}

func describe(frame api.Frame) string {
	if frame.Line > 0 {
		return fmt.Sprintf("%s  %s:%d", frame.Function, frame.File, frame.Line)
	}
	return strings.TrimSpace(frame.Function + "  " + frame.File)
}

// summary says in a few words what the last process of a tree does.
func summary(processes []api.Process) string {
	last := &processes[len(processes)-1]
	text := strings.TrimSpace(last.Name + " " + doing(last))
	frames, _ := fromMPICall(mainFrames(last.Native))
	if last.Python != nil {
		frames = mainFrames(last.Python)
	}
	if len(frames) > 0 {
		text += ", at " + describe(frames[0])
	}
	return text
}

// who names a group, as in "1000 ranks on n1, n2: ranks 0-16,18-1000 of task 3".
func (p printer) who(members []api.ProcessTree) string {
	var hosts, tasks, ranks []string
	for _, member := range members {
		hosts, tasks = append(hosts, member.Host), append(tasks, member.Task)
		if member.Rank != nil {
			ranks = append(ranks, strconv.Itoa(*member.Rank))
		}
	}
	text, noun := p.numbered("task", tasks), "task"
	if ranks != nil {
		text, noun = p.numbered("rank", ranks)+" of "+text, "rank"
	}
	text += " on " + Few(hosts)
	if len(members) > 1 {
		text += " (" + task.Plural(len(members), noun) + "; the first is shown)"
	}
	return text
}

// numbered joins runs of names such as 7 or fit:7.
func (p printer) numbered(noun string, names []string) string {
	type run struct {
		step        string
		first, last int64
	}
	var each, runs []run
	for _, name := range names {
		colon := strings.LastIndexByte(name, ':') + 1
		number, _ := strconv.ParseInt(name[colon:], 10, 64)
		each = append(each, run{name[:colon], number, number})
	}
	slices.SortFunc(each, func(a, b run) int {
		return cmp.Or(cmp.Compare(a.step, b.step), cmp.Compare(a.first, b.first))
	})
	each = slices.Compact(each)
	if len(each) > 1 {
		noun += "s"
	}
	for _, one := range each {
		if n := len(runs) - 1; n >= 0 && runs[n].step == one.step && runs[n].last+1 == one.first {
			runs[n].last++
		} else {
			runs = append(runs, one)
		}
	}
	var texts []string
	for _, r := range runs[:p.limit(len(runs), shownRanges)] {
		text := r.step + strconv.FormatInt(r.first, 10)
		if r.last > r.first {
			text += "-" + strconv.FormatInt(r.last, 10)
		}
		texts = append(texts, text)
	}
	if len(texts) < len(runs) {
		texts = append(texts, "…")
	}
	return noun + " " + strings.Join(texts, ",")
}

// Few lists the first of some hosts, and counts the rest.
func Few(hosts []string) string {
	hosts = slices.Compact(slices.Sorted(slices.Values(hosts)))
	if len(hosts) > shownNames+1 {
		return fmt.Sprintf("%s and %d more hosts", strings.Join(hosts[:shownNames], ", "), len(hosts)-shownNames)
	}
	return strings.Join(hosts, ", ")
}

// missing gives each worker a line.
func (p printer) missing(parts []api.MissingStack) {
	var workers []api.MissingStack
	tasks := map[uint32][]string{}
	for _, part := range parts {
		if tasks[part.Worker] == nil {
			workers = append(workers, part)
		}
		tasks[part.Worker] = append(tasks[part.Worker], part.Task)
	}
	for _, w := range workers {
		printer{p.to, true}.line(0, "Nothing of %s from worker %d on %s: %s", p.numbered("task", tasks[w.Worker]),
			w.Worker, w.Host, w.Reason)
	}
}

package request

import (
	"fmt"
	"iter"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/sortie-hpc/sortie/internal/system/filestate"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/template"
)

// tasksChecked bounds the tasks of each step whose files are checked before the job starts. The worker checks them all.
const tasksChecked = 100_000

// FirstBatches leaves out the batches that come after more of their step's tasks than are checked.
func FirstBatches(steps []task.Step, batches []task.Batch) (first []task.Batch) {
	counts := make([]int, len(steps))
	for _, batch := range batches {
		if counts[batch.Step] <= tasksChecked {
			first = append(first, batch)
			counts[batch.Step] += batch.Len(&steps[batch.Step])
		}
	}
	return first
}

// Inputs checks that each file which a job reads is there, or is made in time.
type Inputs struct {
	steps   []task.Step
	batches map[int][]task.Batch // by the position of their step
	ctx     Context
	// makers gives for each result the position of its step, and holders does so for each folder above a result.
	makers  map[string]int
	holders map[string][]int
	// reads holds each pair of a reader and a step whose results it was found to read.
	reads     map[[2]int]bool
	followers map[int][]bool
}

// NewInputs takes steps that have passed [CheckItems].
func NewInputs(steps []task.Step, batches []task.Batch, ctx Context) *Inputs {
	in := &Inputs{
		steps: steps, batches: map[int][]task.Batch{}, ctx: ctx, makers: map[string]int{}, holders: map[string][]int{},
		reads: map[[2]int]bool{}, followers: map[int][]bool{},
	}
	for _, batch := range batches {
		in.batches[batch.Step] = append(in.batches[batch.Step], batch)
	}
	if !slices.ContainsFunc(steps, func(step task.Step) bool { return len(step.Reads) > 0 }) {
		return in
	}
	for position := range steps {
		for command := range in.commands(position, in.batches[position]) {
			for _, path := range append(command.Creates, command.Stdout, command.Stderr) {
				if path != "" && !isDevice(path) {
					in.addResult(in.ctx.whole(command, path), position)
				}
			}
		}
	}
	return in
}

func (in *Inputs) addResult(path string, step int) {
	in.makers[path] = step
	for dir := filepath.Dir(path); !slices.Contains(in.holders[dir], step); dir = filepath.Dir(dir) {
		in.holders[dir] = append(in.holders[dir], step)
	}
}

func (in *Inputs) commands(position int, batches []task.Batch) iter.Seq[*template.Command] {
	return func(yield func(*template.Command) bool) {
		for _, batch := range batches {
			for t := range checkedTasks(&in.steps[position], &batch) {
				if !yield(&t.Command) {
					return
				}
			}
		}
	}
}

// waitsFor reports whether a step waits for another, however indirectly.
func (in *Inputs) waitsFor(step, other int) bool {
	if in.followers[other] == nil {
		in.followers[other] = task.Following(in.steps, func(position int) bool { return position == other })
	}
	return step != other && in.followers[other][step]
}

// Check looks at what the step at a position reads.
func (in *Inputs) Check(position int) error { return in.CheckTasks(position, in.batches[position]...) }

// CheckTasks looks at what some of a step's tasks read.
func (in *Inputs) CheckTasks(position int, batches ...task.Batch) error {
	step := &in.steps[position]
	if len(step.Reads) == 0 {
		return nil
	}
	var unmade []wantedFile
	// settled marks the reads that need no look for further tasks.
	settled := make([]bool, len(step.Reads))
	first := true
	for command := range in.commands(position, batches) {
		for i, read := range command.Reads {
			if settled[i] {
				continue
			}
			made, err := in.checkMakers(position, command, read, first)
			if err != nil {
				return in.blame(err)
			}
			if !made && !in.isOnNodes(command.Cwd, read.Path) {
				unmade = append(unmade, wantedFile{resolve(in.ctx.Cwd, command.Cwd), read})
			}
			settled[i] = (read.Path == step.Reads[i] && command.Cwd == step.Cwd) || (made && read.Pattern != "")
		}
		first = false
	}
	if in.followsUnknownTasks(position) {
		return nil
	}
	exists := make([]bool, len(unmade))
	filestate.InParallel(len(unmade), func(i int) { exists[i] = unmade[i].exists() })
	absent := slices.Index(exists, false)
	if absent < 0 || (in.ctx.InputsComeLater != nil && in.ctx.InputsComeLater()) {
		return nil
	}
	return in.blame(in.missing(unmade[absent].Read))
}

func (in *Inputs) isOnNodes(cwd, path string) bool {
	return (filepath.IsAbs(cwd) || filepath.IsAbs(path)) && in.ctx.OtherFiles != nil && in.ctx.OtherFiles()
}

func (in *Inputs) blame(err error) error {
	return &FlagError{"reads", fmt.Errorf("%s: %w", in.ctx.spell("reads"), err)}
}

// Unread names the steps that a checked step waits for, and whose results it does not name among its reads. It is not
// run again when those results change, which is rarely meant.
func (in *Inputs) Unread(position int) (names []string) {
	step := &in.steps[position]
	if len(step.Reads) == 0 || len(step.Creates) == 0 || step.Late != nil {
		return nil
	}
	mayNameAnything := slices.ContainsFunc(step.Reads, func(read string) bool {
		info, err := os.Stat(resolve(resolve(in.ctx.Cwd, step.Cwd), read))
		return err != nil || info.IsDir()
	})
	for _, earlier := range step.Waits() {
		maker := &in.steps[earlier]
		if len(maker.Creates) > 0 && !in.reads[[2]int{position, earlier}] && (maker.Late == nil || !mayNameAnything) {
			names = append(names, maker.Name)
		}
	}
	return names
}

// followsUnknownTasks reports whether a step waits for a step whose results are not all known.
func (in *Inputs) followsUnknownTasks(position int) bool {
	for earlier := range position {
		count := 0
		for _, batch := range in.batches[earlier] {
			count += batch.Len(&in.steps[earlier])
		}
		if (count == 0 || count > tasksChecked) && in.waitsFor(position, earlier) {
			return true
		}
	}
	return false
}

// checkMakers reports whether a step that the reader waits for makes what it reads. Matching a pattern against every
// result is slow, so it is done only if asked for.
func (in *Inputs) checkMakers(reader int, command *template.Command, read template.Read, match bool) (bool, error) {
	path := in.ctx.whole(command, read.Path)
	for dir := path; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		maker, found := in.makers[dir]
		switch {
		case !found:
		case maker == reader:
			return false, fmt.Errorf("%s is read and also written by these tasks, so their results would depend on "+
				"what ran before; write to another path", read.Path)
		case in.waitsFor(reader, maker):
			in.reads[[2]int{reader, maker}] = true
			return true, nil
		case dir == path || !in.waitsFor(maker, reader):
			return false, in.notWaited(read, maker)
		}
	}
	makers := in.holders[path]
	if read.Pattern != "" && match {
		makers = in.matchingMakers(command, read.Pattern)
	}
	made := false
	for _, maker := range makers {
		if maker != reader && !in.waitsFor(reader, maker) && !in.waitsFor(maker, reader) {
			return false, in.notWaited(read, maker)
		}
		made = made || in.waitsFor(reader, maker)
		in.reads[[2]int{reader, maker}] = true
	}
	return made, nil
}

func (in *Inputs) matchingMakers(command *template.Command, pattern string) []int {
	base, rest := doublestar.SplitPattern(pattern)
	base = strings.TrimSuffix(in.ctx.whole(command, base), "/") + "/"
	matches := func(path string) bool {
		within, found := strings.CutPrefix(path, base)
		return found && doublestar.MatchUnvalidated(rest, within)
	}
	found := map[int]bool{}
	for path, maker := range in.makers {
		if !found[maker] && matches(path) {
			found[maker] = true
		}
	}
	for dir, makers := range in.holders {
		for _, maker := range makers {
			if !found[maker] && matches(dir) {
				found[maker] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(found))
}

// wantedFile is a read that no step makes, with the directory of its task.
type wantedFile struct {
	dir string
	template.Read
}

func (f wantedFile) exists() bool {
	_, err := os.Stat(filestate.From(f.dir, f.Path))
	if filestate.Missing(err) && f.Pattern != "" {
		_, err = filestate.OfPattern(f.dir, f.Pattern, func(string) bool { return false })
	}
	return err == nil
}

func (in *Inputs) notWaited(read template.Read, maker int) error {
	return fmt.Errorf("%s is made by step %s, which this step does not wait for; add after: %[2]s",
		read.Path, in.steps[maker].Name)
}

func (in *Inputs) missing(read template.Read) error {
	problem := read.Path + " does not exist"
	if read.Pattern != "" {
		problem = "no file matches " + read.Path
	}
	if len(in.steps) == 1 {
		return fmt.Errorf("%s; check the path, which starts from the task's directory", problem)
	}
	return fmt.Errorf("%s, and no earlier step makes it; check the path, or name it or its folder under "+
		"the creates of the step that does", problem)
}

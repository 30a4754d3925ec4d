package stacks

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/system/lazy"
)

// unnamed stands for a function that has no symbol.
const unnamed = "??"

// Group joins the trees whose processes are at the same place, and puts the largest group first.
func Group(trees []api.ProcessTree) []api.StackGroup {
	groups := []api.StackGroup{}
	places := map[string]int{}
	for _, tree := range trees {
		var key strings.Builder
		fmt.Fprintln(&key, tree.Rank == nil)
		for i := range tree.Processes {
			fmt.Fprintln(&key, placeOf(&tree.Processes[i]))
		}
		i, known := places[key.String()]
		if !known {
			i, places[key.String()] = len(groups), len(groups)
			groups = append(groups, api.StackGroup{})
		}
		groups[i].Members = append(groups[i].Members, tree)
	}
	slices.SortStableFunc(groups, func(a, b api.StackGroup) int { return cmp.Compare(len(b.Members), len(a.Members)) })
	return groups
}

// placeOf describes where a process is, so that ranks which wait for the same thing get equal descriptions. It leaves
// out their arguments, their other threads, and where MPI happens to be in its polling loop.
func placeOf(p *api.Process) string {
	native, inMPI := fromMPICall(mainFrames(p.Native))
	doing := p.State + " " + p.WaitChannel
	if inMPI && (p.State == api.ProcessRunning || p.State == api.ProcessSleeping) {
		doing = native[0].Function
	}
	if p.Python != nil {
		return fmt.Sprint(p.Depth, p.Name, doing, mainFrames(p.Python))
	}
	if p.State == api.ProcessRunning && !inMPI && len(native) > 0 {
		native = slices.Clone(native)
		native[0].Line = 0 // the line of a running process changes all the time
	}
	return fmt.Sprint(p.Depth, p.Name, doing, native)
}

func mainFrames(threads []api.Stack) []api.Frame {
	if len(threads) == 0 {
		return nil
	}
	return threads[0].Frames
}

// mpiCall matches the C names, which Fortran's bindings call too.
var mpiCall = lazy.Regexp(`^P?MPI_[A-Z]\w*$`)

// fromMPICall drops the frames within the program's call to MPI, if it is in one.
func fromMPICall(frames []api.Frame) (_ []api.Frame, inMPI bool) {
	for i, frame := range slices.Backward(frames) {
		if mpiCall().MatchString(frame.Function) {
			return append([]api.Frame{{Function: strings.TrimPrefix(frame.Function, "P")}}, frames[i+1:]...), true
		}
	}
	return frames, false
}

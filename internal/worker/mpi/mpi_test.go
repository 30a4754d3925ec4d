package mpi

import (
	"slices"
	"strings"
	"testing"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/attempt/attempttest"
	"github.com/sortie-hpc/sortie/internal/worker/launch"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/launcher"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/pmi1"
)

// speaksPMI starts the text of a rank that asks the worker things.
const speaksPMI = `ask() ( echo "cmd=$1" >&$PMI_FD; read -r answer <&$PMI_FD; echo "$answer" )
ask "init pmi_version=1 pmi_subversion=1" >/dev/null
`

// newPart returns the only part of a task with two ranks, which run some text in bash.
func newPart(t *testing.T, text string) (*Part, *launch.Step) {
	a := attempttest.New(t, task.Step{Argv: []string{"bash", "-c", text}})
	a.MPI = &protocol.Layout{Hosts: []string{"node"}, Ranks: []int{2}}
	a.Share.Cores, a.Share.Ranks = []int{0, 1}, 2
	a.Init(a.Host, a.Assignment)
	return NewPart(a, nil, &Choices{}), launch.NewJob(a.Host, &task.Job{Cwd: "/"}, nil).NewStep(a.Step)
}

// runDirect returns a world's ending, and the lines of its stdout in order.
func runDirect(t *testing.T, text string, library launcher.Library) (task.Ending, []string) {
	p, step := newPart(t, text)
	l, unprepared := launch.Prepare(p.attempt, step)
	watch, err := process.NewWatch()
	if unprepared != nil || err != nil {
		t.Fatal(unprepared, err)
	}
	defer watch.Close()
	planned := plan{Choice: launcher.Choice{Launcher: task.PMI, Library: library}, Layout: pmi1.Layout{2}}
	ending := l.Close(p.newWorld(l, watch, planned).run())
	chunk, _ := p.attempt.Output.Read(0, 0, 1<<20)
	return ending, slices.Sorted(strings.Lines(string(chunk.Data)))
}

func TestRanksMeetAtABarrier(t *testing.T) {
	text := speaksPMI + `echo $PMI_RANK of $SORTIE_RANKS $(ask barrier_in); ask finalize >/dev/null`
	ending, lines := runDirect(t, text, launcher.Library{Expected: true})
	if ending.Cause != task.Succeeded || len(lines) != 2 || !strings.HasPrefix(lines[1], "1 of 2 cmd=barrier_out") {
		t.Errorf("got %+v and %q", ending, lines)
	}
}

func TestOneRankEndsAWorldThatWaitsForIt(t *testing.T) {
	for action, wanted := range map[string]string{
		"exit 5":                 "rank 1 on node exited",
		"exit 0":                 "rank 1 on node exited early",
		"ask 'abort exitcode=9'": "rank 1 on node called MPI_Abort with code 9",
	} {
		text := speaksPMI + "if [ $PMI_RANK = 1 ]; then " + action + "; else ask barrier_in; fi"
		ending, _ := runDirect(t, text, launcher.Library{})
		if ending.Cause == task.Succeeded || !strings.HasPrefix(ending.Reason, wanted) {
			t.Errorf("after %s: %+v", action, ending)
		}
	}
}

func TestAnMPIProgramWhoseRanksNeverMetHasNotSucceeded(t *testing.T) {
	if ending, _ := runDirect(t, "true", launcher.Library{Expected: true}); ending.Reason != launcher.UnjoinedReason {
		t.Errorf("got %+v", ending)
	}
}

func TestAPartThatIsStoppedBeforeItsStartNamesItsRanks(t *testing.T) {
	p, step := newPart(t, "true")
	p.attempt.Stop(task.Ending{Cause: task.Stopped})
	if ending := p.Run(step, nil); !strings.HasPrefix(ending.Missing, "ranks 0-1 on node") {
		t.Errorf("got %+v", ending)
	}
	if names := nameRanks(p.attempt, []int{0, 1, 2, 5}); names != "ranks 0-2, 5 on node" {
		t.Errorf("got %q", names)
	}
}

func TestAChoiceIsRememberedAndAFaultIsNot(t *testing.T) {
	var choices Choices
	looks := 0
	for _, fault := range []string{"no mpirun", "", ""} {
		_, _ = choices.get("program", func() (launcher.Choice, error) {
			looks++
			return launcher.Choice{Fault: fault}, nil
		})
	}
	if looks != 2 {
		t.Errorf("it looked %d times", looks)
	}
}

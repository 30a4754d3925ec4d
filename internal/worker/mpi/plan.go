package mpi

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/system/environ"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/shell"
	"github.com/sortie-hpc/sortie/internal/worker/launch"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/launcher"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/peers"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/pmi1"
)

// plan is how the ranks of one world start. The lead alone makes it, so that no two nodes can disagree.
type plan struct {
	launcher.Choice
	Layout pmi1.Layout // empty to say that the script has ended
	Socket string      `cbor:"Door"` // at which shims reach their workers; the key is part of the protocol

	// The rest is only for the worlds of a script, which count from 1.
	Number   int
	Argv     []string
	Dir      string   // relative to the script's directory, if that differs from node to node
	Env      []string // the variables that the script has set
	Unset    []string
	Settings *task.Settings
}

// launchFrom returns the launch of a script's world, given that of the script.
func (p *plan) launchFrom(script *launch.Launch) *launch.Launch {
	l := script.With(p.Argv)
	l.Cwd = program.Within(script.Cwd, p.Dir)
	l.Command.Env = slices.Concat(l.Command.Env, p.Env)
	return l
}

// announce completes a plan and sends it to the other parts, or returns why the world cannot start.
func (p *Part) announce(l *launch.Launch, planned *plan, stated task.Launcher) (ending *task.Ending) {
	a := p.attempt
	planned.Choice, ending = p.choose(l, stated, planned.Layout.Size())
	if ending != nil {
		return ending
	}
	if planned.Fault != "" {
		return new(a.NotStarted(errors.New(planned.Fault)))
	}
	planned.Socket = rand.Text()
	a.Peers.Broadcast(a.Context(), len(planned.Layout), peers.Plans, planned)
	return nil
}

// choose finds how a launch's ranks must start. It looks at the program only if the user has left that open.
func (p *Part) choose(l *launch.Launch, stated task.Launcher, ranks int) (launcher.Choice, *task.Ending) {
	oneRank := !stated.Explicit() && ranks == 1
	first := "python3" // to find a call's real interpreter may block
	if !l.IsCall() {
		first, _, _ = strings.Cut(wordsOf(l)[0], " ")
	}
	switch {
	case !launcher.IsLauncher(first):
	case oneRank:
		return launcher.Choice{Launcher: task.PMI}, nil
	case ranks > 1 && (!stated.Explicit() || stated.External()):
		fault := "sortie starts the ranks, and each would run " + first + " again; leave that and its flags out"
		return launcher.Choice{Fault: fault}, nil
	}
	// Under --mpi pmi a look at the program still tells whether its ranks must be seen to start MPI.
	if stated.Explicit() && !stated.External() && (stated != task.PMI || ranks == 1 || l.IsCall()) {
		return launcher.Choice{Launcher: stated}, nil
	}
	own := *l // the look may be left behind, so it must share nothing that changes
	var choice launcher.Choice
	var err error
	look := func(context.Context) {
		words := wordsOf(&own)
		if own.IsCall() {
			words = []string{p.calls.Interpreter(&own)}
		}
		key := fmt.Sprint(stated, oneRank, own.Image, first, own.IsCall() || first == words[0], libraryKey(&own, words))
		find := func() (launcher.Choice, error) { return identify(&own, words, stated, oneRank) }
		choice, err = p.choices.get(key, find)
	}
	if ending := p.attempt.UnlessStopped("the files of its MPI program", look, nil); ending != nil {
		return launcher.Choice{}, ending
	}
	if err != nil {
		return choice, new(p.attempt.NotStarted(err))
	}
	return choice, nil
}

// Choices remembers how the ranks of each of a job's programs start. Any goroutine may use it, and its zero value
// is ready.
type Choices struct{ byKey sync.Map }

// get calls find once for each key. It forgets a failure, so that the next attempt looks again.
func (c *Choices) get(key string, find func() (launcher.Choice, error)) (launcher.Choice, error) {
	once, _ := c.byKey.LoadOrStore(key, sync.OnceValues(find))
	choice, err := once.(func() (launcher.Choice, error))()
	if err != nil || choice.Fault != "" {
		c.byKey.Delete(key)
	}
	return choice, err
}

// wordsOf returns a launch's command. Shell text is one word.
func wordsOf(l *launch.Launch) []string {
	if l.Command.Argv == nil {
		return []string{strings.TrimPrefix(l.Command.Shell, shell.Unchecked)}
	}
	return l.Command.Argv
}

// libraryVariables start the variables that can change which MPI a program gets.
var libraryVariables = []string{"PATH=", "LD_", "PYTHON", "MPI4PY_", "CRAY_MPICH_", "PALS_PMI=", "SLURM_MPI_TYPE="}

// libraryKey is equal for launches that use the same MPI, whatever their other arguments.
func libraryKey(l *launch.Launch, words []string) []string {
	key := slices.DeleteFunc(l.SharedEnv(), func(v string) bool { return !environ.HasAnyPrefix(v, libraryVariables) })
	key = append(key, launcher.ProgramsBehind(words, l.SharedEnv(), l.Cwd)...)
	if l.Image != "" { // an image's programs cannot be seen from outside
		first, _, _ := strings.Cut(words[0], " ")
		key = append(key, first, fmt.Sprint(l.Attempt.StepIndex))
	}
	return key
}

// identify has the sortie binary look at a program from where the program will run, which may be in a container.
func identify(l *launch.Launch, words []string, stated task.Launcher, oneRank bool) (launcher.Choice, error) {
	args := slices.Concat([]string{"--mpi=" + string(stated), "--"}, words)
	choice, err := runIdentify(l, l.Image, args)
	if err == nil && l.Image != "" && choice.Launcher.External() && !choice.HasDaemons() {
		// The scheduler's launcher is on the host, and not in the image.
		choice, err = runIdentify(l, "", slices.Insert(args, 1, "--family="+string(choice.Library.Family)))
	}
	if oneRank {
		choice = choice.ForOneRank()
	}
	return choice, err
}

// identifyTimeout covers a Python that imports mpi4py from a busy file system.
const identifyTimeout = 5 * time.Minute

// runIdentify runs `sortie launch identify` with some arguments.
func runIdentify(l *launch.Launch, image string, args []string) (choice launcher.Choice, err error) {
	self, err := os.Executable()
	if err != nil {
		return choice, err
	}
	files := []uintptr{process.Null()}
	var streams [2]*os.File
	for i := range streams {
		fd, err := unix.MemfdCreate("identify", unix.MFD_CLOEXEC)
		if err != nil {
			return choice, err
		}
		stream := os.NewFile(uintptr(fd), "identify")
		defer stream.Close()
		streams[i] = stream
		files = append(files, uintptr(fd))
	}
	look := l.With(append([]string{self, "launch", "identify"}, args...))
	look.Image = image
	p, _, err := look.Start(&process.Spec{Env: l.SharedEnv(), Files: files})
	if err != nil {
		return choice, err
	}
	defer process.Release(false, p)
	ctx, exited := context.WithTimeout(context.Background(), identifyTimeout)
	defer exited()
	p.Notify(exited)
	if p.Exit() == nil {
		<-ctx.Done()
	}
	read := func(file *os.File) []byte {
		text, _ := io.ReadAll(io.NewSectionReader(file, 0, process.PipeSize))
		return text
	}
	if json.Unmarshal(read(streams[0]), &choice) == nil {
		return choice, nil
	}
	reason := fmt.Sprint("no answer within ", identifyTimeout, "; name its launcher with --mpi")
	if exit := p.Exit(); exit != nil {
		reason = cmp.Or(strings.TrimSpace(string(read(streams[1]))), "`sortie launch identify` "+exit.String())
	}
	return choice, errors.New("cannot find out which MPI it uses: " + reason)
}

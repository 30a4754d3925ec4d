package doctor

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/cli/doctor/survey"
	"github.com/sortie-hpc/sortie/internal/task"
)

const (
	// pullPatience lets each node fetch and unpack an image.
	pullPatience     = 10 * time.Minute
	deadlineVariable = "SORTIE_DEADLINE"
	// anyDirectory is where tasks start when the nodes lack the current one.
	anyDirectory = "/tmp"
)

// image is the container that every task runs in, or "".
func (e *Exam) image() string {
	if e.pool != nil {
		return cmp.Or(e.Container, e.pool.Container)
	}
	return e.Container
}

func (e *Exam) checkContainer(ctx context.Context) Finding {
	if e.image() == "" {
		return found(Skipped, "none is named; try one with --container")
	}
	defer time.AfterFunc(quietWait, func() { e.note("waiting up to %s for %s to start", brief(pullPatience), e.image()) }).Stop()
	r := e.run(ctx, errand{argv: sortieOnNode("--version"), needs: e.everyNode(), limit: pullPatience})
	if !r.passed() {
		return r.fault(e.image() + " does not run").
			next("check the image's name, that it has /bin/sh, and that the pool's setup puts its runtime on PATH")
	}
	return found(OK, "%s runs on every node", e.image())
}

// surveyNodes runs the first task, whose answers the next steps judge.
func (e *Exam) surveyNodes(ctx context.Context) Finding {
	question := survey.Question{
		Paths:     e.placeMarkers(),
		Programs:  slices.Concat([]string{"python3"}, compilers),
		Variables: append([]string{setupVariable, deadlineVariable, tcpExclude, compilerVariable, crayVariable}, reportedVariables...),
		Server:    e.serverAddresses(),
	}
	whole := e.everyNode()
	whole.Exclusive = true
	nodes, r := e.ask(ctx, whole, question)
	if cwd := e.cwd; r.Cause == task.NotStarted && !r.void {
		e.cwd = anyDirectory // checkDirectories reports it
		if nodes, r = e.ask(ctx, whole, question); !r.passed() {
			e.cwd = cwd
		}
	}
	if !r.passed() {
		return r.fault("a task failed").next("check that the nodes see this sortie at the same path, and that the pool's setup and env leave /bin/sh working")
	}
	e.taskEnv = e.readTaskEnv(ctx)
	e.nodes = nodes
	for _, node := range nodes {
		seconds, _ := strconv.ParseInt(node.Variables[deadlineVariable], 10, 64)
		if end := time.Unix(seconds, 0); seconds > 0 && (e.end.IsZero() || end.Before(e.end)) {
			e.end = end
		}
	}
	return found(OK, "one ran on every node")
}

func (e *Exam) checkSetup(context.Context) Finding {
	if e.pool == nil {
		return Finding{}
	}
	if !e.hasSetup() {
		return found(Skipped, "the pool has none")
	}
	_, printed, _ := strings.Cut(e.blockLog(), setupBegins)
	printed, _, _ = strings.Cut(printed, setupEnds)
	for _, node := range e.nodes {
		if failed := strings.TrimSuffix(node.Variables[setupVariable], "; "); failed != "" {
			return found(Fault, "a command failed: %s", failed).with(lastLines(printed)...).
				next("correct it in the pool's setup, or add `|| true` if it may fail")
		}
	}
	return found(OK, "every command succeeded")
}

func (e *Exam) checkHardware(context.Context) Finding {
	var sizes, doubts, lacks groups
	for _, w := range e.workers {
		i := slices.IndexFunc(e.nodes, func(n survey.Node) bool { return n.Host == w.Host })
		node := e.nodes[max(i, 0)] // a container may have a host name of its own
		sizes.add(w.Host, "%s, %s, %s", task.Plural(w.CPUs, "core"), task.FormatBytes(w.Mem), describeGPUs(w, node))
		if node.CPUs < w.CPUs {
			doubts.add(w.Host, "%s offered, but a task can use only %d", task.Plural(w.CPUs, "core"), node.CPUs)
		}
		switch {
		case w.GPUs == 0 && e.pool != nil && e.pool.HasGPUs:
			lacks.add(w.Host, "the pool asks for GPUs, but the worker found none")
		case w.GPUs > node.GPUs:
			doubts.add(w.Host, "%s offered, but a task finds the devices of %d", task.Plural(w.GPUs, "GPU"), node.GPUs)
		}
	}
	switch {
	case !lacks.empty():
		return found(Fault, "%s", &lacks).with(sizes.lines()...).
			next("give the pool's gpus, and check that its partition has them and that the driver is loaded")
	case !doubts.empty():
		return found(Warning, "%s", &sizes).with(doubts.lines()...).
			next("unless that is meant, check the sizes that you gave, and that the launcher hands each worker its whole node")
	}
	return found(OK, "%s", &sizes)
}

func describeGPUs(w api.Worker, node survey.Node) string {
	if w.GPUs == 0 || node.GPUChoice == nil {
		return task.Plural(w.GPUs, "GPU")
	}
	variable, _, _ := strings.Cut(node.GPUChoice[0], "=")
	return task.Plural(w.GPUs, "GPU") + " (chosen by " + variable + ")"
}

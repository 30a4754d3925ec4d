package doctor

import (
	"slices"
	"strconv"
	"strings"
)

const probeMark = "sortie-probe "

// The stages that are not exchanges.
const (
	launching  = "launch"
	startingUp = "startup"
	finalizing = "finalize"
)

// stages are in the order in which the probes go through them.
var stages = []string{launching, startingUp, "small", "large", "barrier", "intercomm", "timing", "threads", finalizing}

var stageWords = map[string]string{
	launching: "while its ranks are launched", startingUp: "in MPI_Init", "small": "at the first small message",
	"large": "at the first large message", "barrier": "in a non-blocking barrier", "intercomm": "in an intercommunicator",
	"timing": "in repeated messages", "threads": "when threads send at once", finalizing: "in MPI_Finalize",
}

// progress is what a built-in probe has printed so far.
type progress struct {
	version, device string
	size            int // of MPI_COMM_WORLD, once a rank has said it
	threadless      bool
	speed           Speed
	// stage is that of the rank that is furthest behind.
	stage string
}

// readProgress reads lines of the form "sortie-probe RANK KEY VALUE". The rank is -1 before MPI_Init.
func readProgress(stdout string, ranks int) (p progress) {
	launched, reached := 0, map[string]int{}
	for line := range strings.Lines(stdout) {
		_, rest, marked := strings.Cut(line, probeMark)
		if !marked || !strings.HasSuffix(line, "\n") {
			continue
		}
		rank, rest, _ := strings.Cut(rest, " ")
		key, value, _ := strings.Cut(strings.Join(strings.Fields(rest), " "), " ")
		switch number, _ := strconv.ParseFloat(value, 64); key {
		case "library":
			p.version, _, _ = strings.Cut(value, ", ")
			launched++
		case "device":
			p.device = value
		case "size":
			p.size, reached[rank] = int(number), slices.Index(stages, startingUp)
		case "stage":
			reached[rank] = max(slices.Index(stages, value), reached[rank])
		case "threadless":
			p.threadless = true
		case "latency":
			p.speed.Latency = number
		case "bandwidth":
			p.speed.Bandwidth = number
		}
	}
	switch {
	case launched < ranks:
		p.stage = launching
	case len(reached) < ranks:
		p.stage = startingUp
	default:
		least := len(stages) - 1
		for _, stage := range reached {
			least = min(least, stage)
		}
		p.stage = stages[least]
	}
	return p
}

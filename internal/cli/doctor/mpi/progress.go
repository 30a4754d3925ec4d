package mpi

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/sortie-hpc/sortie/internal/cli/doctor/report"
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
	launching:   "while its ranks are launched",
	startingUp:  "in MPI_Init",
	"small":     "at the first small message",
	"large":     "at the first large message",
	"barrier":   "in a non-blocking barrier",
	"intercomm": "in an intercommunicator",
	"timing":    "in repeated messages",
	"threads":   "when threads send at once",
	finalizing:  "in MPI_Finalize",
}

// progress is what a built-in probe has printed so far.
type progress struct {
	version, device string
	size            int // of MPI_COMM_WORLD, once a rank has said it
	threadless      bool
	speed           report.Speed
	// stage is the stage of the rank that is furthest behind.
	stage string
}

// readProgress reads lines of the form "sortie-probe RANK KEY VALUE". The rank is -1 before MPI_Init.
func readProgress(stdout string, ranks int) (p progress) {
	launched := 0
	reached := map[string]int{} // by rank, an index into stages
	for line := range strings.Lines(stdout) {
		_, rest, marked := strings.Cut(line, probeMark)
		if !marked || !strings.HasSuffix(line, "\n") {
			continue
		}
		rank, rest, _ := strings.Cut(rest, " ")
		key, value, _ := strings.Cut(strings.Join(strings.Fields(rest), " "), " ")
		number, _ := strconv.ParseFloat(value, 64)
		switch key {
		case "library":
			p.version, _, _ = strings.Cut(value, ", ")
			launched++
		case "device":
			p.device = value
		case "size":
			p.size = int(number)
			reached[rank] = slices.Index(stages, startingUp)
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
		p.stage = stages[slices.Min(slices.Collect(maps.Values(reached)))]
	}
	return p
}

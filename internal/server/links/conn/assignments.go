package conn

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"time"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/server/storage"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

const (
	// maxInputs limits the inputs that travel with one call, and leaves room for the rest of the call's frame.
	maxInputs = wire.MaxFrame - 64<<20
	// readTimeout is how long a disk may refuse a read before the call that needs the data fails.
	readTimeout = 30 * time.Second
	// These are rough sizes in a frame: of an assignment, of the name of a part of its arguments, and of a value.
	assignmentSize, partSize, valueSize = 64, 80, 16
)

// assignments prepares the orders that start attempts for one connection.
type assignments struct {
	files *storage.Files
	log   *log.Logger
	sent  sentSteps
}

// sentSteps has the jobs that a connection has been sent, each with the positions of its steps that were sent.
type sentSteps map[task.JobID]map[int]bool

// complete reads an assignment's function, arguments and inputs from the history, and leaves out the job and the step
// if the worker has had them. It returns about how large the assignment then is.
func (a *assignments) complete(start *protocol.Assignment) (size int) {
	job := start.Task.Job
	if a.sent[job] == nil {
		a.sent[job] = map[int]bool{}
	} else {
		start.Job = nil
	}
	if a.sent[job][start.StepIndex] {
		start.Step = nil
	} else if start.Step.Setup.Stored != 0 || start.Step.Function.Stored != 0 {
		start.Step = new(*start.Step) // the original belongs to the core
		start.Fault = cmp.Or(start.Fault, a.load(&start.Step.Setup), a.load(&start.Step.Function))
		size = len(start.Step.Setup.Data) + len(start.Step.Function.Data)
	}
	if start.Args != nil {
		if start.Args.Stored != 0 {
			start.Args = new(*start.Args)
			start.Fault = cmp.Or(start.Fault, a.load(start.Args))
		}
		size += len(start.Args.Data) + partSize*len(start.Args.Parts)
	}
	size += addInputs(start, a.valuesAt)
	if start.Fault == "" { // a worker does not keep a step that came with a fault, as the step may lack its function
		a.sent[job][start.StepIndex] = true
	}
	return size + assignmentSize
}

// load fills in a value that is in the history, or says why it cannot.
func (a *assignments) load(value *task.Value) (fault string) {
	if value.Stored == 0 {
		return ""
	}
	data, err := readWithRetries(protocol.Ref(value.Stored), a.files.History.Read)
	value.Stored, value.Data = 0, data
	if err != nil {
		return fmt.Sprintf("the server cannot read its function or arguments (%v); submit the call again", err)
	}
	return ""
}

// valuesAt returns nothing if the history is damaged, which fails the call that needs the values.
func (a *assignments) valuesAt(ref protocol.Ref) []task.Value {
	past, err := readWithRetries(ref, a.files.ReadPast)
	if err != nil {
		a.log.Print(err)
		return nil
	}
	return past.Values()
}

// readWithRetries tries again after an error of the file system, which may pass. Damaged data is not tried again.
func readWithRetries[T any](place protocol.Ref, read func(protocol.Ref) (T, error)) (T, error) {
	for waited := time.Duration(0); ; waited += blockedPoll {
		value, err := read(place)
		if _, passing := errors.AsType[*fs.PathError](err); !passing || waited >= readTimeout {
			return value, err
		}
		time.Sleep(blockedPoll)
	}
}

// addInputs gives a call the results of the calls that it depends on, and returns at least their size.
// If no frame could hold those inputs, the call gets the reason instead.
func addInputs(start *protocol.Assignment, valuesAt func(protocol.Ref) []task.Value) (size int) {
	for _, ref := range start.InputRefs {
		values := valuesAt(ref)
		size += valueSize
		for _, value := range values {
			size += valueSize + len(value.Data) + len(value.Blob)
		}
		if size <= maxInputs {
			start.Inputs = append(start.Inputs, values)
		}
	}
	if size <= maxInputs {
		return size
	}
	start.Inputs = nil
	start.Fault = fmt.Sprintf(
		"its small inputs come to %s, over the limit of %s for one call; combine them in several calls first",
		task.FormatBytes(int64(size)), task.FormatBytes(maxInputs))
	return 0
}

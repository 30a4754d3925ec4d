package server

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

const (
	// maxInputs bounds the inputs that travel with one call, and leaves room for the rest of its frame.
	maxInputs = wire.MaxFrame - 64<<20
	// readPatience is how long a disk may refuse a read before the call that needs it fails.
	readPatience = 30 * time.Second
)

// sentSteps is what one connection has been sent of each job.
type sentSteps map[task.JobID]map[int]bool

// complete adds to an assignment what the history has for it, and takes out what the worker has had.
// It returns about how large it then is.
func (s *Server) complete(start *protocol.Assignment, told sentSteps) (size int) {
	if told[start.Task.Job] == nil {
		told[start.Task.Job] = map[int]bool{}
	} else {
		start.Job = nil
	}
	if told[start.Task.Job][start.StepIndex] {
		start.Step = nil
	} else if start.Step.Setup.Stored != 0 || start.Step.Function.Stored != 0 {
		start.Step = new(*start.Step) // the core shares it
		start.Fault = cmp.Or(start.Fault, s.load(&start.Step.Setup), s.load(&start.Step.Function))
		size = len(start.Step.Setup.Data) + len(start.Step.Function.Data)
	}
	if size += 64; start.Args != nil {
		if start.Args.Stored != 0 {
			start.Args = new(*start.Args)
			start.Fault = cmp.Or(start.Fault, s.load(start.Args))
		}
		size += len(start.Args.Data) + 80*len(start.Args.Parts) // a name and its framing
	}
	size += addInputs(start, s.valuesAt)
	if start.Fault == "" { // a worker does not keep a step that came with a fault, as it may lack its function
		told[start.Task.Job][start.StepIndex] = true
	}
	return size
}

// load fills in a value that is in the history, or says why it cannot.
func (s *Server) load(value *task.Value) (fault string) {
	if value.Stored == 0 {
		return ""
	}
	var err error
	place := protocol.Ref(value.Stored)
	value.Stored = 0
	if value.Data, err = readPatiently(place, s.store.Read); err != nil {
		return fmt.Sprintf("the server cannot read its function or arguments (%v); submit the call again", err)
	}
	return ""
}

// valuesAt returns nothing if the history is damaged, which fails the call that wants them.
func (s *Server) valuesAt(ref protocol.Ref) []task.Value {
	past, err := readPatiently(ref, s.readPast)
	if err != nil {
		s.Log.Print(err)
		return nil
	}
	return past.Values()
}

// readPatiently tries again after an error of the file system, which may pass. Damage does not.
func readPatiently[T any](place protocol.Ref, read func(protocol.Ref) (T, error)) (T, error) {
	value, err := read(place)
	for waited := time.Duration(0); err != nil && errors.As(err, new(*fs.PathError)) && waited < readPatience; waited += blockedPoll {
		time.Sleep(blockedPoll)
		value, err = read(place)
	}
	return value, err
}

// addInputs gives a call its inputs, and returns at least their size. If no frame could hold them,
// the call gets the reason instead.
func addInputs(start *protocol.Assignment, valuesAt func(protocol.Ref) []task.Value) (size int) {
	const overhead = 16 // of encoding one value
	for _, ref := range start.InputRefs {
		values := valuesAt(ref)
		size += overhead
		for _, value := range values {
			size += overhead + len(value.Data) + len(value.Blob)
		}
		if size <= maxInputs {
			start.Inputs = append(start.Inputs, values)
		}
	}
	if size <= maxInputs {
		return size
	}
	start.Inputs, start.Fault = nil, fmt.Sprintf(
		"its small inputs come to %s, over the limit of %s for one call; combine them in several calls first",
		task.FormatBytes(int64(size)), task.FormatBytes(maxInputs))
	return 0
}

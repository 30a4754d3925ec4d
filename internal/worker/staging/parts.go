package staging

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/attempt"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/peers"
)

// Each node of an MPI task gets the inputs, and only the lead gives files back. So the other parts send it what their
// ranks have printed, and must not have written to the results.

const (
	pieceSize = 256 << 10
	// partsGrace is how long the lead of an attempt that has failed waits for the next piece.
	partsGrace = 5 * time.Second
)

// piece is some of a part's output file, or with Last the end of all that the part has to say.
type piece struct {
	Output          int
	Data            []byte
	Last, Succeeded bool
}

// reportToLead does not wait for the lead, which may go on running until this part's failure has been reported.
func (f *Files) reportToLead(ending task.Ending) task.Ending {
	a := f.attempt
	if len(f.task.Command.Creates)+len(f.outputFiles) == 0 {
		return ending
	}
	var files []*os.File
	var stray string
	err := a.TryFiles(f.Dir(), func() error {
		stray = f.strayResult()
		for position := range f.outputFiles {
			file, err := os.Open(f.folder.outputFile(position))
			if err != nil {
				return err
			}
			files = append(files, file)
			_ = os.Remove(file.Name()) // if it stays, the user is told
		}
		return nil
	})
	switch {
	case errors.Is(err, attempt.ErrHung):
		return ending
	case err != nil:
		ending = notReturned(a, ending, err)
	case stray != "" && endedWell(ending):
		ending.Cause, ending.ExitCode = task.NotCreated, program.CodeOtherFault
		ending.Reason = fmt.Sprintf("its ranks on %s wrote to %s, but results come back only from the node of rank 0; "+
			"let that rank write them, or run on one node", a.Host.Name, stray)
	}
	if len(f.results)+len(f.outputFiles) > 0 {
		go sendPieces(a, files, ending.Cause == task.Succeeded)
	}
	return ending
}

// strayResult names a result to which this part has written where the lead cannot see it.
func (f *Files) strayResult() string {
	for _, path := range f.results {
		stamp := f.folder.stamp(path)
		if stamp != "" && stamp != f.folder.before[path] && !isClaimed(f.attempt, f.Dir(), path) {
			return path
		}
	}
	return ""
}

// sendPieces gives up when the attempt is acknowledged, as the lead has then ended.
func sendPieces(a *attempt.Attempt, files []*os.File, succeeded bool) {
	ctx := a.Peers.Context()
	buffer := make([]byte, pieceSize)
	for output, file := range files {
		var err error
		for n := 0; err == nil && ctx.Err() == nil; {
			n, err = file.Read(buffer)
			a.Peers.Send(ctx, peers.Lead, peers.Streams, piece{Output: output, Data: buffer[:n]})
		}
		succeeded = succeeded && errors.Is(err, io.EOF)
		_ = file.Close()
	}
	a.Peers.Send(ctx, peers.Lead, peers.Streams, piece{Last: true, Succeeded: succeeded})
}

// gatherParts waits until the other parts have ended, and appends their output to the lead's, part by part.
func (f *Files) gatherParts(ctx context.Context, ending task.Ending) task.Ending {
	a := f.attempt
	received := map[[2]int]*os.File{} // by part and output
	var failure error
	for running := a.Parts() - 1; running > 0; {
		p, part, ok := f.nextPiece(ctx, endedWell(ending))
		switch key := [2]int{part, p.Output}; {
		case !ok:
			running, failure = 0, errors.New("not all of its nodes have sent their output")
		case p.Last:
			running--
			if !p.Succeeded && ending.Cause == task.Succeeded {
				ending.Cause = task.Stopped // the part that failed has the reason
			}
		case failure == nil:
			received[key], failure = f.keepPiece(received[key], p.Data)
		}
	}
	for part := range a.Parts() {
		for output := range f.outputFiles {
			if file := received[[2]int{part, output}]; file != nil {
				failure = cmp.Or(failure, appendTo(f.folder.outputFile(output), file))
			}
		}
	}
	if failure != nil && (endedWell(ending) || len(f.outputFiles) > 0) {
		return notReturned(a, ending, failure)
	}
	return ending
}

// nextPiece waits as long as it takes unless the attempt has failed or is stopped.
func (f *Files) nextPiece(ctx context.Context, patient bool) (p piece, part int, ok bool) {
	a := f.attempt
	if patient {
		p, part, ok = peers.Receive[piece](a.Context(), a.Peers, peers.Streams)
	}
	if ok {
		return p, part, true
	}
	ctx, cancel := context.WithTimeout(ctx, partsGrace)
	defer cancel()
	return peers.Receive[piece](ctx, a.Peers, peers.Streams)
}

// keepPiece writes to a file with no name, which it makes if it is nil.
func (f *Files) keepPiece(file *os.File, data []byte) (_ *os.File, err error) {
	if file == nil {
		file, err = os.CreateTemp(f.folder.root, "")
		if err != nil {
			return nil, err
		}
		_ = os.Remove(file.Name())
	}
	_, err = file.Write(data)
	return file, err
}

// appendTo closes the file that it reads.
func appendTo(path string, from *os.File) error {
	defer from.Close()
	to, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, io.NewSectionReader(from, 0, 1<<62))
	return errors.Join(err, to.Close())
}

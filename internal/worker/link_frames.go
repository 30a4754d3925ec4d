package worker

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
	"github.com/sortie-hpc/sortie/internal/worker/output"
)

const (
	// frameBudget keeps frames short, so that nothing urgent waits long behind data.
	frameBudget = 512 << 10
	// inlineOutput is how much of a stream may travel inside its report.
	inlineOutput = 16 << 10
)

// frame is a batch that is being filled.
type frame struct {
	protocol.FromWorker
	size int
}

func (f *frame) room() int { return max(frameBudget-f.size, 0) }

// fill adds attempts while there is room, and returns those that still have something to send.
func (f *frame) fill(attempts []*attempt, add func(*frame, *attempt) (whole bool)) []*attempt {
	for len(attempts) > 0 && f.room() > 0 {
		a := attempts[0]
		if attempts = attempts[1:]; !add(f, a) {
			return append(attempts, a)
		}
	}
	return attempts
}

// addRecords adds all of some log records, as they must not come after the frame's reports.
// Whenever the frame is full it is written, and starts again empty.
func (f *frame) addRecords(conn io.Writer, all []protocol.Records) error {
	for _, records := range all {
		f.Records = append(f.Records, records)
		f.size += records.Batch.Size()
		if f.room() > 0 {
			continue
		}
		if err := wire.WriteFrame(conn, &f.FromWorker); err != nil {
			return err
		}
		*f = frame{}
	}
	return nil
}

// progress is how much of a long attempt has been sent.
type progress struct {
	offsets    [2]int64
	file       int
	fileOffset int64
	lost       error // why some of its output could not be read
}

func (o *outbox) progressOf(a *attempt) *progress {
	if o.sent[a] == nil {
		o.sent[a] = &progress{}
	}
	return o.sent[a]
}

// addOutput adds chunks until at most keep bytes of each stream are unsent, and reports whether it got there.
func (o *outbox) addOutput(f *frame, a *attempt, keep int64) bool {
	for i := range a.output {
		spool := &a.output[i]
		if spool.Size() <= keep {
			continue
		}
		offset := &o.progressOf(a).offsets[i]
		unsent := spool.Size() - *offset
		if unsent <= keep {
			continue
		}
		part := o.read(a, i, *offset, int(min(unsent, frameBudget)))
		// Whole lines keep the output of several nodes apart for one who follows it.
		if end := bytes.LastIndexByte(part.Data, '\n'); end >= 0 && part.Size() < unsent {
			part.Data = part.Data[:end+1]
		}
		f.Chunks = append(f.Chunks, protocol.Chunk{Attempt: a.Attempt, Stderr: i == 1, Data: part.Data, BeyondLog: part.BeyondLog, Gap: part.Gap})
		f.size += len(part.Data)
		if *offset += part.Size(); unsent-part.Size() > keep {
			return false
		}
	}
	return true
}

// read keeps a stream's length right even if the node's disk fails. The attempt then fails with its report.
func (o *outbox) read(a *attempt, stream int, offset int64, limit int) output.Part {
	part, err := a.output[stream].Read(offset, limit)
	if err != nil {
		copy(part.Data, fmt.Sprintf("\n[sortie: this part of the output was lost: %v]\n", err))
		o.progressOf(a).lost = err
	}
	return part
}

func (o *outbox) addFinished(f *frame, a *attempt) bool {
	inline := int64(inlineOutput)
	if a.output[0].PastLog() || a.output[1].PastLog() {
		inline = 0
	}
	if !o.addOutput(f, a, inline) {
		return false
	}
	report := *a.report
	for a.files != nil && o.progressOf(a).file < len(a.files) {
		if f.room() == 0 {
			return false
		}
		if err := o.addPiece(f, a); err != nil {
			report.Ending.Cause, report.Ending.Reason = task.Exited, "its value was lost on the node: "+err.Error()
			if errors.Is(err, os.ErrNotExist) { // a cleaner of /tmp took it, so the call runs again
				report.Ending.Cause = task.Interrupted
			}
			break
		}
	}
	var offsets [2]int64
	if sent := o.sent[a]; sent != nil {
		offsets = sent.offsets
	}
	report.Product.Stdout.Rest = o.read(a, 0, offsets[0], inlineOutput).Data
	report.Product.Stderr.Rest = o.read(a, 1, offsets[1], inlineOutput).Data
	if sent := o.sent[a]; sent != nil && sent.lost != nil && report.Ending.Cause == task.Succeeded {
		report.Ending.Cause, report.Ending.Reason = task.Exited, "its output was lost on the node: "+sent.lost.Error()
	}
	delete(o.sent, a)
	f.Reports = append(f.Reports, report)
	f.size += 64 + len(report.Product.Stdout.Rest) + len(report.Product.Stderr.Rest)
	for _, value := range report.Product.Values {
		f.size += len(value.Data)
	}
	return true
}

func (o *outbox) addPiece(f *frame, a *attempt) error {
	sent := o.progressOf(a)
	value := a.files[sent.file]
	file, err := os.Open(value.path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if o.piece == nil || f.Pieces != nil {
		o.piece = make([]byte, frameBudget)
	}
	data := o.piece
	n, err := file.ReadAt(data, sent.fileOffset)
	last := errors.Is(err, io.EOF)
	if err != nil && !last {
		return err
	}
	f.Pieces = append(f.Pieces, protocol.Piece{Job: a.Task.Job, Blob: value.blob, Offset: sent.fileOffset, Data: data[:n], Last: last, Size: info.Size()})
	f.size += n
	if sent.fileOffset += int64(n); last {
		sent.file, sent.fileOffset = sent.file+1, 0
	}
	return nil
}

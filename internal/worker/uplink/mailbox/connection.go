package mailbox

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

const (
	// frameBudget keeps frames short, so that an urgent message never waits long behind data.
	frameBudget = 512 << 10
	// inlineOutput is how much of a stream may travel inside its report.
	inlineOutput = 16 << 10
)

// queue is what is to be sent.
type queue struct {
	urgent    protocol.FromWorker // short messages, which all go into the next frame
	finished  []*Entry            // whose reports are due
	streaming []*Entry            // that still run, and have output to send
}

func (q *queue) recalled() *protocol.Recalled {
	if q.urgent.Recalled == nil {
		q.urgent.Recalled = &protocol.Recalled{}
	}
	return q.urgent.Recalled
}

// Connection turns the mailbox's messages into the frames of one connection. It works in two steps, because reading
// output and values may wait for a disk. [Connection.Take] only moves lists, and belongs under the lock that guards
// the mailbox. [Connection.Write] does the reading, and needs no lock.
type Connection struct {
	due     queue // the mailbox adds to it
	writing bool  // the last Take found something

	// Only the caller of Take and Write uses the rest.
	taken   queue
	records []protocol.Records
	size    int // of the frame that is being filled, which is taken.urgent
	sent    map[*Entry]*progress
	buffer  []byte // for the first piece of each frame
}

// progress is how much of an attempt has been sent. An attempt that fits into its report has none.
type progress struct {
	offsets     [2]int64
	value       int
	valueOffset int64
	lost        error // why some of the output could not be read
}

// Take gathers what is due, and reports whether there is anything to write. The records are the log records that this
// connection has not had. They must include all that the calls logged whose reports are due.
func (c *Connection) Take(records []protocol.Records) bool {
	streaming := append(c.taken.streaming, c.due.streaming...)
	c.taken = queue{
		urgent:    c.due.urgent,
		finished:  append(c.taken.finished, c.due.finished...),
		streaming: slices.DeleteFunc(streaming, func(e *Entry) bool { return e.report != nil }),
	}
	c.due = queue{}
	c.records = records
	c.writing = isUrgent(&c.taken.urgent) || c.Unfinished() || len(records) > 0
	return c.writing
}

func isUrgent(f *protocol.FromWorker) bool {
	return f.Hello != nil || f.Leaving || f.Recalled != nil || f.Unkillable != nil ||
		f.Signals != nil || f.Stacks != nil || f.Ready != nil || f.Values != nil
}

// Unfinished reports whether some of what was taken did not fit into the frames that were written.
func (c *Connection) Unfinished() bool { return len(c.taken.finished)+len(c.taken.streaming) > 0 }

// Write passes one frame to send, or several if there are many log records. The frame is used again, so a sender
// that keeps it must copy the struct, and the data of its pieces.
func (c *Connection) Write(send func(*protocol.FromWorker) error) error {
	c.size = 0
	frame := &c.taken.urgent
	// All records go first, as none may arrive after the report of the call that logged it.
	for _, records := range c.records {
		frame.Records = append(frame.Records, records)
		c.size += records.Batch.Size()
		if c.size < frameBudget {
			continue
		}
		if err := send(frame); err != nil {
			return err
		}
		*frame = protocol.FromWorker{}
		c.size = 0
	}
	c.taken.finished = c.fill(c.taken.finished, c.addFinished)
	c.taken.streaming = c.fill(c.taken.streaming, func(e *Entry) bool { return c.addOutput(e, 0) })
	return send(frame)
}

// fill adds attempts while the frame has room, and returns those that still have something to send.
// An attempt that does not fit goes to the back, so that one long output holds up no other report.
func (c *Connection) fill(entries []*Entry, add func(*Entry) (whole bool)) []*Entry {
	for len(entries) > 0 && c.size < frameBudget {
		whole := add(entries[0])
		if !whole {
			return append(entries[1:], entries[0])
		}
		entries = entries[1:]
	}
	return entries
}

func (c *Connection) progressOf(e *Entry) *progress {
	if c.sent[e] == nil {
		c.sent[e] = &progress{}
	}
	return c.sent[e]
}

// addOutput adds a chunk of each stream that has more than keep bytes unsent, and reports whether that was enough.
func (c *Connection) addOutput(e *Entry, keep int64) bool {
	for stream := range 2 {
		size := e.Output.Size(stream)
		if size <= keep {
			continue
		}
		offset := &c.progressOf(e).offsets[stream]
		unsent := size - *offset
		if unsent <= keep {
			continue
		}
		chunk := c.read(e, stream, *offset, int(min(unsent, frameBudget)))
		// Whole lines keep the output of several nodes apart for a user who follows it.
		if end := bytes.LastIndexByte(chunk.Data, '\n'); end >= 0 && int64(len(chunk.Data)) < unsent {
			chunk.Data = chunk.Data[:end+1]
		}
		chunk.Attempt = e.Held.Attempt
		chunk.Stderr = stream == 1
		c.taken.urgent.Chunks = append(c.taken.urgent.Chunks, chunk)
		c.size += len(chunk.Data)
		*offset += chunk.Gap + int64(len(chunk.Data))
		if size-*offset > keep {
			return false
		}
	}
	return true
}

// read keeps a stream's length right even if the node's disk fails. The attempt's report then says that it failed.
func (c *Connection) read(e *Entry, stream int, offset int64, limit int) protocol.Chunk {
	chunk, err := e.Output.Read(stream, offset, limit)
	if err != nil {
		copy(chunk.Data, fmt.Sprintf("\n[sortie: this part of the output was lost: %v]\n", err))
		c.progressOf(e).lost = err
	}
	return chunk
}

// addFinished adds an attempt's output, then its large values, and then its report. It reports whether all that fitted.
func (c *Connection) addFinished(e *Entry) bool {
	if e.Output != nil && !c.addOutput(e, inlineLimit(e.Output)) {
		return false
	}
	report := *e.report
	ending := &report.Ending
	for e.values != nil && c.progressOf(e).value < len(e.values) {
		if c.size >= frameBudget {
			return false
		}
		if err := c.addPiece(e); err != nil {
			ending.Cause, ending.Reason = task.Exited, "its value was lost on the node: "+err.Error()
			if errors.Is(err, fs.ErrNotExist) { // a cleaner of /tmp has removed the file, so the call runs again
				ending.Cause = task.Interrupted
			}
			break
		}
	}
	if e.Output != nil {
		c.addRest(e, &report)
	}
	delete(c.sent, e)
	c.taken.urgent.Reports = append(c.taken.urgent.Reports, report)
	c.size += 64 + len(report.Product.Stdout.Rest) + len(report.Product.Stderr.Rest)
	for _, value := range report.Product.Values {
		c.size += len(value.Data)
	}
	return true
}

func inlineLimit(output Output) int64 {
	if output.PastLog() {
		return 0
	}
	return inlineOutput
}

// addRest puts the unsent end of each stream into the report.
func (c *Connection) addRest(e *Entry, report *protocol.Report) {
	var offsets [2]int64
	if sent := c.sent[e]; sent != nil {
		offsets = sent.offsets
	}
	report.Product.Stdout.Rest = c.read(e, 0, offsets[0], inlineOutput).Data
	report.Product.Stderr.Rest = c.read(e, 1, offsets[1], inlineOutput).Data
	ending := &report.Ending
	if sent := c.sent[e]; sent != nil && sent.lost != nil && ending.Cause == task.Succeeded {
		ending.Cause, ending.Reason = task.Exited, "its output was lost on the node: "+sent.lost.Error()
	}
}

func (c *Connection) addPiece(e *Entry) error {
	sent := c.progressOf(e)
	frame := &c.taken.urgent
	if c.buffer == nil || frame.Pieces != nil {
		c.buffer = make([]byte, frameBudget)
	}
	piece, err := e.values[sent.value].ReadPiece(sent.valueOffset, c.buffer)
	if err != nil {
		return err
	}
	frame.Pieces = append(frame.Pieces, piece)
	c.size += len(piece.Data)
	sent.valueOffset += int64(len(piece.Data))
	if piece.Last {
		sent.value++
		sent.valueOffset = 0
	}
	return nil
}

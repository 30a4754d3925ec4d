package sim

import (
	"time"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/codec"
)

// fullOutput is what each part of an attempt has printed when it succeeds.
const fullOutput = "Pack my box\nwith five dozen\nliquor jugs."

// printed is how many bytes of [fullOutput] a part has printed to stdout. It is a [mailbox.Output].
type printed int64

func (p *printed) Size(stream int) int64 { return [2]int64{int64(*p), 0}[stream] }

func (p *printed) PastLog() bool { return false }

func (p *printed) Read(stream int, offset int64, _ int) (protocol.Chunk, error) {
	return protocol.Chunk{Data: []byte(fullOutput[offset:p.Size(stream)])}, nil
}

// printDuring has a part print some of its output while it runs. The rest travels with its report.
func (k *worker) printDuring(p *part, duration time.Duration) {
	for range k.rand.IntN(3) {
		k.whileRunning(p, k.within(duration), func() {
			p.printed += printed(k.rand.IntN(len(fullOutput) / 2))
			k.mailbox.StreamDue(&p.entry)
		})
	}
}

// checkOutput requires that the history has all the output of a task that is done, once and in order.
func (w *world) checkOutput(id task.ID, last protocol.Ref) {
	var past core.Past
	err := codec.Decode(w.disk.history[last-1], &past)
	w.require(err == nil, "the last attempt of task %v does not decode: %v", id, err)
	for _, product := range past.Products {
		var output []byte
		for _, chunk := range product.Stdout.Chunks {
			output = append(output, w.disk.history[chunk.Ref-1]...)
		}
		output = append(output, product.Stdout.Rest...)
		w.require(string(output) == fullOutput, "task %v is done, and its output is %q", id, output)
	}
}

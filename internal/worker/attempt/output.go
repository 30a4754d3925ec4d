package attempt

import (
	"fmt"
	"time"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/worker/output"
)

// Output holds an attempt's stdout and stderr until the server has them safe. It is a [mailbox.Output].
type Output [2]output.Spool

// Size counts the bytes of a stream.
func (o *Output) Size(stream int) int64 { return o[stream].Size() }

// PastLog reports whether a live stream has outgrown its log.
func (o *Output) PastLog() bool { return o[0].PastLog() || o[1].PastLog() }

// Full reports whether the reader of live output is behind, so that the task should wait.
func (o *Output) Full() bool { return o[0].Full() || o[1].Full() }

// Read returns up to limit bytes of a stream, from an offset.
func (o *Output) Read(stream int, offset int64, limit int) (protocol.Chunk, error) {
	return o[stream].Read(offset, limit)
}

// Tell adds a line of sortie's own to the attempt's stderr, while the attempt has no processes.
func (a *Attempt) Tell(text string) {
	fmt.Fprintln(&a.Output[1], "sortie:", text)
	a.Host.Link.Printed(&a.Mail, len(text))
}

// ResetSilence notes that the attempt has just printed something, if it has a limit on silence.
func (a *Attempt) ResetSilence() {
	if a.Step.Silence > 0 {
		a.lastOutput.Store(new(time.Now()))
	}
}

// SilentFor is the time since [Attempt.ResetSilence].
func (a *Attempt) SilentFor() time.Duration { return time.Since(*a.lastOutput.Load()) }

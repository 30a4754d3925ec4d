package protocol

import (
	"fmt"

	"github.com/sortie-hpc/sortie/internal/task"
)

// Omission returns the line that replaces the bytes which were left out of a log.
func Omission(bytes int64) string {
	return fmt.Sprintf("[sortie: %s of output left out here; raise --max-output to keep it]\n", task.FormatBytes(bytes))
}

// Chunk is output of an attempt. On each connection, each stream is sent in order from its start.
type Chunk struct {
	Attempt AttemptID `cbor:"1,keyasint"`
	Stderr  bool      `cbor:"2,keyasint,omitempty"`
	Data    []byte    `cbor:"4,keyasint"`
	// BeyondLog says that the stream's log is full, so Data is only for a live reader. Gap counts such bytes that the
	// reader already has and the worker has dropped.
	BeyondLog bool  `cbor:"5,keyasint,omitempty"`
	Gap       int64 `cbor:"6,keyasint,omitempty"`
}

// OutputRead tells a worker how many bytes of an attempt's stdout and stderr a live reader has received.
type OutputRead struct {
	Attempt AttemptID `cbor:"1,keyasint"`
	Offsets [2]int64  `cbor:"2,keyasint"`
}

// Piece is part of a blob that a call returned. Pieces come in order, before the call's report.
type Piece struct {
	Job    task.JobID `cbor:"1,keyasint"`
	Blob   string     `cbor:"2,keyasint"`
	Offset int64      `cbor:"3,keyasint"`
	Data   []byte     `cbor:"4,keyasint"`
	Last   bool       `cbor:"5,keyasint,omitempty"`
	Size   int64      `cbor:"6,keyasint,omitempty"` // of the whole blob
}

package protocol

import (
	"fmt"

	"github.com/sortie-hpc/sortie/internal/task"
)

// Product is what one worker's part of an attempt made.
type Product struct {
	Stdout Stream       `cbor:"1,keyasint,omitzero"`
	Stderr Stream       `cbor:"2,keyasint,omitzero"`
	Values []task.Value `cbor:"3,keyasint,omitempty"`
	// OtherFiles says how a call with an [Assignment.FirstBegan] may have had other files than it had at that time.
	// It goes on from the task's name, as in "reads x, which has changed".
	OtherFiles string `cbor:"65,keyasint,omitempty"`
}

// Stream is output: the chunks that were sent while the attempt ran, and then the rest.
type Stream struct {
	Chunks []StoredChunk `cbor:"1,keyasint,omitempty"`
	Rest   []byte        `cbor:"2,keyasint,omitempty"`
	// Omitted counts the bytes that the worker left out between the head and the tail.
	Omitted int64 `cbor:"3,keyasint,omitempty"`
}

// Size counts the stream's bytes, with its gaps.
func (s Stream) Size() int64 {
	size := int64(len(s.Rest))
	for _, chunk := range s.Chunks {
		size += int64(chunk.Size)
	}
	return size
}

// StoredChunk is some output in the history.
type StoredChunk struct {
	_    struct{} `cbor:",toarray"`
	Ref  Ref
	Size int
	// Unstored holds bytes that are on their way to a live reader and are not in the history. Ref is then 0.
	Unstored []byte `cbor:"-"`
}

// IsGap reports whether the chunk stands for bytes that a live reader has had, and that were not kept.
func (c StoredChunk) IsGap() bool { return c.Ref == 0 && c.Unstored == nil }

// Report is how one worker's part of an attempt ended.
type Report struct {
	Attempt AttemptID   `cbor:"1,keyasint"`
	Ending  task.Ending `cbor:"2,keyasint"`
	Product Product     `cbor:"3,keyasint"`
}

// Recalled answers a recall. Returned lists the attempts that had not started, and Kept those that had.
type Recalled struct {
	Returned []AttemptID `cbor:"1,keyasint,omitempty"`
	Kept     []AttemptID `cbor:"2,keyasint,omitempty"`
}

// Ready says that a service's port is open or, with an empty Endpoint, that the port has closed. A worker repeats it on
// each new connection.
type Ready struct {
	Attempt  AttemptID     `cbor:"Attempt"`
	Endpoint task.Endpoint `cbor:"Endpoint"`
}

// Closed reports whether the service has stopped listening.
func (r *Ready) Closed() bool { return r.Endpoint.Port == 0 && r.Endpoint.Host == "" }

// Changes reports whether the news differs from the known endpoint, which is nil for a service that is not ready.
func (r *Ready) Changes(known *task.Endpoint) bool {
	if known == nil {
		return !r.Closed()
	}
	return known.Address() != r.Endpoint.Address()
}

// Unkillable is a process that still exists after SIGKILL, usually because it waits for a hung file system. It keeps
// its attempt's cores. The journal does not record it, because the worker reports it on each new connection.
type Unkillable struct {
	PID     int    `cbor:"1,keyasint"`
	Command string `cbor:"2,keyasint"`
	Held    `cbor:"3,keyasint"`
}

// DescribeUnkillable names the processes that one attempt has left.
func DescribeUnkillable(group []Unkillable, host string) string {
	text := fmt.Sprintf("process %d (%s) on %s cannot be killed", group[0].PID, group[0].Command, host)
	if len(group) > 1 {
		text += fmt.Sprintf(", nor can %d more", len(group)-1)
	}
	return text
}

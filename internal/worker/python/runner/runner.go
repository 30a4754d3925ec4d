package runner

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/system/process"
)

// Runner runs calls one at a time, in the order offered. It is for one goroutine at a time, except
// that another may [Runner.TakeBack] during a [Runner.Collect]. None of its methods blocks.
type Runner struct {
	Process *process.Process
	// Results is the descriptor to watch for [Runner.Collect].
	Results int
	// Calls wait as messages in a socket. The worker keeps the runner's end too, to take them back.
	calls, theirCalls int
	// The worker answers the runner's requests for files through a pipe of its own, as calls may wait in the socket.
	files, theirFiles *os.File
	folder            string // in which it writes its files
	unread            []byte
	scratch           []byte
}

func newRunner(folder string) (r *Runner, theirResults int, err error) {
	calls, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, 0, err
	}
	ours, theirs, err := process.Pipe()
	if err != nil {
		return nil, 0, errors.Join(err, unix.Close(calls[0]), unix.Close(calls[1]))
	}
	r = &Runner{calls: calls[0], theirCalls: calls[1], Results: ours, folder: folder, scratch: make([]byte, 64<<10)}
	r.theirFiles, r.files, err = os.Pipe()
	if err != nil {
		process.Close(calls[0], calls[1], ours, theirs)
		return nil, 0, err
	}
	return r, theirs, nil
}

// Details is the part of a call that is usually the same from one to the next.
// Its paths are of files on this node.
type Details struct {
	Function string   `json:"function,omitempty"`
	Args     string   `json:"args,omitempty"`   // in place of Call.Args
	Parts    []string `json:"parts,omitempty"`  // to which the arguments refer
	Inputs   string   `json:"inputs,omitempty"` // JSON: each input's values, as {"data"}, {"blob": path} or {"kept"}
	Time     float64  `json:"time,omitempty"`   // the limit in seconds
	End      int64    `json:"end,omitempty"`    // of the worker's block, in Unix time
	Keep     bool     `json:"keep,omitempty"`   // the runner may keep the value for its next call
	// FirstBegan, in Unix time, has a new runner look out for files that have changed since. See _node/other_files.py.
	FirstBegan float64 `json:"first_began,omitempty"`
}

// Encode prepares the details for a [Call].
func (d Details) Encode() []byte {
	encoded, _ := json.Marshal(d) // strings and finite numbers cannot fail
	return encoded
}

// Call is one call as a runner takes it.
type Call struct {
	Attempt protocol.AttemptID
	Index   int64
	Number  int
	Details []byte
	Args    []byte
}

var order = binary.LittleEndian

// Offer queues a call, and reports whether there was room. There is always room for the first.
func (r *Runner) Offer(c *Call) bool {
	message := order.AppendUint64(r.scratch[:0], uint64(c.Attempt))
	message = order.AppendUint64(message, uint64(c.Index))
	message = order.AppendUint32(message, uint32(c.Number))
	message = order.AppendUint32(message, uint32(len(c.Details)))
	message = append(append(message, c.Details...), c.Args...)
	return unix.Send(r.calls, message, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL) == nil
}

// TakeBack empties the queue, and returns the calls that the runner will now never see.
// The runner may take one from between them meanwhile.
func (r *Runner) TakeBack() []protocol.AttemptID {
	var taken []protocol.AttemptID
	var id [8]byte // the socket drops the rest of a message
	for {
		if n, _, _ := unix.Recvfrom(r.theirCalls, id[:], unix.MSG_DONTWAIT); n <= 0 {
			return taken
		}
		taken = append(taken, protocol.AttemptID(order.Uint64(id[:])))
	}
}

// Result is how a call ended.
type Result struct {
	Attempt protocol.AttemptID
	CPUTime time.Duration
	PeakMem int64
	Ended   time.Time
	Raised  bool
	Summary string // of the exception
	// OtherFiles answers [Details.FirstBegan], for a call that has not raised.
	OtherFiles string
	// SuitsPreload says that a rank could have come from a parent that was started with [Preload].
	SuitsPreload bool
	// The pickle is in Value or, if large, in a File that the caller must remove.
	Value []byte
	File  string
	// A still larger pickle has a Size. With WantsFile the call has not ended: its runner waits for [Runner.GiveFile],
	// and then reports InGivenFile. With Kept the pickle has stayed in the runner.
	Size                         int64
	WantsFile, InGivenFile, Kept bool
}

const (
	resultHeader = 41
	raised       = 1
	inFile       = 2
	suitsPreload = 4
	wantsFile    = 8
	inGivenFile  = 16
	kept         = 32
)

// Preload makes a [Parent] import NumPy, for ranks of one thread. See _node/preload.py.
var Preload = []string{"SORTIE_PRELOAD=1", "OMP_NUM_THREADS=1"}

// Collect returns the results that have arrived. Closed says that there will be no more.
func (r *Runner) Collect() (results []Result, closed bool) {
	for {
		n, err := unix.Read(r.Results, r.scratch)
		r.unread = append(r.unread, r.scratch[:max(n, 0)]...)
		closed = n == 0 && err == nil
		if n < len(r.scratch) {
			break
		}
	}
	rest := r.unread
	for len(rest) >= resultHeader {
		flags, summaryEnd := rest[24], resultHeader+int(order.Uint32(rest[33:]))
		end := summaryEnd + int(order.Uint32(rest[37:]))
		if len(rest) < end {
			break
		}
		result := Result{
			Attempt: protocol.AttemptID(order.Uint64(rest)),
			CPUTime: time.Duration(order.Uint64(rest[8:])), PeakMem: int64(order.Uint64(rest[16:])),
			Ended:  time.Unix(0, int64(order.Uint64(rest[25:]))),
			Raised: flags&raised != 0, Summary: string(rest[resultHeader:summaryEnd]),
			SuitsPreload: flags&suitsPreload != 0,
			WantsFile:    flags&wantsFile != 0, InGivenFile: flags&inGivenFile != 0, Kept: flags&kept != 0,
		}
		if !result.Raised {
			result.Summary, result.OtherFiles = "", result.Summary
		}
		if flags&(wantsFile|inGivenFile|kept) != 0 && end-summaryEnd == 8 {
			result.Size = int64(order.Uint64(rest[summaryEnd:]))
		} else if flags&inFile != 0 {
			result.File = string(rest[summaryEnd:end])
		} else {
			result.Value = slices.Clone(rest[summaryEnd:end])
		}
		results, rest = append(results, result), rest[end:]
	}
	r.unread = append(r.unread[:0], rest...)
	return results, closed
}

// Close frees the runner's descriptors. Release its Process too.
func (r *Runner) Close() {
	process.Close(r.calls, r.theirCalls, r.Results)
	_, _ = r.files.Close(), r.theirFiles.Close()
}

package protocol

import (
	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core/placement"
)

// Identity is what a worker says about itself.
type Identity struct {
	Token string `cbor:"Token"` // random, and new for each worker process
	Host  string `cbor:"Host"`
	Node  string `cbor:"Node"` // the scheduler's name for the host, inside an allocation
	PID   int    `cbor:"PID"`
	Birth uint64 `cbor:"Birth"` // the process's start time, because pids are reused
	// Local numbers the workers that the server starts on its own host, from 1.
	Local int `cbor:"Local"`
	// Tag names the block that the server asked for, and Allocation the scheduler's job, if there is one.
	Tag        string         `cbor:"Tag"`
	Allocation string         `cbor:"Allocation"`
	Size       placement.Size `cbor:"Size"`
	// FirstPort is the first of a range of free ports, one for each core.
	FirstPort int `cbor:"FirstPort"`
	// PeerAddresses and PeerPort are where other workers reach this one. See [api.Peer].
	PeerAddresses []string `cbor:"PeerAddresses,omitempty"`
	PeerPort      int      `cbor:"PeerPort,omitempty"`
	// Socket is the path of the Unix socket through which processes on the worker's host reach its tasks.
	Socket string `cbor:"Socket,omitempty"`
	// OwnEnv says that the worker shares no files with those who submit tasks.
	OwnEnv bool `cbor:"OwnEnv,omitempty"`
	// SetupFailure is only in workers that format 1 kept, and the migration clears it.
	SetupFailure string `cbor:"SetupFailure,omitempty"`
}

// Peer says how to reach the worker.
func (i *Identity) Peer() api.Peer {
	return api.Peer{Token: i.Token, Host: i.Host, Addresses: i.PeerAddresses, Port: i.PeerPort}
}

// Hello is a worker's first message on each connection.
type Hello struct {
	Identity
	// Held lists, by rising id, the attempts that the worker has started and the server has not acknowledged.
	Held []Held `cbor:"Held"`
	// Dial rises with each of the worker's connections.
	Dial uint64 `cbor:"Dial"`
}

// Welcome answers a [Hello].
type Welcome struct {
	// Stale lists the attempts that the server has given up. The worker ends them before it starts anything.
	Stale []AttemptID
}

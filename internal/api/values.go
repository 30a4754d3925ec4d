package api

import "github.com/sortie-hpc/sortie/internal/task"

// Peer says how to reach a worker's own port.
type Peer struct {
	// Token is the worker's, so that another process on that port is not taken for it.
	Token     string   `json:"token" cbor:"Token"`
	Host      string   `json:"host" cbor:"Host"`
	Addresses []string `json:"addresses,omitempty" cbor:"Addresses,omitempty"` // the most promising first
	// Port is 0 if only the server's relay reaches the worker.
	Port int `json:"port,omitempty" cbor:"Port,omitempty"`
}

// Release says what a job's client will never name again. The server keeps each until no call needs it.
type Release struct {
	// Futures are tasks, finished or not, whose values the client will neither fetch nor pass to a further call.
	Futures []task.Ordinal `json:"futures,omitempty"`
	// Blobs were uploaded by the client, which will not upload these names again.
	Blobs []string `json:"blobs,omitempty"`
	// All releases every future and blob of the job. A client says so when it leaves a job that it has not detached.
	All bool `json:"all,omitempty"`
}

// Located says where a finished call's values are now. If they are being made again, it has only Waiting. If they are
// lost for good, it has only Failure.
type Located struct {
	Values []task.Value `json:"values,omitempty"`
	// Holders lists, for each value, the workers that have it. A value with none is in the cluster's directory.
	Holders [][]Peer `json:"holders,omitempty"`
	Waiting string   `json:"waiting,omitempty"`
	Failure string   `json:"failure,omitempty"`
}

package protocol

import (
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/task"
)

// RecordsTimeout is how long calls that log are held back for a script or a server that is away.
// It covers a restart. After it they go on, and their records are dropped.
const RecordsTimeout = 30 * time.Second

// Records are log records, which come before the reports of their calls.
// Each connection starts from the first that no [RecordsRead] has covered.
type Records struct {
	Job   task.JobID  `cbor:"1,keyasint"`
	Batch api.Records `cbor:"2,keyasint"`
}

// RecordsRead says that a stream's records before End have been read, or never will be.
type RecordsRead struct {
	Job    task.JobID `cbor:"1,keyasint"`
	Stream uint64     `cbor:"2,keyasint"`
	End    uint64     `cbor:"3,keyasint"`
}

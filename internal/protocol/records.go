package protocol

import (
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/task"
)

// RecordsTimeout is how long a call that logs is held back while its script or the server is away. That is long enough
// for a restart. Afterwards the call goes on, and its log records are dropped.
const RecordsTimeout = 30 * time.Second

// Records are Python log records. They are sent before the reports of their calls. A new connection starts from the
// first record that no [RecordsRead] has covered.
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

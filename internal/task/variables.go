package task

// These variables tell a client which task it runs in, together with SORTIE_JOB.
const (
	// OrdinalVariable is absent in an executor's job, whose runners outlive their calls. In such a job, SORTIE_INDEX is
	// the ordinal.
	OrdinalVariable = "SORTIE_ORDINAL"
	// OwnDirVariable names the task's cluster even after the task has pointed SORTIE_DIR at another.
	OwnDirVariable = "SORTIE_OWN_DIR"
)

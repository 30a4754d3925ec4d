package task

// Stdin says what a job's tasks get of the submitter's standard input, when that is a file, a pipe or similar.
type Stdin struct {
	// Withheld says that the tasks get none of the input, because there are several tasks or the submitter has not
	// stayed. A task that reads the input then fails.
	Withheld bool `json:"withheld,omitempty"`
	// File is set for a regular file. A node that sees the same file opens it directly.
	File *StdinFile `json:"file,omitempty"`
}

// StdinFile identifies a file as it was when the job was submitted, and the offset at which the input starts.
type StdinFile struct {
	Path     string  `json:"path"`
	Inode    uint64  `json:"inode"`
	Size     int64   `json:"size"`
	Modified Instant `json:"modified"`
	Offset   int64   `json:"offset"`
}

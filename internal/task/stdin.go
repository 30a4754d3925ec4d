package task

// Stdin says what a job's tasks get of a standard input that is a file, a pipe or the like.
type Stdin struct {
	// Withheld says that they get none of it, as they are several or were submitted. One that reads then fails.
	Withheld bool `json:"withheld,omitempty"`
	// File is set for a regular file, which a node that has the very same one opens for itself.
	File *StdinFile `json:"file,omitempty"`
}

// StdinFile identifies a file as it was at the submission, and the place at which the input starts.
type StdinFile struct {
	Path     string  `json:"path"`
	Inode    uint64  `json:"inode"`
	Size     int64   `json:"size"`
	Modified Instant `json:"modified"`
	Offset   int64   `json:"offset"`
}

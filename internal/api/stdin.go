package api

// StdinRequest says that a task has read so much of its standard input, and asks for what follows.
type StdinRequest struct {
	Offset int64
}

// StdinPiece answers a [StdinRequest]. With no data and no fault, it is the end of the input.
type StdinPiece struct {
	Offset int64
	Data   []byte
	Fault  string // why the input cannot be had from this offset
	Source string // random, and new for each `run`
}

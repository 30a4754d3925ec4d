package api

import "errors"

// StdinRequest says that a task has read its standard input up to Offset, and asks for what follows.
type StdinRequest struct {
	Offset int64
}

// StdinPiece answers a [StdinRequest]. A piece with no Data and no Fault marks the end of the input.
type StdinPiece struct {
	Offset int64
	Data   []byte
	Fault  string // why the input cannot be had from this offset
	Source string // random, and new for each `run`
}

// ErrStdinGone is the fault of a task that has outlived the `run` which held its input.
var ErrStdinGone = errors.New("the input was lost when the `sortie run` that started the task ended; " +
	"run the whole command again")

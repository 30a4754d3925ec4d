package output

import (
	"bytes"
)

// longestLine bounds the unfinished line that is held back. It is the size of a pipe.
const longestLine = 64 << 10

// LineBuffer holds back an unfinished line, so that the lines of different ranks never mix.
type LineBuffer struct{ rest []byte }

// Complete returns the lines that data completes. A carriage return ends one too, for progress
// bars, and so does reaching longestLine.
func (b *LineBuffer) Complete(data []byte) []byte {
	all := append(b.rest, data...)
	end := bytes.LastIndexAny(all, "\n\r") + 1
	if len(all)-end >= longestLine {
		end = len(all)
	}
	b.rest = bytes.Clone(all[end:])
	return all[:end]
}

// Rest returns the unfinished line.
func (b *LineBuffer) Rest() []byte { return b.rest }

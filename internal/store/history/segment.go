package history

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/sortie-hpc/sortie/internal/protocol"
)

// headerSize covers an entry's length and checksum.
const headerSize = 8

func checksum(entry []byte) uint32 { return crc32.Checksum(entry, crc32.MakeTable(crc32.Castagnoli)) }

// segment is one file of a [Store], named NUMBER-EPOCH.seg. In format 1 it is NUMBER.seg, and its epoch counts as 0.
type segment struct {
	number protocol.Segment
	epoch  uint32

	// The rest is used only for segments that this server writes. Pending holds whole entries, which belong in the file
	// from the offset start.
	start   int64
	pending []byte
	// written is how much of pending is safe after a write that ran out of room. Only the writer uses it.
	written int
}

func (g *segment) name() string {
	if g.epoch == 0 {
		return fmt.Sprintf("%06d.seg", g.number)
	}
	return fmt.Sprintf("%06d-%d.seg", g.number, g.epoch)
}

// parseName returns nil for a file that is no segment.
func parseName(name string) *segment {
	g := &segment{}
	_, _ = fmt.Sscanf(name, "%d-%d", &g.number, &g.epoch)
	if g.name() != name {
		return nil
	}
	return g
}

func (g *segment) size() int64 { return g.start + int64(len(g.pending)) }

func (g *segment) append(entry []byte) protocol.Ref {
	place := g.number.At(g.size())
	g.pending = binary.BigEndian.AppendUint32(g.pending, uint32(len(entry)))
	g.pending = binary.BigEndian.AppendUint32(g.pending, checksum(entry))
	g.pending = append(g.pending, entry...)
	return place
}

// fromMemory returns nil unless the entry is pending.
func (g *segment) fromMemory(offset int64) []byte {
	if offset < g.start || offset >= g.size() {
		return nil
	}
	entry := g.pending[offset-g.start:]
	return slices.Clone(entry[headerSize:][:binary.BigEndian.Uint32(entry)])
}

func (g *segment) release(bytes int) {
	g.start, g.written = g.start+int64(bytes), 0
	g.pending = g.pending[:copy(g.pending, g.pending[bytes:])]
	if len(g.pending) == 0 {
		g.pending = nil // there may be many segments, and most are never appended to again
	}
}

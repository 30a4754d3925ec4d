package journal

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"math"
)

// Version is the format that this package writes, and the newest that it reads.
const Version = 2

// A file is a header, the frames of the snapshot, and a frame for each commit. A snapshot goes on
// in the next frame for as long as its frames have exactly [snapshotPart] bytes.
// Numbers are 32-bit little-endian, and sums are CRC-32C.
//
//	header: magic, version, salt, sum of those
//	frame:  mark, length, sum of the payload, seal, payload
//
// The header keeps this shape in every version, so that a newer file can be told from a damaged one.
const (
	fileMagic       = "sortie-j"
	fileHeaderSize  = 20
	frameMark       = "\xf5sj\n"
	frameHeaderSize = 16
	maxPayload      = math.MaxUint32
)

// snapshotPart is a variable only so that a test need not write a gigabyte.
var snapshotPart = 1 << 30

var le = binary.LittleEndian

// sum builds the CRC table on first use, because most commands never need it.
func sum(data []byte) uint32 { return crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)) }

// seal is the checksum of a frame's header. It covers the file's salt and the frame's offset too. So neither a frame
// that is quoted inside a payload, nor a disk block left from an older file, can pass for a frame.
func seal(salt uint32, offset int64, lengthAndSum []byte) uint32 {
	sealed := le.AppendUint32(make([]byte, 0, 20), salt)
	sealed = le.AppendUint64(sealed, uint64(offset))
	return sum(append(sealed, lengthAndSum...))
}

func fileHeader(version, salt uint32) []byte {
	header := le.AppendUint32(le.AppendUint32([]byte(fileMagic), version), salt)
	return le.AppendUint32(header, sum(header))
}

func appendFrameHeader(to []byte, salt uint32, offset int64, payload []byte) []byte {
	to = append(to, frameMark...)
	to = le.AppendUint32(to, uint32(len(payload)))
	to = le.AppendUint32(to, sum(payload))
	return le.AppendUint32(to, seal(salt, offset, to[len(to)-8:]))
}

// commit is a payload, with the place of its frame.
type commit struct {
	payload []byte
	offset  int64
}

// decode splits a file into payloads, which point into data. Its sound frames must reach to knownSize at least.
func decode(path string, data []byte, knownSize int64) (snapshot []byte, commits []commit, err error) {
	if len(data) < fileHeaderSize {
		return nil, nil, &DamageError{Path: path}
	}
	version, salt := le.Uint32(data[8:]), le.Uint32(data[12:])
	if version == 0 || !bytes.HasPrefix(data, fileHeader(version, salt)) {
		return nil, nil, &DamageError{Path: path}
	}
	if version > Version {
		return nil, nil, &VersionError{Path: path, Version: version}
	}
	file := frames{data: data, salt: salt}
	snapshot, offset, ok := file.snapshot(version)
	if !ok {
		return nil, nil, &DamageError{Path: path, Offset: fileHeaderSize}
	}
	for offset < len(data) {
		payload, next, ok := file.payloadAt(offset)
		// A frame is begun only when the one before it is complete, so only the last can be torn.
		if !ok && file.firstFrom(next) < len(data) {
			return nil, nil, &DamageError{Path: path, Offset: int64(offset)}
		}
		if !ok {
			break
		}
		if len(payload) > 0 {
			commits = append(commits, commit{payload, int64(offset)})
		}
		offset = next
	}
	if int64(offset) < knownSize {
		return nil, nil, &DamageError{Path: path, Offset: int64(offset)}
	}
	return snapshot, commits, nil
}

// frames finds the frames in a file's bytes.
type frames struct {
	data []byte
	salt uint32
}

// snapshot joins the frames at the start of the file. In version 1 there is only one.
func (f frames) snapshot(version uint32) (snapshot []byte, next int, ok bool) {
	snapshot, next, ok = f.payloadAt(fileHeaderSize)
	for part := snapshot; ok && version > 1 && len(part) == snapshotPart; {
		part, next, ok = f.payloadAt(next)
		snapshot = append(snapshot, part...)
	}
	return snapshot, next, ok
}

// payloadAt checks the frame at an offset. Even if that frame is damaged, no other frame starts before next.
func (f frames) payloadAt(offset int) (payload []byte, next int, ok bool) {
	if !f.startsAt(offset) {
		return nil, offset + 1, false
	}
	start := offset + frameHeaderSize
	end := start + int(le.Uint32(f.data[offset+4:]))
	if end > len(f.data) {
		return nil, end, false
	}
	payload = f.data[start:end:end]
	return payload, end, sum(payload) == le.Uint32(f.data[offset+8:])
}

func (f frames) startsAt(offset int) bool {
	header := f.data[offset:]
	return len(header) >= frameHeaderSize && string(header[:4]) == frameMark &&
		le.Uint32(header[12:]) == seal(f.salt, int64(offset), header[4:12])
}

// firstFrom finds the first frame that starts at or after an offset, or else the end of the file.
func (f frames) firstFrom(offset int) int {
	for ; offset < len(f.data); offset++ {
		skip := bytes.Index(f.data[offset:], []byte(frameMark))
		if skip < 0 {
			break
		}
		offset += skip
		if f.startsAt(offset) {
			return offset
		}
	}
	return len(f.data)
}

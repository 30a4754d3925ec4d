package journal

import (
	"bytes"
	"fmt"
	"io/fs"
	"path/filepath"
)

// Remains is what can still be read of a damaged file.
type Remains struct {
	Path  string
	Epoch uint32 // of the server that wrote it
	// Snapshot is nil if it is damaged.
	Snapshot []byte
	Pieces   []Piece
}

// Piece is a sound commit, or else a stretch of bytes that holds none.
type Piece struct {
	Commit []byte
	Lost   int
}

// ReadRemains reads the newest file, and goes on past any damage. It refuses a newer format
// with a [VersionError].
func ReadRemains(dir string) (*Remains, error) {
	noted := readLength(dir)
	path, data, err := loadAtLeast(dir, noted)
	if err == nil && path == "" {
		err = fs.ErrNotExist
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the journal in %s: %w", dir, err)
	}
	name, _ := parseName(filepath.Base(path))
	version, salt := recoverHeader(data, name)
	if version > Version {
		return nil, &VersionError{Path: path, Version: version}
	}
	remains := &Remains{Path: path, Epoch: name.epoch}
	if len(data) < fileHeaderSize {
		return remains, nil
	}
	file := frames{data: data, salt: salt}
	snapshot, next, ok := file.snapshot(version)
	if ok {
		remains.Snapshot = snapshot
	} else {
		next = file.firstFrom(next)
	}
	remains.Pieces = file.piecesFrom(next)
	if missing := int(noted.sizeOf(path)) - len(data); missing > 0 {
		remains.Pieces = append(remains.Pieces, Piece{Lost: missing})
	}
	return remains, nil
}

// recoverHeader works even if the header is damaged, because the salt can be computed from the file's name. It trusts
// the header's version only if the header's checksum is right.
func recoverHeader(data []byte, name fileName) (version, salt uint32) {
	if len(data) < fileHeaderSize {
		return Version, name.salt()
	}
	version = le.Uint32(data[8:])
	for _, salt := range []uint32{le.Uint32(data[12:]), name.salt()} {
		if version > 0 && bytes.HasSuffix(fileHeader(version, salt), data[16:fileHeaderSize]) {
			return version, salt
		}
	}
	return Version, name.salt()
}

// piecesFrom lists the commits and the damaged stretches from an offset on. [Read] takes an unreadable end for a torn
// commit, but here the file is known to be damaged, so such an end counts as lost.
func (f frames) piecesFrom(offset int) (pieces []Piece) {
	for offset < len(f.data) {
		payload, next, ok := f.payloadAt(offset)
		if !ok {
			next = f.firstFrom(next)
			pieces = append(pieces, Piece{Lost: next - offset})
		} else if len(payload) > 0 {
			pieces = append(pieces, Piece{Commit: payload})
		}
		offset = next
	}
	return pieces
}

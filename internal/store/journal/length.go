package journal

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
)

// A file's own bytes cannot tell a commit that a crash tore from one that was cut off later. So the writer
// notes beside the journal's folder how long the file is known to be. The note may lag, and is never ahead.

// length is the content of that note.
type length struct {
	name fileName
	size int64
}

// LengthFile is the path of the note for a journal's folder.
func LengthFile(dir string) string { return filepath.Clean(dir) + ".length" }

// lengthFormat has a fixed width, so that the note can be overwritten on a full disk. A torn note fails its checksum.
const lengthFormat = "%010d %020d %020d %010d\n"

func (l length) String() string {
	return fmt.Sprintf(lengthFormat, l.name.epoch, l.name.number, l.size, sum(fmt.Append(nil, l.name, l.size)))
}

// sizeOf returns the noted size of a file, or 0 if the note is about another file.
func (l length) sizeOf(path string) int64 {
	if filepath.Base(path) != l.name.String() {
		return 0
	}
	return l.size
}

// readLength returns the zero value if there is no sound note.
func readLength(dir string) (l length) {
	text, _ := os.ReadFile(LengthFile(dir))
	_, _ = fmt.Sscanf(string(text), "%d %d %d", &l.name.epoch, &l.name.number, &l.size)
	if l.String() != string(text) {
		return length{}
	}
	return l
}

// NoteLength records how much of the journal is on the disk, so that [Read] notices if the file is later cut short.
func (j *Journal) NoteLength() error {
	j.mu.Lock()
	safe, news := length{j.name, j.size}, j.size > 0 && !j.dirUnsynced && j.noted != length{j.name, j.size}
	j.mu.Unlock()
	if !news {
		return nil
	}
	file, err := os.OpenFile(LengthFile(j.dir), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(safe.String())
	err = cmp.Or(err, file.Close())
	if err == nil {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.noted = safe
	}
	return err
}

package journal

import (
	"cmp"
	"os"
	"path/filepath"

	"github.com/sortie-hpc/sortie/internal/system/disk"
)

// draft is a journal file that gets its name only when all its frames are written. It remembers its first failure,
// which publish returns.
type draft struct {
	dir               string
	name              fileName
	file              *os.File
	firstCommit, size int64
	err               error
}

func startDraft(dir string, name fileName, snapshot []byte) (*draft, error) {
	if err := disk.MakeDir(dir); err != nil { // a purge may have taken it
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(dir, name.String()+temporarySuffix), os.O_WRONLY|os.O_CREATE|os.O_TRUNC,
		0o600)
	if err != nil {
		return nil, err
	}
	d := &draft{dir: dir, name: name, file: file}
	d.write(fileHeader(Version, name.salt()))
	for ; len(snapshot) >= snapshotPart; snapshot = snapshot[snapshotPart:] {
		d.add(snapshot[:snapshotPart])
	}
	d.add(snapshot)
	d.firstCommit = d.size
	return d, nil
}

func (d *draft) write(data []byte) {
	d.size += int64(len(data))
	if d.err == nil {
		_, d.err = d.file.Write(data)
	}
}

func (d *draft) add(payload []byte) {
	d.write(appendFrameHeader(nil, d.name.salt(), d.size, payload))
	d.write(payload)
}

func (d *draft) sync() {
	if d.err == nil {
		d.err = d.file.Sync()
	}
}

// publish gives the file its name, or discards it.
func (d *draft) publish() error {
	d.sync()
	d.err = cmp.Or(d.err, d.file.Close())
	if d.err == nil {
		d.err = os.Rename(d.file.Name(), filepath.Join(d.dir, d.name.String()))
	}
	if d.err != nil {
		_ = os.Remove(d.file.Name()) // this gives the space back, which matters on a full disk
	}
	return d.err
}

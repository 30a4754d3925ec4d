package notestore

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/sortie-hpc/sortie/internal/system/filestate"
	"github.com/sortie-hpc/sortie/internal/task"
)

// The folder of notes has a log of each kind for each user and host, because NFS mixes up the appends of several hosts.
const (
	// recordLogs are shared like the results, so that colleagues agree on what is out of date. They hold only digests
	// of commands, because a command may hold a secret.
	recordLogs = "records"
	// outputLogs are private, like all that tasks print.
	outputLogs = "output"
)

// Record says what a result was made from. Later releases read it, so a field's tag never changes.
type Record struct {
	Path string `json:"path"` // for people, as a record is found by its key
	// Time orders the records of one path. It comes from the file system's clock, on which all nodes agree.
	Time    int64        `json:"-"`
	Version task.Version `json:"version"`
	Maker   Maker        `json:"maker,omitzero"`

	Command  string   `json:"command"` // a digest
	Programs []Source `json:"programs,omitempty"`
	Reads    []Source `json:"reads,omitempty"`
	Upstream uint64   `json:"upstream,omitempty"`
	Stdin    string   `json:"stdin,omitempty"`
	// OnNode is a digest of the programs and inputs that were on a node which shares no files.
	OnNode string `json:"on_node,omitempty"`
	// OwnEnv says that Command was taken on such a node, with that node's directory and environment.
	OwnEnv bool `json:"own_env,omitempty"`

	Result filestate.State `json:"result"`
	// Count is how many files a folder held.
	Count int `json:"count,omitempty"`
	// ByHand says that no task has left the result as it is, so it is never deleted.
	ByHand bool `json:"by_hand,omitempty"`
	// Damaged says that a crash has cut the record short.
	Damaged bool `json:"-"`
	// Link leads from the result to the symbolic link that its task wrote through, if there was one.
	Link string `json:"link,omitempty"`

	Took    time.Duration `json:"took,omitempty"`
	PeakMem int64         `json:"peak_mem,omitempty"`
	Printed bool          `json:"printed,omitempty"` // an output log has the task's last line

	home string
}

// Maker is the task that has made a result.
type Maker struct {
	Job     string       `json:"job"` // the ids of its cluster and of its job
	Ordinal task.Ordinal `json:"ordinal"`
}

// Source is a file, a folder or a pattern, as it was when a task started.
type Source struct {
	Path string `json:"path"` // as the task names it
	filestate.State
}

// printed is a line of an output log.
type printed struct {
	Version  task.Version `json:"version"`
	LastLine []byte       `json:"last_line"`
}

// Record returns the latest record of a path, or nil if it has none.
func (f *Files) Record(path string) (latest *Record, _ error) {
	var private error
	for _, home := range f.Survey.homesAbove(f.resolve(path)) {
		line, time, err := f.findLine(home, recordLogs, path)
		if errors.Is(err, errPrivate) {
			private = fmt.Errorf("cannot tell what %s was made from: %w", path, err)
		} else if err != nil {
			return nil, fmt.Errorf("cannot read the record of %s: %w", path, err)
		}
		if line != nil && (latest == nil || time > latest.Time) {
			latest = &Record{Time: time, home: home}
			latest.Damaged = json.Unmarshal(line, latest) != nil
		}
	}
	if latest == nil {
		return nil, private
	}
	return latest, nil
}

// Making returns what a record knows of the attempt that made its result.
func (f *Files) Making(path string, record *Record) task.Making {
	making := task.Making{Took: record.Took, PeakMem: record.PeakMem}
	if !record.Printed {
		return making
	}
	var output printed
	line, _, _ := f.findLine(record.home, outputLogs, path)
	if json.Unmarshal(line, &output) == nil && output.Version == record.Version {
		making.LastLine = string(output.LastLine)
	}
	making.LineLost = making.LastLine == ""
	return making
}

func (f *Files) findLine(home, kind, path string) (line []byte, time int64, err error) {
	key := keyOf(f.relative(home, path))
	if f.Survey != nil {
		return f.Survey.logsOf(home, kind).read(key)
	}
	folder, err := openFolder(home)
	if filestate.Missing(err) || errors.Is(err, errClosed) {
		return nil, 0, nil
	}
	if err != nil {
		return nil, 0, err
	}
	_ = folder.Close()
	var changed int64
	if info, err := os.Lstat(f.resolve(path)); err == nil {
		changed = filestate.Changed(info).UnixNano()
	}
	return liveLogs(filepath.Join(folderIn(home), kind)).readFresh(key, changed)
}

// AddRecord makes a record the latest of its path, and waits until it is on the disk. Its Time must be that of the
// record that it follows, if there is one.
func (f *Files) AddRecord(path string, record Record, lastLine string) error {
	record.Time++
	if info, err := os.Lstat(f.resolve(path)); err == nil {
		record.Time = max(record.Time, filestate.Changed(info).UnixNano())
	}
	if link := f.unresolved(path); link != f.resolve(path) {
		record.Link = linkFrom(f.resolve(path), link)
	}
	record.Printed = record.Printed || lastLine != ""
	add := func(home string) error {
		record.Path = f.relative(home, path)
		var err error
		if lastLine != "" {
			err = appendLine(home, outputLogs, record.Path, record.Time, printed{record.Version, []byte(lastLine)})
		}
		return errors.Join(err, appendLine(home, recordLogs, record.Path, record.Time, record))
	}
	if home := f.homes[path]; home != "" {
		return add(home)
	}
	return f.findHome(path, add)
}

func appendLine(home, kind, path string, time int64, value any) error {
	folder, mode, err := makeFolder(home)
	if err != nil {
		return err
	}
	defer folder.Close()
	err = folder.Mkdir(kind, 0o700)
	if info, statErr := folder.Stat("."); err == nil && statErr == nil {
		_ = folder.Chmod(kind, info.Mode()) // some file systems have no modes
	} else if !errors.Is(err, fs.ErrExist) {
		return errors.Join(err, statErr)
	}
	mode &= 0o644
	if kind == outputLogs {
		mode = 0o600
	}
	name := fmt.Sprintf("%s/%d-%s.log", kind, os.Getuid(), Self().Host)
	file, err := folder.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_APPEND, mode)
	if err != nil {
		return err
	}
	_, err = file.Write(formatLine(keyOf(path), time, value))
	if err == nil && kind == recordLogs {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

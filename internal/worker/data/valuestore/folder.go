package valuestore

import (
	"container/list"
	"math"
	"path/filepath"
	"strconv"
	"time"

	"github.com/sortie-hpc/sortie/internal/system/disk"
	"github.com/sortie-hpc/sortie/internal/system/hardware"
	"github.com/sortie-hpc/sortie/internal/system/self"
	"github.com/sortie-hpc/sortie/internal/worker/node/scratch"
)

const within = "values"

// folder is one place for the store's files.
type folder struct {
	root scratch.Folder
	// memory is nil unless the folder's files take up the node's memory.
	memory *hardware.Memory

	// The store's lock guards these.
	used         int64 // by files and drafts
	unsent       int64 // by results that are on their way to the server
	cached, kept idleList
	// refusedAt is when a write failed although its space seemed to be there, as under a quota.
	refusedAt time.Time
}

// findFolders orders the worker's scratch folder and its folder in /dev/shm. A disk of the node's own comes first:
// its files are in memory too, but the kernel writes them out when tasks need that memory. Any other file system may be
// slow or shared, and so only takes what memory cannot.
func findFolders(root scratch.Folder) []*folder {
	own, shared := &folder{root: root}, &folder{root: scratch.Folder(self.SharedMemory(string(root)))}
	medium := disk.MediumOf(filepath.Dir(string(root)))
	if medium == disk.Memory {
		own.memory = hardware.FindMemory()
	}
	if disk.MediumOf(filepath.Dir(string(shared.root))) != disk.Memory {
		return []*folder{own}
	}
	shared.memory = hardware.FindMemory()
	if medium == disk.Unknown {
		return []*folder{shared, own}
	}
	return []*folder{own, shared}
}

// newPath returns a path that no file has had, so that a runner may cache by it, and a file may go without a lock.
func (s *Store) newPath(f *folder) (string, error) {
	return filepath.Join(string(f.root), within, strconv.FormatInt(s.made.Add(1), 10)), f.root.Make(within)
}

// free measures how many more bytes the folder could take.
func (f *folder) free() int64 {
	total, free := disk.Space(filepath.Dir(string(f.root)))
	if total == 0 {
		free = math.MaxInt64 / 4 // only writing will tell
	}
	if f.memory != nil {
		free = min(free, f.memory.Free())
	}
	return free
}

// idleList holds files that have no users, the least recently used first.
type idleList struct {
	files list.List
	bytes int64
}

func (l *idleList) add(f *File) {
	f.idle = l.files.PushBack(f)
	l.bytes += f.size
}

func (l *idleList) remove(f *File) {
	l.files.Remove(f.idle)
	f.idle = nil
	l.bytes -= f.size
}

// oldest is nil for an empty list.
func (l *idleList) oldest() *File {
	if first := l.files.Front(); first != nil {
		return first.Value.(*File)
	}
	return nil
}

package valuestore

import (
	"errors"
	"io"
	"net/http"
	"os"
	"strconv"

	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/store/blobs"
	"github.com/sortie-hpc/sortie/internal/task"
)

// ServeHTTP answers [client.HeldPattern], for other workers and for scripts.
func (s *Store) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	job, _ := strconv.ParseUint(r.PathValue("job"), 10, 32)
	id := protocol.ValueID{Job: task.JobID(job), Name: r.PathValue("name")}
	f, err := s.pinHere(r.Context(), id)
	if err != nil {
		return
	}
	if f == nil {
		s.mu.Lock()
		s.announce(id, gone)
		s.mu.Unlock()
		http.Error(w, "the worker has no such value", http.StatusNotFound)
		return
	}
	defer f.Release()
	if r.URL.RawQuery == client.HeldPathQuery {
		_, _ = io.WriteString(w, f.path)
		return
	}
	file, err := os.Open(f.path)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	defer file.Close()
	if r.URL.RawQuery == client.HeldCheckQuery {
		f.check(file)
		return
	}
	w.Header().Set("Content-Length", strconv.FormatInt(f.size, 10))
	err = copyInPieces(w, file)
	offset, _ := file.Seek(0, io.SeekCurrent)
	if _, unreadable := errors.AsType[*os.PathError](err); unreadable || (err == nil && offset != f.size) {
		f.Share().discard()
	}
}

// check evicts a damaged copy, so that the server names another source or has the value made again.
func (f *File) check(content io.Reader) {
	if copyInPieces(io.Discard, blobs.Checked(f.id.Name, f.size, content)) != nil {
		f.Share().discard()
	}
}

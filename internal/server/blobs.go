package server

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/sortie-hpc/sortie/internal/store/history"
	"github.com/sortie-hpc/sortie/internal/system/disk"
	"github.com/sortie-hpc/sortie/internal/task"
)

// ampleRoom is what must have been written of a value for its failure to say more about the value than about the quota.
const ampleRoom = 16 << 20

// tooLargeError refuses a value for which no job that is forgotten could make room.
type tooLargeError struct{ reason string }

func (e *tooLargeError) Error() string { return e.reason }

// errNoRoomYet asks a client to send a value again.
var errNoRoomYet = errors.New("the value could not be written")

// neverFits judges a value before it is written, or with the failure after so many bytes. It returns nil if room can be waited for.
func (s *Server) neverFits(size, written int64, failure error) error {
	var limit string
	switch total, _ := disk.Space(string(s.Dir)); {
	case total > 0 && size > total-disk.ReserveSize:
		limit = fmt.Sprintf("the whole disk of %s holds only %s", s.Dir, task.FormatBytes(total))
	case errors.Is(failure, syscall.EFBIG):
		limit = fmt.Sprintf("a file in %s may not be so large", s.Dir)
	case errors.Is(failure, syscall.EDQUOT) && written >= ampleRoom && size > written+s.measure().total():
		limit = fmt.Sprintf("the quota of %s has room for only about %s more", s.Dir, task.FormatBytes(written))
	default:
		return nil
	}
	return &tooLargeError{fmt.Sprintf("a value of %s can never be stored, as %s; keep it in a file elsewhere and pass the path, or name a larger directory with --dir",
		task.FormatBytes(size), limit)}
}

func blobJob(r *http.Request) task.JobID {
	id, _ := strconv.ParseUint(r.PathValue("job"), 10, 32)
	return task.JobID(id)
}

func (s *Server) putBlob(r *http.Request) (any, error) {
	if r.ContentLength > task.MaxValue {
		return nil, fmt.Errorf("the value is %s, over the limit of %s; pass the path of a file instead",
			task.FormatBytes(r.ContentLength), task.FormatBytes(task.MaxValue))
	}
	if _, err := s.blobs.Path(blobJob(r), r.PathValue("name")); err != nil {
		return nil, err
	}
	body := &countedReader{from: http.MaxBytesReader(nil, r.Body, task.MaxValue)}
	defer io.Copy(io.Discard, body) //nolint:errcheck // a client that is still sending would not hear the answer
	if err := s.neverFits(r.ContentLength, 0, nil); err != nil {
		return nil, err
	}
	if s.health.trouble() != nil {
		if err := s.awaitRoom(r); err != nil {
			return nil, err
		}
	}
	err := s.blobs.Put(blobJob(r), r.PathValue("name"), body)
	if err == nil || body.err != nil {
		return struct{}{}, err
	}
	if never := s.neverFits(r.ContentLength, body.count, err); never != nil {
		return nil, never
	}
	_, _ = io.Copy(io.Discard, body)
	s.post(func() { s.noteWriteFailure(err) })
	return nil, cmp.Or(s.awaitRoom(r), fmt.Errorf("%w: %w", errNoRoomYet, err))
}

// awaitRoom returns once the disk is sound, and has room for a request's body.
func (s *Server) awaitRoom(r *http.Request) error {
	s.post(func() { s.health.uploads[r] = r.ContentLength })
	defer s.post(func() { delete(s.health.uploads, r) })
	return s.admit(r.Context(), func() {})
}

// noteWriteFailure takes the failure of a write that is not a commit's.
func (s *Server) noteWriteFailure(err error) {
	s.health.noteFailure(err)
	s.watchDisk(time.Now())
}

// countedReader tells the failures of a copy's source from those of its destination.
type countedReader struct {
	from  io.Reader
	count int64
	err   error
}

func (c *countedReader) Read(into []byte) (int, error) {
	n, err := c.from.Read(into)
	if c.count += int64(n); !errors.Is(err, io.EOF) {
		c.err = err
	}
	return n, err
}

func (s *Server) getBlob(w http.ResponseWriter, r *http.Request) {
	path, err := s.blobs.Path(blobJob(r), r.PathValue("name"))
	var file *os.File
	if err == nil {
		stop := s.explainWait(w, r)
		if err = s.blobs.Verify(blobJob(r), r.PathValue("name")); err == nil {
			file, err = os.Open(path)
		}
		stop()
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("the value is gone, as %s %w", path, history.ErrGone)
	}
	if err != nil {
		reply(w, r, nil, err)
		return
	}
	defer file.Close()
	w.Header().Set("Content-Type", "application/octet-stream")
	http.ServeContent(w, r, "", time.Time{}, file)
}

func (s *Server) deleteBlob(r *http.Request) (any, error) {
	path, err := s.blobs.Path(blobJob(r), r.PathValue("name"))
	if err != nil {
		return nil, err
	}
	return struct{}{}, os.RemoveAll(path)
}

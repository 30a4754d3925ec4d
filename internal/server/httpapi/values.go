package httpapi

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"time"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/server/health"
	"github.com/sortie-hpc/sortie/internal/server/reactor"
	"github.com/sortie-hpc/sortie/internal/server/storage"
	"github.com/sortie-hpc/sortie/internal/server/userfiles"
	"github.com/sortie-hpc/sortie/internal/store/blobs"
	"github.com/sortie-hpc/sortie/internal/store/history"
	"github.com/sortie-hpc/sortie/internal/task"
)

// errSendAgain asks a client to send a value again, now that there is space for it.
var errSendAgain = errors.New("the value could not be written")

// values moves the large arguments and results of Python calls, which are files in the cluster's directory.
type values struct {
	loop        Loop
	files       *storage.Files
	diskTrouble func() *health.Trouble
	userFiles   *userfiles.Index
}

func (h values) put(r *http.Request) (any, error) {
	id := protocol.ValueID{Job: jobNumber(r), Name: r.PathValue("name")}
	answer, err := h.write(r, id.Job, id.Name)
	if errors.Is(err, storage.ErrNeverFits) {
		h.loop.Post(func(s *reactor.Reactor) { s.Core.Values.Table.NeverFits(id, err.Error()) })
	}
	return answer, err
}

func (h values) write(r *http.Request, job task.JobID, name string) (any, error) {
	if r.ContentLength > task.MaxValue {
		return nil, fmt.Errorf("the value is %s, over the limit of %s; pass the path of a file instead",
			task.FormatBytes(r.ContentLength), task.FormatBytes(task.MaxValue))
	}
	if _, err := h.files.Blobs.Path(job, name); err != nil {
		return nil, err
	}
	body := &countingReader{from: http.MaxBytesReader(nil, r.Body, task.MaxValue)}
	defer io.Copy(io.Discard, body) //nolint:errcheck // a client that is still sending would not hear the answer
	err := h.files.CheckFits(r.ContentLength, 0, nil)
	if err == nil && h.diskTrouble() != nil {
		err = h.awaitSpace(r)
	}
	if err != nil {
		return nil, err
	}
	err = h.files.Blobs.Put(job, name, body)
	if err == nil || body.err != nil {
		return none{}, err
	}
	if never := h.files.CheckFits(r.ContentLength, body.count, err); never != nil {
		return nil, never
	}
	_, _ = io.Copy(io.Discard, body)
	h.loop.Post(func(s *reactor.Reactor) { s.NoteWriteFailure(err) })
	return nil, cmp.Or(h.awaitSpace(r), fmt.Errorf("%w: %w", errSendAgain, err))
}

// awaitSpace returns once the disk is sound, and has space for a request's body.
func (h values) awaitSpace(r *http.Request) error {
	h.loop.Post(func(s *reactor.Reactor) { s.Disk.BeginUpload(r, r.ContentLength) })
	defer h.loop.Post(func(s *reactor.Reactor) { s.Disk.EndUpload(r) })
	return admit(r.Context(), h.loop, func(*reactor.Reactor) {})
}

// countingReader remembers how much was read and any error, which tells a client's failure from the disk's.
type countingReader struct {
	from  io.Reader
	count int64
	err   error
}

func (c *countingReader) Read(into []byte) (int, error) {
	n, err := c.from.Read(into)
	c.count += int64(n)
	if !errors.Is(err, io.EOF) {
		c.err = err
	}
	return n, err
}

func (h values) get(w http.ResponseWriter, r *http.Request) {
	stop := explainWait(w, r, h.diskTrouble)
	file, err := h.open(jobNumber(r), r.PathValue("name"))
	stop()
	if err != nil {
		reply(w, r, nil, err)
		return
	}
	defer file.Close()
	w.Header().Set("Content-Type", "application/octet-stream")
	http.ServeContent(w, r, "", time.Time{}, file)
}

// open refuses a value whose checksum is wrong.
func (h values) open(job task.JobID, name string) (file io.ReadSeekCloser, err error) {
	if blobs.IsFile(name) {
		return h.userFiles.Open(name)
	}
	path, err := h.files.Blobs.Path(job, name)
	if err == nil {
		err = h.files.Blobs.Verify(job, name)
	}
	if err == nil {
		file, err = os.Open(path)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("the value is gone, as %s %w", path, history.ErrGone)
	}
	return file, err
}

package server

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/task"
)

// getStream sends one of a task's streams as it is, by paging through its output.
func (s *Server) getStream(of func(api.Output) (data []byte, cut int64)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if err := cmp.Or(checkNumbers(r, "attempt", "tail"), s.nameOrdinal(r)); err != nil {
			reply(w, r, nil, err)
			return
		}
		follow := r.FormValue("follow") == "true"
		whole, missing := r.FormValue("tail") == "", false
		for first := true; ; first = false {
			page, err := s.getOutput(r)
			if err != nil && first {
				reply(w, r, nil, err)
				return
			} else if err != nil {
				panic(http.ErrAbortHandler) // so that the client does not take a part for the whole
			}
			piece := page.(api.Output)
			w.Header().Set("Content-Type", "text/plain; charset=utf-8")
			data, cut := of(piece)
			_, err = w.Write(data)
			missing = missing || (whole && cut > 0)
			last := !piece.More && (piece.Final || !follow)
			if err != nil || (last && !missing) {
				return
			}
			_ = http.NewResponseController(w).Flush()
			if last {
				panic(http.ErrAbortHandler) // a log that was cut is only a part too
			}
			r.Form.Set("cursor", piece.Cursor)
			r.Form.Del("tail")
		}
	}
}

// nameOrdinal adds to the query the ordinal of the task that it names, or of the job's only one.
func (s *Server) nameOrdinal(r *http.Request) error {
	name := r.FormValue("name")
	return s.onJob(r, func(job task.JobID) (err error) {
		var ordinal task.Ordinal
		if size := s.core.Size(job); name != "" {
			ordinal, err = s.core.Locate(job, name)
		} else if size != 1 {
			err = fmt.Errorf("job %d has %s; name one with ?name=INDEX", job, task.Plural(size, "task"))
		}
		r.Form.Set("ordinal", strconv.Itoa(int(ordinal)))
		return err
	})
}

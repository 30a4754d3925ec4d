package httpapi

import (
	"encoding/json"
	"errors"
	"io/fs"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/server/health"
	"github.com/sortie-hpc/sortie/internal/server/inbox"
	"github.com/sortie-hpc/sortie/internal/server/storage"
	"github.com/sortie-hpc/sortie/internal/store/history"
	"github.com/sortie-hpc/sortie/internal/system/disk"
	"github.com/sortie-hpc/sortie/internal/transport/codec"
)

// explainInterval is how often a client that waits for the disk is told why.
const explainInterval = 2 * time.Second

// speaksCBOR tells sortie's own clients from other programs, which use JSON.
func speaksCBOR(r *http.Request) bool { return r.Header.Get("Content-Type") == api.CBOR }

// reply sends a body, or an error if there is one.
func reply(w http.ResponseWriter, r *http.Request, body any, err error) {
	status := http.StatusOK
	if err != nil {
		status, body = statusOf(err), &api.Error{Message: err.Error()}
	}
	var data []byte
	if speaksCBOR(r) {
		w.Header().Set("Content-Type", api.CBOR)
		data = codec.Encode(body)
	} else {
		w.Header().Set("Content-Type", "application/json")
		data, _ = json.Marshal(body) // the API's types hold nothing that JSON cannot
	}
	w.Header().Set("Content-Length", strconv.Itoa(len(data)))
	w.WriteHeader(status)
	_, _ = w.Write(data)
}

func statusOf(err error) int {
	switch {
	case errors.As(err, new(*core.NoJobError)) || errors.Is(err, errNoRoute):
		return http.StatusNotFound
	case errors.As(err, new(*core.NoFitError)):
		return http.StatusUnprocessableEntity
	case errors.Is(err, inbox.ErrStopped):
		return http.StatusServiceUnavailable
	case errors.Is(err, errSendAgain):
		return http.StatusTooManyRequests
	case errors.Is(err, storage.ErrNeverFits) || errors.Is(err, errNotTaken):
		return http.StatusInsufficientStorage
	case errors.As(err, new(*fs.PathError)) || errors.Is(err, history.ErrGone) || errors.Is(err, disk.ErrDamaged):
		return http.StatusInternalServerError
	default:
		return http.StatusBadRequest
	}
}

// explainWait sends interim answers that say what is wrong with the disk, for as long as something is. Only sortie's
// own clients get them, as other programs may take an interim answer for the final one.
// Nothing else may write to the answer until stop has returned.
func explainWait(w http.ResponseWriter, r *http.Request, trouble func() *health.Trouble) (stop func()) {
	if !speaksCBOR(r) || r.URL.Path == "/v1/down" { // `down` waits for workers and schedulers, and not for the disk
		return func() {}
	}
	var mu sync.Mutex
	var timer *time.Timer // nil once stopped
	mu.Lock()
	defer mu.Unlock()
	timer = time.AfterFunc(explainInterval, func() {
		mu.Lock()
		defer mu.Unlock()
		if timer == nil {
			return
		}
		if t := trouble(); t != nil {
			w.Header().Set(api.WaitingHeader, url.PathEscape(t.String()))
			w.WriteHeader(http.StatusProcessing)
			w.Header().Del(api.WaitingHeader)
		}
		timer.Reset(explainInterval)
	})
	return func() {
		mu.Lock()
		defer mu.Unlock()
		timer.Stop()
		timer = nil
	}
}

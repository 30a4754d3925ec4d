package server

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
)

// explainEvery is how often a client that waits for the disk is told so.
const explainEvery = 2 * time.Second

// explainWait sends sortie's own clients an interim answer with the reason, for as long as the disk
// is in trouble. Other programs may take that for the final one, so they get none.
// Nothing else may write the answer until stop has returned.
func (s *Server) explainWait(w http.ResponseWriter, r *http.Request) (stop func()) {
	if !speaksCBOR(r) || r.URL.Path == "/v1/down" { // which waits for workers and schedulers, and not for the disk
		return func() {}
	}
	var mu sync.Mutex
	var timer *time.Timer
	mu.Lock()
	defer mu.Unlock()
	timer = time.AfterFunc(explainEvery, func() {
		mu.Lock()
		defer mu.Unlock()
		if timer == nil {
			return
		}
		if t := s.health.trouble(); t != nil {
			w.Header().Set(api.WaitingHeader, url.PathEscape(t.String()))
			w.WriteHeader(http.StatusProcessing)
			w.Header().Del(api.WaitingHeader)
		}
		timer.Reset(explainEvery)
	})
	return func() {
		mu.Lock()
		defer mu.Unlock()
		timer.Stop()
		timer = nil
	}
}

// noRoomError turns away new work from a program that could not be told why it waits.
type noRoomError struct{ *trouble }

func (e noRoomError) Error() string { return fmt.Sprint("the job was not taken, as ", e.trouble) }

// admit runs an event that brings new work, once the disk can take that. It is what makes a fast client wait.
func (s *Server) admit(ctx context.Context, event func()) (err error) {
	for admitted := false; err == nil && !admitted; {
		err = s.await(ctx, forever, func() bool {
			backlog, _ := s.store.Backlog()
			if admitted = s.health.trouble() == nil && backlog < outputBacklog; admitted {
				event()
			}
			return admitted
		})
	}
	return err
}

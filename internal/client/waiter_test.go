package client

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/codec"
)

func TestAClientThatOutlivesItsCallNamesTheNextOneAtOnce(t *testing.T) {
	var heard []string
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if waiter := r.Header.Get(api.WaiterHeader); waiter != "" {
			heard = append(heard, r.URL.Path+" "+waiter)
		}
		_, _ = w.Write(codec.Encode(&api.Submitted{ID: 2}))
	}))
	c := Over(func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", server.Listener.Addr().String())
	})
	c.Conn.Waiter.SetTask(task.ID{Job: 1, Ordinal: 7})
	_, _ = c.Submit(t.Context(), task.Submission{})
	_, _ = c.Job(t.Context(), "2")
	_, _ = c.Results(t.Context(), 2, 0, nil)
	c.Conn.Waiter.SetOrdinal(8)
	_, _ = c.Submit(t.Context(), task.Submission{})
	_, _ = c.Submit(t.Context(), task.Submission{})
	server.Close()
	if want := []string{"/v1/jobs/2/results 1 7 false", "/v1/jobs/2 1 8 false"}; !slices.Equal(heard, want) {
		t.Fatalf("got %q, want %q", heard, want)
	}
}

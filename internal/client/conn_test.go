package client

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/sortie-hpc/sortie/internal/api"
)

// scripted returns a client of a server that answers with each status in turn, and counts the requests.
func scripted(t *testing.T, statuses ...int) (*Client, *atomic.Int32) {
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(statuses[min(int(requests.Add(1)), len(statuses))-1])
		_, _ = w.Write([]byte("value"))
	}))
	t.Cleanup(server.Close)
	return Over(func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", server.Listener.Addr().String())
	}), &requests
}

func TestARequestIsRepeatedThroughAnOutageAndAFullDisk(t *testing.T) {
	c, requests := scripted(t, http.StatusServiceUnavailable, http.StatusTooManyRequests, http.StatusOK)
	c.Conn.RetryTimeout = Forever
	data, err := c.Blobs(1).Get(t.Context(), "a")
	if string(data) != "value" || err != nil || requests.Load() != 3 {
		t.Errorf("got %q and %v after %d requests", data, err, requests.Load())
	}
}

func TestAnOutageFailsAfterTheRetryTimeout(t *testing.T) {
	c, _ := scripted(t, http.StatusServiceUnavailable)
	if _, err := c.Status(t.Context()); !errors.Is(err, ErrNoServer) {
		t.Errorf("got %v", err)
	}
}

func TestARefusalAndAFaultOfTheLocalDiskAreNotRepeated(t *testing.T) {
	for _, status := range []int{http.StatusNotFound, http.StatusOK} {
		c, requests := scripted(t, status)
		c.Conn.RetryTimeout = Forever
		err := c.Blobs(1).Read(t.Context(), "a", func(int64, io.Reader) error { return &api.Error{Message: "full"} })
		if _, refused := errors.AsType[*api.Error](err); !refused || requests.Load() != 1 {
			t.Errorf("status %d: got %v after %d requests", status, err, requests.Load())
		}
	}
}

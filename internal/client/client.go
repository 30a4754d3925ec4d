// Package client calls a server's HTTP API. Every call is safe to repeat, and a patient client
// repeats it until the server is back, wherever it comes back.
package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/codec"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

const (
	// answerTimeout is how long a server may take to begin its answer, or to say why it waits. Polls return within
	// a second, but `down` waits for schedulers.
	answerTimeout = 90 * time.Second
	redialPause   = 200 * time.Millisecond
	// quietOutage is how long an outage goes unmentioned, as a restart is usually quicker.
	quietOutage = 2 * time.Second
)

// Client talks to one cluster. Goroutines may share it.
type Client struct {
	// RetryTimeout is how long calls go on without a server before they fail with [ErrNoServer].
	RetryTimeout time.Duration
	// Notices hears of outages.
	Notices io.Writer
	// Up is the command that starts the server, for those notices.
	Up string
	// Direct, if set, spares the two calls that every task passes through their HTTP and encoding.
	// What it refuses is asked again the usual way, so that errors and patience exist once.
	Direct Direct

	http      *http.Client
	announced atomic.Bool
	reason    atomic.Value // the last that the server gave for a wait
	waiter    waiter
}

// Direct is a server in the client's own process.
type Direct interface {
	Submit(context.Context, *task.Submission) (task.JobID, error)
	Results(ctx context.Context, job task.JobID, cursor int) (api.Results, error)
	ResultsAndRecords(ctx context.Context, job task.JobID, cursor int, records uint64) (api.Results, error)
}

// Forever is the patience of a client that says why it waits.
const Forever = time.Duration(1<<63 - 1)

// ErrNoServer wraps the failure of a call that got no answer.
var ErrNoServer = errors.New("no server answers")

var errAgain = errors.New("the server's disk did not take the request")

// New returns a client that asks where the server is before each connection.
func New(locate func() (*wire.Access, error)) *Client {
	return Over(func(ctx context.Context) (net.Conn, error) {
		access, err := locate()
		if err != nil {
			return nil, err
		}
		return wire.Dial(ctx, access, wire.HTTP)
	})
}

// Over returns a client that makes its connections in some other way.
func Over(dial func(context.Context) (net.Conn, error)) *Client {
	return &Client{Notices: io.Discard, Up: "sortie up", http: &http.Client{Transport: &http.Transport{
		DialContext:         func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) },
		MaxIdleConnsPerHost: 8,
		DisableCompression:  true,
	}}}
}

// Close drops the idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// call sends request, if it is not nil, and decodes the answer into reply, if that is not.
func (c *Client) call(ctx context.Context, method, path string, request, reply any) error {
	var body []byte
	if request != nil {
		body = codec.Encode(request)
	}
	return c.exchange(ctx, method, path, body, func(answer *http.Response) error {
		data, err := readBody(answer)
		if err != nil || reply == nil {
			return err
		}
		if err := codec.Decode(data, reply); err != nil {
			return &api.Error{Message: fmt.Sprintf("cannot read the server's answer (%v); is it a newer sortie?", err)}
		}
		return nil
	})
}

func readBody(answer *http.Response) ([]byte, error) {
	data := bytes.NewBuffer(make([]byte, 0, max(answer.ContentLength, 0)+bytes.MinRead))
	_, err := data.ReadFrom(answer.Body)
	return data.Bytes(), err
}

// exchange repeats a request until it is answered. Only an *api.Error counts as an answer.
func (c *Client) exchange(ctx context.Context, method, path string, body []byte, take func(*http.Response) error) error {
	var failingSince time.Time
	for {
		err := c.once(ctx, method, path, body, take)
		if _, refused := errors.AsType[*api.Error](err); err == nil || refused {
			if c.announced.Swap(false) {
				fmt.Fprintln(c.Notices, "sortie: the server is back")
			}
			return err
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if errors.Is(err, errAgain) {
			continue // the server holds the next try back until it can take it, and says why
		}
		if failed, ok := errors.AsType[*url.Error](err); ok {
			err = failed.Err
		}
		if failingSince.IsZero() {
			failingSince = time.Now()
		}
		outage := time.Since(failingSince)
		if outage >= c.RetryTimeout {
			return fmt.Errorf("%w: %w", ErrNoServer, err)
		}
		if outage > quietOutage && !c.announced.Swap(true) {
			fmt.Fprintf(c.Notices, "sortie: waiting for the server, which `%s` starts again: %v\n", c.Up, err)
		}
		select {
		case <-time.After(redialPause + min(outage/20, time.Second)):
		case <-ctx.Done():
		}
	}
}

func (c *Client) once(ctx context.Context, method, path string, body []byte, take func(*http.Response) error) error {
	ctx, answered, release := c.awaitAnswer(ctx)
	defer release()
	request, err := http.NewRequestWithContext(ctx, method, "http://sortie"+path, bytes.NewReader(body))
	if err != nil {
		return &api.Error{Message: err.Error()}
	}
	request.Header.Set("Content-Type", api.CBOR)
	c.waiter.announce(request)
	answer, err := c.http.Do(request)
	if answered(); err != nil {
		return err
	}
	defer answer.Body.Close()
	if answer.StatusCode == http.StatusOK {
		return take(answer)
	}
	refusal := &api.Error{Status: answer.StatusCode, Message: answer.Status}
	if data, err := readBody(answer); err == nil {
		_ = codec.Decode(data, refusal)
	}
	switch answer.StatusCode {
	case http.StatusServiceUnavailable:
		return errors.New(refusal.Message)
	case http.StatusTooManyRequests:
		return errAgain
	default:
		return refusal
	}
}

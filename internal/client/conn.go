package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"net/textproto"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/transport/codec"
)

const (
	// answerTimeout is how long a server may take to begin its answer, or to say why it waits. Polls return within a
	// second, but `down` waits for schedulers.
	answerTimeout = 90 * time.Second
	redialPause   = 200 * time.Millisecond
	// quietOutage is how long an outage goes unmentioned, as a restart is usually quicker.
	quietOutage = 2 * time.Second
	// proxyTimeout ends a proxied request that waits for a link, so that the page can say so and ask again.
	proxyTimeout = time.Minute
)

// Forever is the RetryTimeout of a connection that never gives up, and says why it waits.
const Forever = time.Duration(1<<63 - 1)

// ErrNoServer wraps the failure of a request that got no answer.
var ErrNoServer = errors.New("no server answers")

var errAgain = errors.New("the server's disk did not take the request")

// Conn carries requests to a cluster's server. It repeats a request until a server answers, even if the server
// restarts on another host. Goroutines may share a Conn.
type Conn struct {
	// RetryTimeout is how long a request is repeated without a server before it fails with [ErrNoServer].
	RetryTimeout time.Duration
	// Notices is told of outages, and of the server's reasons for holding a request.
	Notices io.Writer
	// Up is the command that starts the server, which those notices recommend.
	Up string
	// Waiter is the task that this process runs in, if any.
	Waiter Waiter

	dial      func(context.Context) (net.Conn, error)
	http      *http.Client
	announced atomic.Bool  // an outage has been mentioned, and its end has not
	reason    atomic.Value // the last reason that the server gave for holding a request
}

func newConn(dial func(context.Context) (net.Conn, error)) *Conn {
	transport := &http.Transport{
		DialContext:         func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) },
		MaxIdleConnsPerHost: 8,
		DisableCompression:  true,
	}
	return &Conn{Notices: io.Discard, Up: "sortie up", dial: dial, http: &http.Client{Transport: transport}}
}

// call sends request and decodes the answer into reply. Either may be nil.
func (c *Conn) call(ctx context.Context, method, path string, request, reply any) error {
	var body []byte
	if request != nil {
		body = codec.Encode(request)
	}
	return c.exchange(ctx, method, path, body, decodeInto(reply))
}

func decodeInto(reply any) answerReader {
	return func(answer *http.Response) error {
		data, err := readBody(answer)
		if err != nil || reply == nil {
			return err
		}
		if err := codec.Decode(data, reply); err != nil {
			const format = "cannot read the server's answer (%v); the server may be a newer sortie, so update this one"
			return &api.Error{Message: fmt.Sprintf(format, err)}
		}
		return nil
	}
}

func readBody(answer *http.Response) ([]byte, error) {
	data := bytes.NewBuffer(make([]byte, 0, max(answer.ContentLength, 0)+bytes.MinRead))
	_, err := data.ReadFrom(answer.Body)
	return data.Bytes(), err
}

// answerReader consumes a successful answer.
type answerReader func(*http.Response) error

// requestBody returns a request's body from its start, and its size.
type requestBody func() (io.Reader, int64)

// exchange is repeat for a body that is in memory.
func (c *Conn) exchange(ctx context.Context, method, path string, body []byte, read answerReader) error {
	whole := func() (io.Reader, int64) { return bytes.NewReader(body), int64(len(body)) }
	return c.repeat(ctx, method, path, whole, read)
}

// repeat repeats a request until it succeeds or is refused. A refusal is an *api.Error; any other error is an outage.
func (c *Conn) repeat(ctx context.Context, method, path string, body requestBody, read answerReader) error {
	var failingSince time.Time
	for {
		err := c.once(ctx, method, path, body, read)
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
			continue // the server holds the next try until the disk has room, and says why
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

func (c *Conn) once(ctx context.Context, method, path string, body requestBody, read answerReader) error {
	ctx, answered, release := c.awaitAnswer(ctx)
	defer release()
	content, size := body()
	request, err := http.NewRequestWithContext(ctx, method, "http://sortie"+path, content)
	if err != nil {
		return &api.Error{Message: err.Error()}
	}
	request.ContentLength = size
	request.Header.Set("Content-Type", api.CBOR)
	c.Waiter.announce(request)
	answer, err := c.http.Do(request)
	answered()
	if err != nil {
		return err
	}
	defer answer.Body.Close()
	if answer.StatusCode == http.StatusOK {
		return read(answer)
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

// awaitAnswer gives a request [answerTimeout] from when it has been sent, and again from each interim answer, whose
// reason goes to Notices. The caller calls answered when the answer begins, and release when the request is over.
func (c *Conn) awaitAnswer(ctx context.Context) (_ context.Context, answered, release func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	var over atomic.Bool
	timer := time.AfterFunc(Forever, func() {
		if !over.Load() {
			cancel(fmt.Errorf("it has not answered within %s", answerTimeout))
		}
	})
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		WroteRequest: func(httptrace.WroteRequestInfo) { timer.Reset(answerTimeout) },
		Got1xxResponse: func(_ int, header textproto.MIMEHeader) error {
			timer.Reset(answerTimeout)
			reason, _ := url.PathUnescape(header.Get(api.WaitingHeader))
			if reason != "" && c.reason.Swap(reason) != reason {
				fmt.Fprintln(c.Notices, "sortie: waiting, as", reason)
			}
			return nil
		},
	})
	return ctx, func() { over.Store(true) }, func() {
		timer.Stop()
		cancel(nil)
	}
}

// Proxy passes a browser's requests on to the server. With no server it drops the browser's connection, just as a
// server that has died would.
func (c *Conn) Proxy() http.Handler {
	proxy := &httputil.ReverseProxy{
		Transport: c.http.Transport,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host = "http", "sortie"
			r.Out.Header.Del("Authorization")
		},
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
		ErrorLog:     log.New(io.Discard, "", 0),
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), proxyTimeout)
		defer cancel()
		proxy.ServeHTTP(w, r.WithContext(ctx))
	})
}

package client

import (
	"context"
	"fmt"
	"net/http/httptrace"
	"net/textproto"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
)

// awaitAnswer gives a request [answerTimeout] from when it has been sent, and again from each
// interim answer, whose reason it passes on. Answered ends that wait, and release the request.
func (c *Client) awaitAnswer(ctx context.Context) (_ context.Context, answered, release func()) {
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
			// A server in this process gives its own notices.
			if reason != "" && c.reason.Swap(reason) != reason && c.Direct == nil {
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

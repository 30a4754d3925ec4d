// Package dashboard is the page that shows a cluster: served live on loopback by [Open], and saved
// with its figures by [WriteReport]. The page itself is in page/, and needs no build step.
package dashboard

import (
	"crypto/rand"
	"crypto/subtle"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/netutil"
)

const (
	usualPort = 8787
	// Any user of the host may connect to the port, so the connections are limited in number and in time.
	maxConnections, connectionTimeout = 256, 10 * time.Second
	maxHeaderBytes                    = 64 << 10
)

// These say why a request is refused.
const (
	wrongHost   = "Open the dashboard as 127.0.0.1 or localhost; `sortie dashboard` prints the tunnel for that."
	wrongOrigin = "The dashboard answers its own page alone."
	wrongToken  = "This link has no token, or that of an earlier server. Run `sortie dashboard` for the right one."
)

// allowed are the routes that the token opens. None of them lets the token's holder start a command of their own.
var allowed = []string{
	"GET /metrics",
	"GET /v1/server",
	"GET /v1/status",
	"GET /v1/overview",
	"GET /v1/timeline",
	"GET /v1/report",
	"GET /v1/workers",
	"GET /v1/blocks",
	"GET /v1/usage",
	"GET /v1/jobs/{job}",
	"GET /v1/jobs/{job}/tasks",
	"GET /v1/jobs/{job}/task",
	"GET /v1/jobs/{job}/output",
	"GET /v1/jobs/{job}/why",
	"GET /v1/jobs/{job}/failures",
	"POST /v1/jobs/{job}/cancel",
	"POST /v1/jobs/{job}/retry",
}

// Dashboard is a listener on loopback. Each has a new token, because once a server has gone, another user may take
// the port and receive the old token from a page that is still open.
type Dashboard struct {
	Port   int
	Token  string
	server *http.Server
}

// Open serves the page, and the part of a server's API that it needs.
func Open(api http.Handler, errorLog *log.Logger) (*Dashboard, error) {
	listener, err := net.Listen("tcp4", fmt.Sprint("127.0.0.1:", usualPort))
	if err != nil {
		listener, err = net.Listen("tcp4", "127.0.0.1:0")
	}
	if err != nil {
		return nil, fmt.Errorf("the dashboard cannot listen on loopback: %w", err)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", servePage)
	for _, pattern := range allowed {
		mux.Handle(pattern, api)
	}
	d := &Dashboard{Port: listener.Addr().(*net.TCPAddr).Port, Token: rand.Text()}
	d.server = &http.Server{
		Handler: d.guard(mux), ErrorLog: errorLog,
		ReadTimeout: connectionTimeout, IdleTimeout: connectionTimeout, MaxHeaderBytes: maxHeaderBytes,
	}
	go d.server.Serve(netutil.LimitListener(listener, maxConnections)) //nolint:errcheck // it returns only at Close
	return d, nil
}

// Close closes the port and its connections at once.
func (d *Dashboard) Close() { _ = d.server.Close() }

// guard checks a request's host, origin and token. The token is not a cookie, as a browser would send a cookie to every
// other port of the host too.
func (d *Dashboard) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name, value := range map[string]string{
			"Cache-Control": "no-store", "Referrer-Policy": "no-referrer",
			"X-Content-Type-Options": "nosniff", "X-Frame-Options": "DENY",
		} {
			w.Header().Set(name, value)
		}
		refuse := func(status int, why string) {
			w.Header().Set("Connection", "close")
			http.Error(w, why, status)
		}
		token, inHeader := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
		if !inHeader {
			token = r.URL.Query().Get("token")
		}
		// A tunnel may have any port, so only the host's name is checked.
		switch origin := r.Header.Get("Origin"); {
		case !slices.Contains([]string{"127.0.0.1", "localhost", "::1"}, (&url.URL{Host: r.Host}).Hostname()):
			refuse(http.StatusForbidden, wrongHost)
		case origin != "" && origin != "http://"+r.Host:
			refuse(http.StatusForbidden, wrongOrigin)
		case subtle.ConstantTimeCompare([]byte(token), []byte(d.Token)) != 1:
			refuse(http.StatusUnauthorized, wrongToken)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

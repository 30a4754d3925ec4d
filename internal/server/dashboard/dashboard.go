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
	// Any user of the host may connect, so connections are few and soon over.
	maxConnections = 256
	patience       = 10 * time.Second
)

// allowed are the routes that the token opens. With none of them can its holder start a command of their own.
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

// Dashboard is a listener on loopback. Its token is new each time: once a server has gone,
// another user may take the port, and hear the old token from a page that is still open.
type Dashboard struct {
	Port   int
	Token  string
	server *http.Server
}

// Open serves the page, and the part of a server's API that it needs.
func Open(api http.Handler, complaints *log.Logger) (*Dashboard, error) {
	listener, err := net.Listen("tcp4", fmt.Sprint("127.0.0.1:", usualPort))
	if err != nil {
		if listener, err = net.Listen("tcp4", "127.0.0.1:0"); err != nil {
			return nil, fmt.Errorf("the dashboard cannot listen on loopback: %w", err)
		}
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", servePage)
	for _, pattern := range allowed {
		mux.Handle(pattern, api)
	}
	d := &Dashboard{Port: listener.Addr().(*net.TCPAddr).Port, Token: rand.Text()}
	d.server = &http.Server{Handler: d.guard(mux), ReadTimeout: patience, IdleTimeout: patience, MaxHeaderBytes: 64 << 10, ErrorLog: complaints}
	go d.server.Serve(netutil.LimitListener(listener, maxConnections)) //nolint:errcheck // it returns only when it is closed
	return d, nil
}

// Close stops it at once.
func (d *Dashboard) Close() { _ = d.server.Close() }

// guard uses no cookie, as a browser would send that to every other port of the host.
func (d *Dashboard) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name, value := range map[string]string{
			"Cache-Control": "no-store", "Referrer-Policy": "no-referrer", "X-Content-Type-Options": "nosniff", "X-Frame-Options": "DENY",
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
		// A tunnel may have any port, so only the name is checked.
		switch origin := r.Header.Get("Origin"); {
		case !slices.Contains([]string{"127.0.0.1", "localhost", "::1"}, (&url.URL{Host: r.Host}).Hostname()):
			refuse(http.StatusForbidden, "Open the dashboard as 127.0.0.1 or localhost; `sortie dashboard` prints the tunnel for that.")
		case origin != "" && origin != "http://"+r.Host:
			refuse(http.StatusForbidden, "The dashboard answers its own page alone.")
		case subtle.ConstantTimeCompare([]byte(token), []byte(d.Token)) != 1:
			refuse(http.StatusUnauthorized, "This link has no token, or that of an earlier server. Run `sortie dashboard` for the right one.")
		default:
			next.ServeHTTP(w, r)
		}
	})
}

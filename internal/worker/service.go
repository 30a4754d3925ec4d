package worker

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/node/ports"
)

const (
	pagesVariable = "SORTIE_PAGES"
	// maxPagesFile keeps a service from filling the journal.
	maxPagesFile = 8 << 10
)

// openService gives a service its port, and watches for it to be opened. It first waits out the
// service's back-off, and returns the ending of an attempt that was stopped meanwhile.
func (w *worker) openService(l *launch) *task.Ending {
	ctx, cancel := w.context(l.attempt)
	select {
	case <-time.After(l.BackOff):
	case <-ctx.Done():
		cancel()
		return w.stopRequest(l.attempt)
	}
	if err := w.Scratch.Make(""); err != nil {
		cancel()
		return new(w.notStarted(program.CodeOtherFault, err))
	}
	pages := filepath.Join(string(w.Scratch), fmt.Sprint("pages-", l.Attempt))
	l.litter = append(l.litter, pages)
	w.mu.Lock()
	defer w.mu.Unlock()
	l.service.stopWatching() // a call that was taken back from its runner is prepared again
	if l.service.unwatch = cancel; l.MPI != nil {
		l.service.port = l.MPI.Port
	} else {
		l.service.port = w.servicePort()
	}
	l.command.Env = slices.Concat(l.command.Env, []string{fmt.Sprint("SORTIE_PORT=", l.service.port), pagesVariable + "=" + pages})
	if l.onFirstNode() {
		go w.watchService(ctx, l.attempt, l.service.port, pages)
	}
	return nil
}

// service is what the worker knows of an attempt that stays up. The worker's lock guards it.
type service struct {
	port    int
	unwatch context.CancelFunc
	ready   *protocol.Ready
}

func (s *service) stopWatching() {
	if s.unwatch != nil {
		s.unwatch()
	}
}

// servicePort is free now, and promised to no other task of this worker.
func (w *worker) servicePort() int {
	for {
		port := ports.Free(1)
		promised := port >= w.identity.FirstPort && port < w.identity.FirstPort+w.identity.Size.CPUs
		for _, a := range w.attempts {
			promised = promised || a.service.port == port
		}
		if !promised {
			return port
		}
	}
}

// watchService tells the server whenever a service opens or closes its port, and ends one that leaves it closed.
func (w *worker) watchService(ctx context.Context, a *attempt, port int, pages string) {
	limit := cmp.Or(a.step.Startup, task.DefaultServiceStartup)
	for {
		own, fault := w.awaitListener(ctx, a, port, limit)
		endpoint := task.Endpoint{Host: own.IP.String(), Port: port, Pages: readPages(pages)}
		w.mu.Lock()
		if own.IP.IsUnspecified() {
			endpoint.Host = cmp.Or(w.address, w.identity.Host)
		}
		if fault == "" {
			w.announce(ctx, a, endpoint)
		} else if ctx.Err() == nil {
			w.stop(a, task.Ending{Cause: task.NotReady, ExitCode: program.CodeTimedOut, Reason: fault}).wake()
		}
		w.mu.Unlock()
		if fault != "" || !own.AwaitClose(ctx) {
			return
		}
		w.mu.Lock()
		w.announce(ctx, a, task.Endpoint{})
		w.mu.Unlock()
	}
}

// announce needs the worker's lock, under which ctx ends with the attempt.
func (w *worker) announce(ctx context.Context, a *attempt, endpoint task.Endpoint) {
	if ctx.Err() == nil {
		a.service.ready = &protocol.Ready{Attempt: a.Attempt, Endpoint: endpoint}
		w.outbox.ready(a.service.ready)
	}
}

// awaitListener returns the socket on which an attempt listens, or why there is none. It prefers one that other hosts reach.
func (w *worker) awaitListener(ctx context.Context, a *attempt, port int, limit time.Duration) (own ports.Listener, fault string) {
	for began, pause := time.Now(), time.Duration(0); ; {
		fault = fmt.Sprintf("it did not open port %d within %s; make it listen on $SORTIE_PORT, or raise --startup-time", port, limit)
		for _, found := range ports.Listeners(port, pause) {
			if !w.owns(a, found) {
				fault = fmt.Sprintf("after %s its port %d is held by a process that it did not start, of user id %d; "+
					"run the program itself, and not through a daemon", limit, port, found.UID)
			} else if own.IP == nil || own.IP.IsLoopback() {
				own = found
			}
		}
		if own.IP != nil {
			return own, ""
		}
		if time.Since(began) >= limit {
			return own, fault
		}
		pause = min(20*time.Millisecond+time.Since(began)/20, time.Second)
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return own, fault
		}
	}
}

func (w *worker) owns(a *attempt, l ports.Listener) bool {
	var roots []*process.Process
	w.mu.Lock()
	for _, p := range a.processes() {
		roots = append(roots, p.process)
	}
	w.mu.Unlock()
	return process.HoldSocket(roots, l.Inode, l.UID)
}

// readPages takes the lines that are "URL NAME". Other schemes than a web page's would be unsafe as links.
func readPages(path string) (pages []task.Page) {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	for lines := bufio.NewScanner(io.LimitReader(file, maxPagesFile)); lines.Scan(); {
		link, name, _ := strings.Cut(strings.TrimSpace(strings.ToValidUTF8(lines.Text(), "?")), " ")
		if parsed, err := url.Parse(link); err == nil && parsed.Host != "" && (parsed.Scheme == "http" || parsed.Scheme == "https") {
			pages = append(pages, task.Page{Name: cmp.Or(strings.TrimSpace(name), "page"), URL: parsed.String()})
		}
	}
	return pages
}

// noteAddress keeps the address from which the server was reached, where the host's name may mean
// nothing to others, as a pod's does not.
func (w *worker) noteAddress(conn net.Conn) {
	if local, ok := conn.LocalAddr().(*net.TCPAddr); ok && w.OwnEnv && !local.IP.IsLoopback() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.address = local.IP.String()
	}
}

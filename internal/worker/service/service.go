// Package service gives a task that stays up its port, and tells the server when the task listens there.
// Start with [Open]. An actor has no port, and starts with [OpenActor].
package service

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/system/taskfiles"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/attempt"
	"github.com/sortie-hpc/sortie/internal/worker/node/ports"
	"github.com/sortie-hpc/sortie/internal/worker/uplink/mailbox"
)

const (
	// PagesVariable names the file in which a service may list its web pages.
	PagesVariable = "SORTIE_PAGES"
	// maxPagesFile keeps a service from filling the journal.
	maxPagesFile = 8 << 10
	// openPoll is the time between looks at a port that is open.
	openPoll = time.Second
)

// promised holds the ports that this process has given to services, which may not have opened them yet.
var promised sync.Map

// Service is one attempt of a service, from just before its start until its end.
type Service struct {
	attempt *attempt.Attempt
	port    int
	pages   string // the path of its file of pages
	unwatch context.CancelFunc
}

// Open waits out the service's back-off, chooses a port, and starts to watch it. If the attempt cannot start, or is
// stopped meanwhile, Open returns its ending.
func Open(a *attempt.Attempt) (*Service, *task.Ending) {
	attempt.Sleep(a.Context(), a.BackOff)
	if a.StopRequest() != nil {
		return nil, a.StopRequest()
	}
	if err := a.Host.Scratch.Make(""); err != nil {
		return nil, new(a.NotStarted(err))
	}
	ctx, unwatch := context.WithCancel(a.Context())
	pages := filepath.Join(string(a.Host.Scratch), fmt.Sprint("pages-", a.Attempt))
	s := &Service{attempt: a, port: choosePort(a), pages: pages, unwatch: unwatch}
	a.Leftovers = append(a.Leftovers, pages)
	if a.IsLead() {
		go s.watch(ctx)
	}
	return s, nil
}

// choosePort returns a port that is free now, and that no other task of this worker has been given.
func choosePort(a *attempt.Attempt) int {
	if a.MPI != nil {
		return a.MPI.Port
	}
	for {
		port := ports.Free(1)
		if first := a.Host.FirstPort; port >= first && port < first+a.Host.Node.Size.CPUs {
			continue
		}
		if _, taken := promised.LoadOrStore(port, a); !taken {
			return port
		}
	}
}

// Env returns the variables that tell the service its port and its file of pages.
func (s *Service) Env() []string {
	return []string{fmt.Sprint("SORTIE_PORT=", s.port), PagesVariable + "=" + s.pages}
}

// Close stops watching the port, and frees it.
func (s *Service) Close() {
	s.unwatch()
	promised.CompareAndDelete(s.port, s.attempt)
}

// watch tells the server whenever the service opens or closes its port, and stops a service that leaves it closed.
func (s *Service) watch(ctx context.Context) {
	a := s.attempt
	for {
		own, fault := s.awaitListener(ctx)
		if ctx.Err() != nil {
			return
		}
		if fault != "" {
			a.Stop(task.Ending{Cause: task.NotReady, ExitCode: program.CodeTimedOut, Reason: fault})
			return
		}
		announce(ctx, a, task.Endpoint{Host: s.hostOf(own), Port: s.port, Pages: readPages(s.pages)})
		if !awaitClose(ctx, own) {
			return
		}
		announce(ctx, a, task.Endpoint{})
	}
}

// awaitClose returns false if ctx ends first.
func awaitClose(ctx context.Context, own ports.Listener) bool {
	for attempt.Sleep(ctx, openPoll) {
		if !own.IsOpen(openPoll) && !own.IsOpen(0) { // a reading may miss a line while the kernel's table changes
			return true
		}
	}
	return false
}

// hostOf returns the name or address at which other tasks reach a listener.
func (s *Service) hostOf(listener ports.Listener) string {
	switch host := s.attempt.Host; {
	case !listener.IP.IsUnspecified():
		return listener.IP.String()
	case host.OwnEnv: // the host's name may mean nothing to other hosts, as with a pod
		return cmp.Or(host.Link.Address(), host.Name)
	default:
		return host.Name
	}
}

func announce(ctx context.Context, a *attempt.Attempt, endpoint task.Endpoint) {
	a.Host.Link.Send(func(m *mailbox.Mailbox) {
		if ctx.Err() == nil {
			m.Ready(&a.Mail, endpoint)
		}
	})
}

// awaitListener returns the socket on which the service listens, or why there is none within its start-up time.
// It prefers a socket that other hosts can reach.
func (s *Service) awaitListener(ctx context.Context) (own ports.Listener, fault string) {
	limit := cmp.Or(s.attempt.Step.Startup, task.DefaultServiceStartup)
	began := time.Now()
	for pause := time.Duration(0); attempt.Sleep(ctx, pause); {
		fault = fmt.Sprintf("it did not open port %d within %s; "+
			"make it listen on $SORTIE_PORT, or raise --startup-time", s.port, limit)
		for _, found := range ports.Listeners(s.port, pause) {
			if !s.owns(found) {
				fault = fmt.Sprintf("after %s its port %d is held by a process that it did not start, of user id %d; "+
					"run the program itself, and not through a daemon", limit, s.port, found.UID)
			} else if own.IP == nil || own.IP.IsLoopback() {
				own = found
			}
		}
		if own.IP != nil {
			return own, ""
		}
		if time.Since(began) >= limit {
			break
		}
		pause = min(20*time.Millisecond+time.Since(began)/20, time.Second)
	}
	return own, fault
}

func (s *Service) owns(listener ports.Listener) bool {
	var roots []*process.Process
	for _, p := range s.attempt.Processes() {
		roots = append(roots, p.Process)
	}
	return process.HoldSocket(roots, listener.Inode, listener.UID)
}

// readPages takes the lines of the form "URL NAME". It takes only http and https, as other schemes are unsafe in links.
func readPages(path string) (pages []task.Page) {
	for line := range strings.Lines(taskfiles.ReadStart(path, maxPagesFile)) {
		link, name, _ := strings.Cut(strings.TrimSpace(strings.ToValidUTF8(line, "?")), " ")
		parsed, err := url.Parse(link)
		if err == nil && parsed.Host != "" && (parsed.Scheme == "http" || parsed.Scheme == "https") {
			pages = append(pages, task.Page{Name: cmp.Or(strings.TrimSpace(name), "page"), URL: parsed.String()})
		}
	}
	return pages
}

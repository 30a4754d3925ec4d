package cluster

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/sortie-hpc/sortie/internal/client/remote"
	"github.com/sortie-hpc/sortie/internal/client/tunnel"
	"github.com/sortie-hpc/sortie/internal/server"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/system/inherit"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/ssh"
)

// relayAction is what a [Remote] asks for. Each is safe to repeat.
type relayAction string

const (
	look        relayAction = "look"    // say whether a server answers
	inspect     relayAction = "inspect" // the same, and if no server answers, read the directory
	toServer    relayAction = "server"  // connect the stream to the server's HTTP API
	toRecords   relayAction = "records" // connect the stream to the same API, answered from the directory
	awaitServer relayAction = "await"
	survey      relayAction = "survey"
	up          relayAction = "up"
	down        relayAction = "down"
	origin      relayAction = "origin" // give the directory and environment that tasks start with
	toPage      relayAction = "page"   // connect the stream to a service's web page
)

type relayRequest struct {
	Action relayAction
	// Dir is the directory as it was typed, and Name the whole --dir value, for messages.
	Dir, Name string
	Flags     Flags
	// The site file of Flags comes as its text. If the client has no such file, SitePaths lists the paths that the file
	// may have on the relay's host.
	SiteText  []byte
	SitePaths []string
	Variables []string
	Page      *tunnel.Page
}

type relayReply struct {
	Error, Notices string
	Usage          bool   // the error is a UsageError
	Absent         string // why no server answers
	Readable       bool   // with no server, the directory can still be read
	Changed        bool   // up started a server, or down stopped one
	Host           string
	PID            int
	Home           string
	Env            []string
	Settings       *task.Settings
	Prospect       Preview
}

// relay answers a [Remote] on the cluster's host. It runs in the user's home directory.
type relay struct {
	ctx   context.Context
	login func() error

	mu      sync.Mutex
	records func(context.Context) (net.Conn, error)
	finder  *finder
}

// Relay serves a [Remote] on standard input and output, until its link ends.
func Relay(ctx context.Context) error {
	r := &relay{ctx: ctx, login: sync.OnceValue(remote.AdoptLoginEnvironment)}
	return remote.Serve(func(request relayRequest) (reply relayReply, onward net.Conn) {
		onward, err := r.answer(&request, &reply)
		if err != nil {
			_, reply.Usage = errors.AsType[*UsageError](err)
			reply.Error = err.Error()
		}
		return reply, onward
	})
}

func (r *relay) answer(request *relayRequest, reply *relayReply) (onward net.Conn, err error) {
	path, err := filepath.Abs(cmp.Or(fromHome(request.Dir), ".sortie"))
	if err != nil {
		return nil, err
	}
	dir := clusterdir.Dir(path)
	// These need the login environment, as up and down run the scheduler's commands.
	if request.Action == up || request.Action == down || request.Action == origin {
		if err := r.login(); err != nil {
			return nil, err
		}
	}
	switch request.Action {
	case look, inspect:
		ctx, cancel := context.WithTimeout(r.ctx, commandTimeout) // the relay cannot tell the user of a longer wait
		defer cancel()
		var cause error
		_, cause, err = r.finderOf(dir).find(ctx)
		if cause != nil {
			reply.Absent = noServer(dir, request.Name, cause).Error()
			if request.Action == inspect && dir.Exists() && !errors.Is(cause, fs.ErrPermission) {
				reply.Readable = true
				_, err = r.read(dir, true)
			}
		}
	case toServer:
		return r.finderOf(dir).dial(r.ctx)
	case toRecords:
		dial, err := r.read(dir, false)
		if err != nil {
			return nil, err
		}
		return dial(r.ctx)
	case toPage:
		if here, _ := os.Hostname(); !request.Page.ReachableFrom(here) {
			return nil, fmt.Errorf("it listens only on the loopback of %s, and ssh has led to %s",
				request.Page.Host, here)
		}
		return net.DialTimeout("tcp", request.Page.Address, commandTimeout)
	case awaitServer:
		err = AwaitServer(r.ctx, dir)
	case survey:
		reply.Prospect = r.survey(dir, request)
	case up:
		err = r.up(dir, request, reply)
	case down:
		notices := &ssh.Transcript{}
		reply.Changed, err = Down(r.ctx, dir, notices)
		reply.Notices = notices.String()
	case origin:
		reply.Env, reply.Settings = os.Environ(), inherit.Own()
		reply.Home, err = os.Getwd()
	default:
		err = fmt.Errorf("its sortie does not know the request %q; install a newer one", request.Action)
	}
	return nil, err
}

// fromHome reads a path as a shell in the home directory would.
func fromHome(path string) string {
	if path == "~" || strings.HasPrefix(path, "~/") {
		return "." + path[1:]
	}
	return path
}

func (r *relay) finderOf(dir clusterdir.Dir) *finder {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.finder == nil {
		r.finder = newFinder(dir, io.Discard)
	}
	return r.finder
}

func (r *relay) read(dir clusterdir.Dir, afresh bool) (_ func(context.Context) (net.Conn, error), err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if afresh || r.records == nil {
		r.records, err = server.Read(dir)
	}
	return r.records, err
}

// up starts the server. A server on another host counts as up, because one ssh alias may lead to several login nodes.
func (r *relay) up(dir clusterdir.Dir, request *relayRequest, reply *relayReply) (err error) {
	flags := request.Flags
	if flags.Site != "" {
		flags.Site, err = placeSite(dir, request)
		if err != nil {
			return err
		}
	}
	access, err := reach(r.ctx, dir)
	if err == nil && !access.Embedded {
		err = checkFlags(r.ctx, dir, flags)
	} else {
		notices := &ssh.Transcript{}
		options := Options{Flags: flags, Dir: string(dir), Notices: notices}
		access, reply.Changed, err = Up(r.ctx, options, append([]string{"up", "--report"}, flags.args()...))
		reply.Notices = notices.String()
	}
	if err == nil {
		reply.Host, reply.PID = access.Host, access.PID
	}
	return err
}

// placeSite returns the path of the request's site file on this host. A file that came as text is saved in the
// cluster's directory, unless the cluster already uses a file with the same text.
func placeSite(dir clusterdir.Dir, request *relayRequest) (string, error) {
	for _, path := range request.SitePaths {
		if _, err := os.Stat(path); err == nil {
			return filepath.Abs(path)
		}
	}
	if request.SitePaths != nil {
		return "", usagef("the site file %s is on neither machine; give its path on either", request.Flags.Site)
	}
	last, _ := lastFlags(dir)
	if text, err := os.ReadFile(last.Site); err == nil && bytes.Equal(text, request.SiteText) {
		return last.Site, nil
	}
	path := dir.SiteCopy(filepath.Base(request.Flags.Site))
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return "", err
	}
	return path, clusterdir.Replace(path, request.SiteText)
}

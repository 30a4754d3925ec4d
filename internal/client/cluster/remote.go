package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/client/remote"
	"github.com/sortie-hpc/sortie/internal/client/tunnel"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/template"
)

// remoteGrace is how long an attached job outlives a client behind ssh. A dropped link looks like a client that has
// gone, and a laptop may be closed for the length of a meeting.
const remoteGrace = time.Hour

// Remote is a [Target] behind ssh. A [Relay] on the other host reads the directory and dials the server, so the
// cluster's key never leaves that host.
type Remote struct {
	address remote.Address
	link    *remote.Link
	notices io.Writer
}

// FindRemote returns nil unless a --dir value is of the form HOST:DIR.
func FindRemote(given string, notices io.Writer) *Remote {
	address, _ := remoteAddress(given) // Locate reports a malformed address
	if address == nil {
		return nil
	}
	return &Remote{*address, remote.NewLink(*address, notices), notices}
}

func (r *Remote) String() string { return r.address.String() }

// Close implements [Target].
func (r *Remote) Close() { r.link.Close() }

// open returns a request's stream, unless the relay refuses it.
func (r *Remote) open(ctx context.Context, request relayRequest) (reply relayReply, stream net.Conn, err error) {
	request.Dir, request.Name = r.address.Path, r.String()
	stream, err = r.link.Open(ctx, request, &reply)
	if err != nil {
		return reply, nil, err
	}
	fmt.Fprint(r.notices, reply.Notices)
	if reply.Error == "" {
		return reply, stream, nil
	}
	_ = stream.Close()
	if reply.Usage {
		return reply, nil, &UsageError{r.address.Host + ": " + reply.Error}
	}
	return reply, nil, errors.New(r.address.Host + ": " + reply.Error)
}

func (r *Remote) ask(ctx context.Context, request relayRequest) (relayReply, error) {
	reply, stream, err := r.open(ctx, request)
	if err == nil {
		_ = stream.Close()
	}
	return reply, err
}

func (r *Remote) client(action relayAction, retryTimeout time.Duration, notices io.Writer) *client.Client {
	c := client.Over(func(ctx context.Context) (net.Conn, error) {
		_, stream, err := r.open(ctx, relayRequest{Action: action})
		return stream, err
	})
	c.Conn.RetryTimeout, c.Conn.Notices, c.Conn.Up = retryTimeout, notices, upCommand(r.String())
	return c
}

func upCommand(dir string) string { return "sortie up --dir " + template.Quote(dir) }

// WaitingClient implements [Target].
func (r *Remote) WaitingClient(notices io.Writer) *client.Client {
	return r.client(toServer, client.Forever, notices)
}

// Connect implements [Target].
func (r *Remote) Connect(ctx context.Context, notices io.Writer) (*client.Client, error) {
	reply, err := r.ask(ctx, relayRequest{Action: look})
	if err != nil {
		return nil, err
	}
	if reply.Absent != "" {
		return nil, errors.New(reply.Absent)
	}
	return r.client(toServer, commandTimeout, notices), nil
}

// Inspect implements [Target].
func (r *Remote) Inspect(ctx context.Context, notices io.Writer) (c *client.Client, absent, err error) {
	reply, err := r.ask(ctx, relayRequest{Action: inspect})
	switch {
	case err != nil:
		return nil, nil, err
	case reply.Absent == "":
		return r.client(toServer, commandTimeout, notices), nil, nil
	case !reply.Readable:
		return nil, nil, errors.New(reply.Absent)
	}
	return r.client(toRecords, commandTimeout, notices), errors.New(reply.Absent), nil
}

// AwaitServer implements [Target].
func (r *Remote) AwaitServer(ctx context.Context) error {
	_, err := r.ask(ctx, relayRequest{Action: awaitServer})
	return err
}

// DialPage connects to a service's web page from the other host.
func (r *Remote) DialPage(ctx context.Context, page *tunnel.Page) (net.Conn, error) {
	_, stream, err := r.open(ctx, relayRequest{Action: toPage, Page: page})
	return stream, err
}

// Down implements [Target].
func (r *Remote) Down(ctx context.Context) (stopped bool, err error) {
	reply, err := r.ask(ctx, relayRequest{Action: down})
	return reply.Changed, err
}

// Up starts the server on the other host, unless it is up, and returns the server's host and pid.
func (r *Remote) Up(ctx context.Context, flags Flags) (host string, pid int, started bool, err error) {
	request, err := requestWithSite(up, flags)
	if err != nil {
		return "", 0, false, err
	}
	defer r.explainWait("the server of " + r.String() + " to start").Stop()
	reply, err := r.ask(ctx, request)
	return reply.Host, reply.PID, reply.Changed, err
}

// explainWait tells the user what is being waited for, unless the returned timer is stopped in time.
func (r *Remote) explainWait(what string) *time.Timer {
	return time.AfterFunc(2*quietWait, func() { fmt.Fprintln(r.notices, "sortie: waiting for", what) })
}

func requestWithSite(action relayAction, flags Flags) (request relayRequest, err error) {
	flags.defaultSite()
	request = relayRequest{Action: action, Flags: flags}
	if flags.Site != "" {
		request.SiteText, err = os.ReadFile(flags.Site)
		if errors.Is(err, fs.ErrNotExist) {
			request.SitePaths = spellings(flags.Site)
		} else if err != nil {
			return request, &UsageError{err.Error()}
		}
	}
	return request, nil
}

// spellings returns what the user may have typed for a path that has since been made absolute, by this process or by
// the shell's expansion of ~.
func spellings(path string) []string {
	paths := []string{path}
	cwd, _ := os.Getwd()
	for _, base := range []string{cwd, os.Getenv("HOME")} {
		if relative, err := filepath.Rel(base, path); err == nil && filepath.IsLocal(relative) {
			paths = append(paths, relative)
		}
	}
	return paths
}

// session joins the cluster. If cluster flags were given, it first starts a standing cluster with them. An embedded
// cluster would not do, as it would end with the ssh link.
func (r *Remote) session(ctx context.Context, options Options) (_ *Session, err error) {
	options.defaultSite()
	if options.Given() && !options.Standing {
		var started bool
		_, _, started, err = r.Up(ctx, options.Flags)
		if started {
			fmt.Fprintf(r.notices, "sortie: started the cluster in %s, which stays up until `sortie down --dir "+
				"%s`\n", r, template.Quote(r.String()))
		}
	} else {
		_, err = r.Connect(ctx, r.notices)
	}
	if err != nil {
		r.Close()
		return nil, err
	}
	return &Session{Client: r.WaitingClient(r.notices), Kept: true, Remote: r}, nil
}

// Adopt gives a job the home directory, variables and settings of a login on the other host.
func (r *Remote) Adopt(ctx context.Context, job *task.Job) error {
	defer r.explainWait("your login shell on " + r.address.Host).Stop()
	reply, err := r.ask(ctx, relayRequest{Action: origin})
	job.Cwd, job.Settings, job.Grace = reply.Home, reply.Settings, remoteGrace
	if job.Env != nil {
		job.Env = reply.Env
	}
	return err
}

package cluster

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"

	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/client/remote"
	"github.com/sortie-hpc/sortie/internal/server"
)

// Target is the standing cluster that a --dir value names, on this machine or behind ssh.
type Target interface {
	// String is a --dir value for it.
	String() string
	// Connect returns a client of the server, which must be up.
	Connect(ctx context.Context, notices io.Writer) (*client.Client, error)
	// Inspect is like Connect, but with no server it returns a client that answers from the directory. Absent then says
	// why there is no server.
	Inspect(ctx context.Context, notices io.Writer) (c *client.Client, absent, err error)
	// WaitingClient, AwaitServer and Down do what the functions of those names do for a directory.
	WaitingClient(notices io.Writer) *client.Client
	AwaitServer(ctx context.Context) error
	Down(ctx context.Context) (stopped bool, err error)
	// Close ends the link to a remote cluster. So does the end of the process.
	Close()
}

// Find returns the cluster of a --dir value. A remote cluster is not dialed until it is used. Notices is told of any
// long wait, for an ssh link or for the directory.
func Find(given string, notices io.Writer) (Target, error) {
	if behindSSH := FindRemote(given, notices); behindSSH != nil {
		return behindSSH, nil
	}
	dir, _, err := Locate(given)
	return localTarget{newFinder(dir, notices)}, err
}

func remoteAddress(given string) (*remote.Address, error) {
	address, err := remote.Parse(cmp.Or(given, os.Getenv("SORTIE_DIR")))
	if err != nil {
		return nil, &UsageError{err.Error()}
	}
	return address, nil
}

// localTarget is a cluster whose directory this machine sees.
type localTarget struct{ *finder }

func (l localTarget) String() string { return string(l.dir) }

func (l localTarget) Connect(ctx context.Context, notices io.Writer) (*client.Client, error) {
	_, absent, err := l.find(ctx)
	if absent != nil {
		err = noServer(l.dir, "", absent)
	}
	if err != nil {
		return nil, err
	}
	return l.client(commandTimeout, notices), nil
}

func (l localTarget) Inspect(ctx context.Context, notices io.Writer) (c *client.Client, absent, err error) {
	_, absent, err = l.find(ctx)
	if err != nil {
		return nil, nil, err
	}
	if absent == nil {
		return l.client(commandTimeout, notices), nil, nil
	}
	absent = noServer(l.dir, "", absent)
	dial, err := server.Read(l.dir)
	if !l.dir.Exists() || errors.Is(err, fs.ErrPermission) {
		err = absent
	}
	if err != nil {
		return nil, nil, err
	}
	return client.Over(dial), absent, nil
}

func (l localTarget) WaitingClient(notices io.Writer) *client.Client {
	return l.client(client.Forever, notices)
}
func (l localTarget) AwaitServer(ctx context.Context) error  { return AwaitServer(ctx, l.dir) }
func (l localTarget) Down(ctx context.Context) (bool, error) { return Down(ctx, l.dir, l.notices) }
func (localTarget) Close()                                   {}

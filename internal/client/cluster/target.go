package cluster

import (
	"cmp"
	"context"
	"io"
	"os"

	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/client/remote"
)

// Target is the standing cluster that a --dir value names, on this machine or behind ssh.
type Target interface {
	// String is a --dir value for it.
	String() string
	// Connect returns a client of the server, which must be up.
	Connect(ctx context.Context, notices io.Writer) (*client.Client, error)
	// Inspect is like Connect, but with no server it reads the directory as it stands.
	// Absent then says why there is none.
	Inspect(ctx context.Context, notices io.Writer) (c *client.Client, absent, err error)
	// Patient, AwaitServer and Down do what the functions of those names do for a directory.
	Patient(notices io.Writer) *client.Client
	AwaitServer(ctx context.Context) error
	Down(ctx context.Context) (stopped bool, err error)
	// Close ends the link to a remote cluster. So does the end of the process.
	Close()
}

// Find returns the cluster of a --dir value. A remote one is not dialed until it is used, and
// tells notices why it waits for its link. One on this machine tells them of a wait for its directory.
func Find(given string, notices io.Writer) (Target, error) {
	if far := FindRemote(given, notices); far != nil {
		return far, nil
	}
	dir, _, err := Locate(given)
	return nearby{newFinder(dir, notices)}, err
}

func remoteAddress(given string) (*remote.Address, error) {
	address, err := remote.Parse(cmp.Or(given, os.Getenv("SORTIE_DIR")))
	if err != nil {
		return nil, &UsageError{err.Error()}
	}
	return address, nil
}

// nearby is a cluster whose directory this machine sees.
type nearby struct{ *finder }

func (n nearby) String() string { return string(n.dir) }

func (n nearby) Connect(ctx context.Context, notices io.Writer) (*client.Client, error) {
	_, absent, err := n.find(ctx)
	if absent != nil {
		err = noServer(n.dir, absent)
	}
	if err != nil {
		return nil, err
	}
	return n.client(commandPatience, notices), nil
}

func (n nearby) Inspect(ctx context.Context, notices io.Writer) (c *client.Client, absent, err error) {
	_, absent, err = n.find(ctx)
	if err != nil {
		return nil, nil, err
	} else if absent == nil {
		return n.client(commandPatience, notices), nil, nil
	}
	absent = noServer(n.dir, absent)
	c, err = readRecords(n.dir, absent)
	if err != nil {
		return nil, nil, err
	}
	return c, absent, nil
}

func (n nearby) Patient(notices io.Writer) *client.Client { return n.client(client.Forever, notices) }
func (n nearby) AwaitServer(ctx context.Context) error    { return AwaitServer(ctx, n.dir) }
func (n nearby) Down(ctx context.Context) (bool, error)   { return Down(ctx, n.dir, n.notices) }
func (nearby) Close()                                     {}

package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/peer"
	"github.com/sortie-hpc/sortie/internal/provider/allocation"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

// Session is a cluster that is ready for work.
type Session struct {
	Client *client.Client
	Dir    clusterdir.Dir
	// Remote is set, and Dir is not, when the cluster is behind ssh.
	Remote *Remote
	// Embedded says that the server is in this process. Kept says that the cluster's state can outlive this process.
	Embedded, Kept bool

	embedded *embedded
	peers    struct {
		sync.Once
		client *peer.Client
	}
}

// Peers returns the client that calls the cluster's workers. Behind ssh it has no key, and so uses only the relay.
func (s *Session) Peers() *peer.Client {
	s.peers.Do(func() {
		var key wire.Key
		if s.Remote == nil {
			if access, err := ownAccess(s.Dir); err == nil {
				key = access.Key
			}
		}
		s.peers.client = peer.NewClient(key, s.Client.Relay)
	})
	return s.peers.client
}

// String is a --dir value for the cluster.
func (s *Session) String() string {
	if s.Remote != nil {
		return s.Remote.String()
	}
	return string(s.Dir)
}

// InTask reports whether this process belongs to a sortie task.
func InTask() bool { return os.Getenv("SORTIE_JOB") != "" && os.Getenv("SORTIE_DIR") != "" }

// Open picks where to work by the rules in docs/reference/servers-and-workers.md.
// Ctx ends the wait for the cluster, and later tells [Session.Close] to hurry.
func Open(ctx context.Context, options Options) (*Session, error) {
	process.CollectLessOften()
	options.Notices = cmp.Or(options.Notices, io.Discard)
	if behindSSH := FindRemote(options.Dir, options.Notices); behindSSH != nil {
		return behindSSH.session(ctx, options)
	}
	dir, named, err := Locate(options.Dir)
	if _, bad := errors.AsType[*UsageError](err); bad || (err != nil && options.Standing) {
		return nil, err
	}
	access, err := awaitAccess(ctx, dir, options.Notices)
	if err != nil {
		return nil, err
	}
	if InTask() && options.Dir == "" {
		// If an outer run embeds the cluster, the cluster ends with that run, and only the outer run can be resumed.
		session := join(dir, options.Notices)
		session.Kept = access == nil || !access.Embedded
		return session, nil
	}
	job, allocated, err := allocation.Current(os.Getenv)
	if err != nil {
		return nil, err
	}
	allocated = allocated && !options.wantsLocal() && !options.Standing
	// A resumed run continues where its state is, even if a standing cluster has come up since.
	begun := options.Fingerprint != "" && options.earlierRun(dir) != ""
	if (!allocated || options.Dir != "") && !begun {
		switch access, err := reach(ctx, dir); {
		case err == nil && !access.Embedded:
			if err := checkFlags(ctx, dir, options.Flags); err != nil {
				return nil, err
			}
			fmt.Fprintf(options.Notices, "sortie: using the cluster in %s, whose server is on %s\n", dir, access.Host)
			return join(dir, options.Notices), nil
		case options.Standing:
			return nil, noServer(dir, "", err)
		case err != nil && !errors.Is(err, errNotUp):
			fmt.Fprintf(options.Notices, "sortie: not using the cluster in %s: %v\n", dir, err)
		}
	}
	e := &embedded{ctx: ctx, options: options}
	if allocated {
		e.allocation = &job
	}
	return e.start(dir, named)
}

// awaitAccess returns the directory's access file, or nil if there is none. It explains a long wait, and fails only
// when ctx ends.
func awaitAccess(ctx context.Context, dir clusterdir.Dir, notices io.Writer) (*wire.Access, error) {
	defer explainDiskWait(string(dir), notices).Stop()
	read := make(chan *wire.Access, 1)
	go func() {
		// A process that is stuck on a file may be unable to exit, so a child process probes the directory first. That
		// is too slow for every run, and is done only if this host has seen a server there.
		if clusterdir.ReadAccessCopy(string(dir)) != nil {
			for range dir.Probe(ctx) { // only the probe's end matters
			}
		}
		if ctx.Err() == nil {
			access, _ := dir.Access()
			read <- access
		}
	}()
	select {
	case access := <-read:
		return access, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func join(dir clusterdir.Dir, notices io.Writer) *Session {
	return &Session{Client: WaitingClient(dir, notices), Dir: dir, Kept: true}
}

// Keep leaves an embedded cluster's state in place, so that its job can be resumed.
func (s *Session) Keep() {
	if s.Embedded && s.Kept {
		s.embedded.disposable = false
	}
}

// Disposable reports whether the cluster's state is deleted when the session ends.
func (s *Session) Disposable() bool { return s.Embedded && s.embedded.disposable }

// Close ends the session. An embedded cluster first finishes the jobs that its tasks have submitted, and then stops.
func (s *Session) Close() error {
	defer s.Client.Close()
	if s.Remote != nil {
		s.Remote.Close()
	}
	if !s.Embedded {
		return nil
	}
	s.embedded.awaitJobs()
	s.embedded.awaitNotifications()
	return s.embedded.stop()
}

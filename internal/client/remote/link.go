package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/yamux"
)

const (
	// quietWait is how long a link may be slow before that is said.
	quietWait = 4 * time.Second
	// longestPause is between logins to a host that does not answer. Sites ban those who knock faster.
	longestPause = 20 * time.Second
)

// Link is a session with a host that mends itself. Goroutines may share it.
type Link struct {
	ssh   *sshCommand
	ctx   context.Context
	close context.CancelFunc
	start sync.Once
	ended chan struct{}
	// failure is why the link ended, once it has.
	failure error

	mu      sync.Mutex
	session *yamux.Session
	changed chan struct{} // closed when session is replaced
}

// NewLink returns a link that logs in at its first use. Notices hears why it waits.
func NewLink(address Address, notices io.Writer) *Link {
	l := &Link{ssh: &sshCommand{address: address, notices: notices}, ended: make(chan struct{}), changed: make(chan struct{})}
	l.ctx, l.close = context.WithCancel(context.Background())
	return l
}

// Close ends the session, and any prompt. The connection stays for later commands.
func (l *Link) Close() {
	l.close()
	l.start.Do(func() { l.end(net.ErrClosed) })
	<-l.ended
}

// Open starts a stream with a request, and reads its reply. It fails if the first login does.
// Later it waits for the link as long as it takes, and repeats the request if the link drops.
func (l *Link) Open(ctx context.Context, request, reply any) (net.Conn, error) {
	l.start.Do(func() { go func() { l.end(l.keep()) }() })
	for {
		l.mu.Lock()
		session, changed := l.session, l.changed
		l.mu.Unlock()
		if session != nil {
			if stream, err := exchange(ctx, session, request, reply); err == nil || (!session.IsClosed() && ctx.Err() == nil && !errors.Is(err, errNotSent)) {
				return stream, err
			}
		}
		select {
		case <-changed:
		case <-l.ended:
			return nil, l.failure
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// errNotSent comes from a session that is about to close.
var errNotSent = errors.New("ssh took no more")

func exchange(ctx context.Context, session *yamux.Session, request, reply any) (net.Conn, error) {
	stream, err := session.Open()
	if err != nil {
		return nil, errNotSent
	}
	defer context.AfterFunc(ctx, func() { _ = stream.SetDeadline(time.Now()) })()
	if err = send(stream, request); err != nil {
		err = errNotSent
	} else if err = receive(stream, reply); err == nil {
		return stream, nil
	}
	go stream.Close() // it blocks while the link is silent
	return nil, err
}

func (l *Link) end(failure error) {
	l.failure = failure
	close(l.ended)
}

func (l *Link) keep() error {
	session, err := l.ssh.connect(l.ctx)
	for err == nil {
		l.mu.Lock()
		close(l.changed)
		l.session, l.changed = session, make(chan struct{})
		l.mu.Unlock()
		go l.explainSilence(session)
		select {
		case <-session.CloseChan():
			session, err = l.reconnect()
		case <-l.ctx.Done():
			_ = session.Close()
			return net.ErrClosed
		}
	}
	return err
}

// reconnect fails only when the link is closed. It never repeats a login that was refused,
// as that locks accounts, but waits for the user to open a connection that it can share.
func (l *Link) reconnect() (*yamux.Session, error) {
	host, refused, explained := l.ssh.address.Host, false, ""
	l.ssh.notice("the link to %s has dropped; connecting again, while the tasks go on", host)
	for pause := time.Second; l.ctx.Err() == nil; pause = min(2*pause, longestPause) {
		if !refused || l.ssh.connected(l.ctx) {
			session, err := l.ssh.connect(l.ctx)
			if err == nil {
				l.ssh.notice("the link to %s is back", host)
				return session, nil
			}
			if refused = errors.Is(err, errRefused); err.Error() != explained && l.ctx.Err() == nil {
				explained = err.Error()
				l.ssh.notice("waiting: %v", err)
			}
		}
		// Another command may connect meanwhile.
		for waited := time.Duration(0); waited < pause; waited += time.Second {
			if sleep(l.ctx, time.Second); l.ssh.connected(l.ctx) {
				break
			}
		}
	}
	return nil, net.ErrClosed
}

func (l *Link) explainSilence(session *yamux.Session) {
	for explained := false; !session.IsClosed(); sleep(l.ctx, time.Second) {
		late := time.AfterFunc(quietWait, func() {
			l.ssh.notice("the link to %s is slow or silent; waiting for it, while the tasks go on", l.ssh.address.Host)
		})
		if explained {
			late.Stop()
		}
		began := time.Now()
		_, err := session.Ping()
		if late.Stop(); err != nil {
			return
		}
		explained = time.Since(began) > quietWait
	}
}

func sleep(ctx context.Context, span time.Duration) {
	select {
	case <-time.After(span):
	case <-ctx.Done():
	}
}

func (s *sshCommand) notice(format string, values ...any) {
	fmt.Fprintf(s.notices, "sortie: "+format+"\n", values...)
}

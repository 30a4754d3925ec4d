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

	"github.com/sortie-hpc/sortie/internal/task/template"
	"github.com/sortie-hpc/sortie/internal/transport/ssh"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

// longestPause is the longest pause between logins to a host that does not answer. Sites ban clients that
// retry faster.
const longestPause = 20 * time.Second

// Link is a session with a host, which connects again whenever the session drops. Goroutines may share it.
type Link struct {
	login *ssh.Login
	ctx   context.Context
	close context.CancelFunc
	start sync.Once
	ended chan struct{}
	// failure says why the link ended. It may be read once ended is closed.
	failure error

	mu      sync.Mutex
	session *yamux.Session
	changed chan struct{} // closed when session is replaced
}

// NewLink returns a link that logs in when it is first used. The reasons for any waits are written to notices.
func NewLink(address Address, notices io.Writer) *Link {
	login := &ssh.Login{
		Host:            address.Host,
		Notice:          func(format string, values ...any) { fmt.Fprintf(notices, "sortie: "+format+"\n", values...) },
		TerminalCommand: "sortie status --dir " + template.Quote(address.String()),
	}
	l := &Link{login: login, ended: make(chan struct{}), changed: make(chan struct{})}
	l.ctx, l.close = context.WithCancel(context.Background())
	return l
}

// Close ends the session, and any prompt. The ssh connection stays open for later commands.
func (l *Link) Close() {
	l.close()
	l.start.Do(func() { l.end(net.ErrClosed) })
	<-l.ended
}

// Open starts a stream with a request, and reads the reply. It fails if the link's first login fails. After that
// login it waits for the link as long as it takes, and repeats the request if the link drops.
func (l *Link) Open(ctx context.Context, request, reply any) (net.Conn, error) {
	l.start.Do(func() { go func() { l.end(l.stayConnected()) }() })
	for {
		l.mu.Lock()
		session, changed := l.session, l.changed
		l.mu.Unlock()
		if session != nil {
			stream, err := exchange(ctx, session, request, reply)
			dropped := session.IsClosed() || errors.Is(err, errNotSent)
			if err == nil || (!dropped && ctx.Err() == nil) {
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
var errNotSent = errors.New("the request could not be sent through ssh")

func exchange(ctx context.Context, session *yamux.Session, request, reply any) (net.Conn, error) {
	stream, err := session.Open()
	if err != nil {
		return nil, errNotSent
	}
	defer context.AfterFunc(ctx, func() { _ = stream.SetDeadline(time.Now()) })()
	err = wire.WriteFrame(stream, request)
	if err != nil {
		err = errNotSent
	} else {
		err = wire.ReadFrame(stream, reply)
	}
	if err != nil {
		go stream.Close() // Close blocks while the link is silent
		return nil, err
	}
	return stream, nil
}

func (l *Link) end(failure error) {
	l.failure = failure
	close(l.ended)
}

func (l *Link) stayConnected() error {
	session, err := connect(l.ctx, l.login)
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

// reconnect fails only when the link is closed. It never repeats a login that was refused, because that locks
// accounts. It waits instead for the user to open a connection that it can share.
func (l *Link) reconnect() (*yamux.Session, error) {
	var last error
	l.login.Notice("the link to %s has dropped; connecting again, while the tasks go on", l.login.Host)
	for pause := time.Second; l.ctx.Err() == nil; pause = min(2*pause, longestPause) {
		if !errors.Is(last, ssh.ErrRefused) || l.login.Connected(l.ctx) {
			session, err := connect(l.ctx, l.login)
			if err == nil {
				l.login.Notice("the link to %s is back", l.login.Host)
				return session, nil
			}
			if err.Error() != fmt.Sprint(last) && l.ctx.Err() == nil {
				l.login.Notice("waiting: %v", err)
			}
			last = err
		}
		for range pause / time.Second {
			sleep(l.ctx, time.Second)
			if l.login.Connected(l.ctx) { // another command has logged in meanwhile
				break
			}
		}
	}
	return nil, net.ErrClosed
}

// explainSilence tells the user when the session answers slowly, once for each slow period.
func (l *Link) explainSilence(session *yamux.Session) {
	for explained := false; !session.IsClosed(); sleep(l.ctx, time.Second) {
		late := time.AfterFunc(ssh.QuietWait, func() {
			l.login.Notice("the link to %s is slow or silent; waiting for it, while the tasks go on", l.login.Host)
		})
		if explained {
			late.Stop()
		}
		began := time.Now()
		_, err := session.Ping()
		late.Stop()
		if err != nil {
			return
		}
		explained = time.Since(began) > ssh.QuietWait
	}
}

func sleep(ctx context.Context, pause time.Duration) {
	select {
	case <-time.After(pause):
	case <-ctx.Done():
	}
}

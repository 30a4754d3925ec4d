package remote

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/yamux"
	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/task/template"
)

const (
	// turnPatience is how long another command's login may take, with its second factor, before ours starts anyway.
	turnPatience = time.Minute
	// ownFailure is the exit code with which ssh tells its own failure from the command's.
	ownFailure = 255
)

// fixedOptions override the user's config, which may be written for a shell.
var fixedOptions = []string{"-T", "-o", "RemoteCommand=none", "-o", "ClearAllForwardings=yes", "-o", "ControlMaster=auto"}

var errRefused = errors.New("the login failed")

// refusals finds ssh's line for a login that would fail again. Its exit code does not tell those apart.
var refusals = regexp.MustCompile(`[^\r\n]*(Permission denied \(|Too many authentication failures|Host key verification failed)[^\r\n]*`)

// sshCommand is how to run ssh for a host.
type sshCommand struct {
	address Address
	notices io.Writer
	// announced keeps each try of one outage from saying the same.
	announced atomic.Value
	// Both are set by configure.
	private string
	options []string
}

// configure adds what the user's config leaves open. A shared connection of their own is used as it is.
func (s *sshCommand) configure(ctx context.Context) (err error) {
	if s.private, err = privateDir(); err != nil {
		return err
	}
	config, err := exec.CommandContext(ctx, "ssh", "-G", "-T", "--", s.address.Host).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return fmt.Errorf("ssh cannot be used for %s: %s", s.address.Host, lastLines(string(exit.Stderr)))
	} else if err != nil {
		return fmt.Errorf("%s is on another host, and %w; install OpenSSH", s.address, err)
	}
	settings := map[string]string{}
	for line := range strings.Lines(string(config)) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		settings[name] = value
	}
	s.options = slices.Clone(fixedOptions)
	defaults := [][2]string{
		{"ControlPath", `"` + strings.ReplaceAll(s.private, "%", "%%") + `/%C"`}, {"ControlPersist", "8h"}, {"ServerAliveInterval", "15"},
	}
	if settings["proxyjump"] == "" && settings["proxycommand"] == "" { // it would count the time at a jump host's prompt
		defaults = append(defaults, [2]string{"ConnectTimeout", "30"})
	}
	for _, each := range defaults {
		if slices.Contains([]string{"", "no", "none", "0"}, settings[strings.ToLower(each[0])]) {
			s.options = append(s.options, "-o", each[0]+"="+each[1])
		}
	}
	return nil
}

// privateDir holds sockets that give the user's access, so it must be theirs alone. Its path
// must be short too, which rules out TMPDIR.
func privateDir() (string, error) {
	dir := filepath.Join(cmp.Or(os.Getenv("XDG_RUNTIME_DIR"), "/tmp"), fmt.Sprint("sortie-", os.Getuid()))
	_ = os.Mkdir(dir, 0o700)
	var info unix.Stat_t
	if err := unix.Lstat(dir, &info); err != nil || info.Mode&unix.S_IFMT != unix.S_IFDIR || info.Mode&0o077 != 0 || int(info.Uid) != os.Getuid() {
		return "", fmt.Errorf("cannot keep ssh's connection in %s, which is not a directory of yours alone; set XDG_RUNTIME_DIR to one that is", dir)
	}
	return dir, nil
}

func (s *sshCommand) command(ctx context.Context, options []string, remote ...string) *exec.Cmd {
	return exec.CommandContext(ctx, "ssh", slices.Concat(s.options, options, []string{"--", s.address.Host}, remote)...)
}

// connected reports whether there is a connection to share.
func (s *sshCommand) connected(ctx context.Context) bool {
	return s.command(ctx, []string{"-O", "check"}).Run() == nil
}

// awaitTurn makes commands that start together share the first one's login. It returns what ends the turn.
func (s *sshCommand) awaitTurn(ctx context.Context) func() {
	lock, err := os.Create(filepath.Join(s.private, fmt.Sprintf("%.8x.lock", sha256.Sum256([]byte(s.address.Host)))))
	if err != nil {
		return func() {}
	}
	ctx, cancel := context.WithTimeout(ctx, turnPatience)
	defer cancel()
	defer time.AfterFunc(quietWait, func() { s.notice("waiting for another sortie command, which is logging in to %s", s.address.Host) }).Stop()
	for errors.Is(unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) && ctx.Err() == nil {
		sleep(ctx, 10*time.Millisecond)
	}
	return func() { _ = lock.Close() }
}

// connect logs in if need be, and starts the far end. The session lasts no longer than ctx.
func (s *sshCommand) connect(ctx context.Context) (*yamux.Session, error) {
	if s.options == nil {
		if err := s.configure(ctx); err != nil {
			return nil, err
		}
	}
	endTurn := sync.OnceFunc(s.awaitTurn(ctx))
	defer endTurn()
	said := &Transcript{} // mostly banners, so it is shown only with a prompt, a wait or a failure
	prompts, err := listenForPrompts(s.private, said)
	if err != nil {
		return nil, err
	}
	defer prompts.close()

	ctx, kill := context.WithCancel(ctx)
	ssh := s.command(ctx, prompts.options, "/bin/sh")
	ssh.Env, ssh.Stderr = append(os.Environ(), prompts.env...), said
	// In a session of its own, neither ssh nor a jump host's gets Ctrl-C, after which there is a job to cancel.
	ssh.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGTERM}
	ssh.Cancel = func() error { return ssh.Process.Signal(syscall.SIGTERM) }
	ssh.WaitDelay = 200 * time.Millisecond // the shared connection may hold the pipes open
	far, err := startShell(ssh)
	if err != nil {
		kill()
		return nil, err
	}
	defer time.AfterFunc(quietWait, func() {
		if prompts.asked.Load() || far.copying.Load() {
			return
		}
		// Some sites print an address to visit, and ask nothing.
		if text := strings.TrimRight(s.address.Host+"\n"+said.takeUnseen(), "\r\n"); s.announced.Swap(text) != text {
			s.notice("waiting for ssh %s", text)
		}
	}).Stop()
	stop := func() {
		_ = far.Close()
		defer time.AfterFunc(time.Second, kill).Stop()
		_ = ssh.Wait()
		kill()
	}
	defer context.AfterFunc(ctx, func() { _ = far.Close() })()
	if err = far.startRelay(s, endTurn); err != nil {
		stop()
		return nil, s.explain(err, ssh.ProcessState.ExitCode(), said.String(), prompts.unanswered.Load())
	}
	session, err := yamux.Client(far, streamConfig())
	if err != nil {
		stop()
		return nil, err
	}
	go func() {
		<-session.CloseChan()
		stop()
	}()
	return session, nil
}

func (s *sshCommand) explain(err error, code int, said string, unanswered bool) error {
	host, words := s.address.Host, lastLines(said)
	refusal := refusals.FindString(said) // a jump host's is not the last line
	if unanswered {
		refusal = "ssh asked a question, and no terminal answered"
	}
	switch {
	case !errors.Is(err, errEnded):
		return err
	case unanswered || (code == ownFailure && refusal != ""):
		return fmt.Errorf("%w (%s); log in from a terminal with `sortie status --dir %s`, and other commands share that connection",
			errRefused, refusal, template.Quote(s.address.String()))
	case code != ownFailure:
		return fmt.Errorf("cannot start sortie on %s: %s", host, cmp.Or(words, fmt.Sprintf("its shell ended; see that `ssh %s true` works", host)))
	case strings.Contains(words, "Could not resolve"):
		return fmt.Errorf("cannot reach %s (%s); check its name and your network, or for a directory on this machine start its path with ./", host, words)
	default:
		return fmt.Errorf("cannot reach %s (%s); see that `ssh %[1]s true` works", host, cmp.Or(words, "the connection was closed"))
	}
}

// lastLines joins the end of a text, which a banner may have made long, into one line.
func lastLines(text string) string {
	lines := strings.FieldsFunc(text, func(r rune) bool { return r == '\n' || r == '\r' })
	return strings.Join(lines[max(len(lines)-2, 0):], " ")
}

// Transcript collects text from any goroutine.
type Transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
	seen int
}

func (t *Transcript) Write(data []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(data)
}

func (t *Transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

func (t *Transcript) takeUnseen() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	unseen := t.text.String()[t.seen:]
	t.seen = t.text.Len()
	return unseen
}

package ssh

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/system/lazy"
)

const (
	// QuietWait is how long a wait may last before the user is told about it.
	QuietWait = 4 * time.Second
	// turnTimeout is how long a login waits for the login of another command, which may need a second factor.
	turnTimeout = time.Minute
)

// ErrRefused is a failed login that would fail again. Repeating it may lock the user's account.
var ErrRefused = errors.New("the login failed")

// refusal matches what ssh prints when a login is refused. Its exit code is the same as for a host that is down.
var refusal = lazy.Regexp(
	`[^\r\n]*(Permission denied \(|Too many authentication failures|Host key verification failed)[^\r\n]*`)

// Login logs in to a host for a user who may be at a terminal. All sortie commands share one connection to
// the host, which outlives them.
type Login struct {
	Host string
	// Notice tells the user why the login is slow.
	Notice func(format string, values ...any)
	// TerminalCommand is a command by which the user can log in from a terminal. Errors suggest it.
	TerminalCommand string

	announced atomic.Value // the last notice, so that each try during an outage does not repeat it
	private   string       // the folder for sockets and locks
	options   []string
}

// configure adds the options that the user's config leaves open. If the config shares connections, that is kept.
func (l *Login) configure(ctx context.Context) (err error) {
	l.private, err = privateDir()
	if err != nil {
		return err
	}
	config, err := exec.CommandContext(ctx, "ssh", "-G", "-T", "--", l.Host).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return fmt.Errorf("ssh cannot be used for %s: %s", l.Host, lastLines(string(exit.Stderr), 2))
	} else if err != nil {
		return fmt.Errorf("%s is another host, and %w; install OpenSSH", l.Host, err)
	}
	settings := map[string]string{}
	for line := range strings.Lines(string(config)) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		settings[name] = value
	}
	l.options = []string{"-o", "ControlMaster=auto"}
	setDefault := func(name, value string) {
		if slices.Contains([]string{"", "no", "none", "0"}, settings[strings.ToLower(name)]) {
			l.options = append(l.options, "-o", name+"="+value)
		}
	}
	setDefault("ControlPath", `"`+strings.ReplaceAll(l.private, "%", "%%")+`/%C"`)
	setDefault("ControlPersist", "8h")
	setDefault("ServerAliveInterval", "15")
	// With a jump host, the timeout would also count the time that the user spends at its prompt.
	if settings["proxyjump"] == "" && settings["proxycommand"] == "" {
		setDefault("ConnectTimeout", "30")
	}
	return nil
}

// privateDir returns a folder for sockets that give access to the user's accounts, so it must belong to the user
// alone. A socket's path must be short, which rules out TMPDIR.
func privateDir() (string, error) {
	dir := filepath.Join(cmp.Or(os.Getenv("XDG_RUNTIME_DIR"), "/tmp"), fmt.Sprint("sortie-", os.Getuid()))
	_ = os.Mkdir(dir, 0o700)
	var info unix.Stat_t
	err := unix.Lstat(dir, &info)
	if err != nil || info.Mode&unix.S_IFMT != unix.S_IFDIR || info.Mode&0o077 != 0 || int(info.Uid) != os.Getuid() {
		return "", fmt.Errorf("cannot keep ssh's connection in %s, which is not a directory of yours alone; "+
			"set XDG_RUNTIME_DIR to one that is", dir)
	}
	return dir, nil
}

// Connected reports whether there is a connection to share, so that [Login.Open] would not have to log in.
func (l *Login) Connected(ctx context.Context) bool {
	return command(ctx, slices.Concat(l.options, []string{"-O", "check"}), l.Host).Run() == nil
}

// awaitTurn makes commands that start together share the first command's login. The result ends the turn.
func (l *Login) awaitTurn(ctx context.Context) func() {
	lock, err := os.Create(filepath.Join(l.private, fmt.Sprintf("%.8x.lock", sha256.Sum256([]byte(l.Host)))))
	if err != nil {
		return func() {}
	}
	ctx, cancel := context.WithTimeout(ctx, turnTimeout)
	defer cancel()
	defer time.AfterFunc(QuietWait, func() {
		l.Notice("waiting for another sortie command, which is logging in to %s", l.Host)
	}).Stop()
	for errors.Is(unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) && ctx.Err() == nil {
		time.Sleep(10 * time.Millisecond)
	}
	return func() { _ = lock.Close() }
}

// Open starts a shell on the host, and logs in first if there is no connection to share. The function prepare must
// run something in the shell, because only an answer proves that the login has worked. Other commands wait until
// prepare returns, so that only one of them copies sortie.
//
// The shell lasts no longer than ctx. Call stop when the shell is no longer needed.
func (l *Login) Open(ctx context.Context, prepare func(*Shell) error) (_ *Shell, stop func(), _ error) {
	if l.options == nil {
		if err := l.configure(ctx); err != nil {
			return nil, nil, err
		}
	}
	defer l.awaitTurn(ctx)()
	stderr := &Transcript{} // mostly banners, so it is shown only with a prompt, a wait or a failure
	prompts, err := listenForPrompts(l.private, stderr)
	if err != nil {
		return nil, nil, err
	}
	defer prompts.close()

	ctx, kill := context.WithCancel(ctx)
	ssh := command(ctx, slices.Concat(l.options, prompts.options), l.Host, "/bin/sh")
	ssh.Env = append(os.Environ(), prompts.env...)
	ssh.Stderr = stderr
	ssh.SysProcAttr.Pdeathsig = syscall.SIGTERM
	ssh.Cancel = func() error { return ssh.Process.Signal(syscall.SIGTERM) }
	ssh.WaitDelay = 200 * time.Millisecond // the shared connection may hold the pipes open
	shell, err := startShell(ssh)
	if err != nil {
		kill()
		return nil, nil, err
	}
	stop = func() {
		_ = shell.Close()
		defer time.AfterFunc(time.Second, kill).Stop()
		_ = ssh.Wait()
		kill()
	}
	defer context.AfterFunc(ctx, func() { _ = shell.Close() })()
	defer time.AfterFunc(QuietWait, func() {
		if !prompts.asked.Load() && !shell.copying.Load() {
			l.explainWait(stderr)
		}
	}).Stop()
	if err := prepare(shell); err != nil {
		stop()
		return nil, nil, l.explain(err, ssh.ProcessState.ExitCode(), stderr.String(), prompts.unanswered.Load())
	}
	return shell, stop, nil
}

// explainWait shows what ssh has printed, because some sites print an address to visit and ask no question.
func (l *Login) explainWait(stderr *Transcript) {
	text := strings.TrimRight(l.Host+"\n"+stderr.takeUnseen(), "\r\n")
	previous := l.announced.Swap(text)
	if previous != text {
		l.Notice("waiting for ssh %s", text)
	}
}

// explain turns the early end of ssh into advice. It returns any other error as it is.
func (l *Login) explain(err error, code int, stderr string, unanswered bool) error {
	words := lastLines(stderr, 2)
	refused := refusal().FindString(stderr) // a jump host's refusal is not the last line
	if unanswered {
		refused = "ssh asked a question, and no terminal answered"
	}
	switch {
	case !errors.Is(err, errEnded):
		return err
	case unanswered || (code == ownFailure && refused != ""):
		return fmt.Errorf("%w (%s); log in from a terminal with `%s`, and other commands share that connection",
			ErrRefused, refused, l.TerminalCommand)
	case code != ownFailure:
		words = cmp.Or(words, "its shell ended; see that `ssh "+l.Host+" true` works")
		return fmt.Errorf("cannot start sortie on %s: %s", l.Host, words)
	case strings.Contains(words, "Could not resolve"):
		return fmt.Errorf("cannot reach %s (%s); check its name and your network, "+
			"or for a directory on this machine start its path with ./", l.Host, words)
	default:
		words = cmp.Or(words, "the connection was closed")
		return fmt.Errorf("cannot reach %s (%s); see that `ssh %[1]s true` works", l.Host, words)
	}
}

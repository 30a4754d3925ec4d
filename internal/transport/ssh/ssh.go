// Package ssh runs /bin/sh on another host, through the user's own ssh and its config.
//
// There are two ways to get a [Shell]. [Unattended] never prompts, and suits a server. A [Login] passes prompts to
// the user's terminal, and keeps its connection for later commands, so that the user logs in only once.
// [Shell.Install] copies sortie to the host. A host needs only Linux, /bin/sh and the tools of busybox.
package ssh

import (
	"bytes"
	"context"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
)

// ownFailure is the exit code by which ssh tells its own failure from a failure of the remote command.
const ownFailure = 255

// commonOptions override the parts of the user's config that are meant for an interactive shell.
var commonOptions = []string{"-T", "-o", "RemoteCommand=none", "-o", "ClearAllForwardings=yes"}

// command returns an ssh that has a session of its own. Neither it nor the ssh of a jump host can then read
// the terminal, or get a Ctrl-C after which sortie still needs the connection.
func command(ctx context.Context, options []string, host string, remote ...string) *exec.Cmd {
	ssh := exec.CommandContext(ctx, "ssh", slices.Concat(commonOptions, options, []string{"--", host}, remote)...)
	ssh.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return ssh
}

// lastLines joins the last lines of a text into one line. A banner may have made the whole text long.
func lastLines(text string, count int) string {
	lines := strings.FieldsFunc(text, func(r rune) bool { return r == '\n' || r == '\r' })
	return strings.Join(lines[max(len(lines)-count, 0):], " ")
}

// Transcript collects text. Goroutines may share it.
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

// takeUnseen returns the text that it has not returned before.
func (t *Transcript) takeUnseen() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	unseen := t.text.String()[t.seen:]
	t.seen = t.text.Len()
	return unseen
}

package remote

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/provider/ssh"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Subcommand is the hidden command that must call [Serve].
const Subcommand = "relay"

// mark starts each answer, which follows whatever the login shell's own files print.
const mark = "sortie-answer:"

// The shell reads ahead, so nothing is sent after a script until that has answered.
const (
	surveyScript = `cd; echo; echo ` + mark + ` "$(uname -m)" ` + ssh.CacheDir + `/*/sortie`
	// receiveScript takes the folder and the size. Login nodes share a home, so none must see half a file.
	receiveScript = `mkdir -p %[1]s || exit; part=%[1]s/part-$(uname -n)-$$; echo ` + mark + `; head -c %[2]d >"$part" && ` +
		`test $(wc -c <"$part") -eq %[2]d && chmod 755 "$part" && mv "$part" %[1]s/sortie || { rm -f "$part"; exit 1; }; echo ` + mark
	// installedScript is for a host that none of our binaries runs on.
	installedScript = `echo ` + mark + ` "$(echo 'command -v sortie' | "$SHELL" -l 2>/dev/null | grep '^/.*/sortie$' | tail -n 1)"`
)

var errEnded = errors.New("ssh has ended")

// shell is the /bin/sh that ssh runs over there, until it becomes the relay.
type shell struct {
	*bufio.Reader
	io.WriteCloser
	output  io.Closer
	copying atomic.Bool
}

func startShell(command *exec.Cmd) (*shell, error) {
	in, err := command.StdinPipe()
	if err != nil {
		return nil, err
	}
	out, err := command.StdoutPipe()
	if err != nil {
		return nil, err
	}
	return &shell{Reader: bufio.NewReader(out), WriteCloser: in, output: out}, command.Start()
}

func (s *shell) Close() error { return errors.Join(s.WriteCloser.Close(), s.output.Close()) }

// ask runs a line of shell text. With the braces, nothing runs if the link breaks halfway.
func (s *shell) ask(script string) (string, error) {
	if _, err := fmt.Fprintf(s, "{ %s; }\n", script); err != nil {
		return "", errEnded
	}
	return s.answer()
}

func (s *shell) answer() (string, error) {
	for {
		line, err := s.ReadString('\n')
		if err != nil {
			return "", errEnded
		}
		if answer, ok := strings.CutPrefix(line, mark); ok {
			return strings.TrimSpace(answer), nil
		}
	}
}

// startRelay runs this very sortie over there where it can, so that the two ends agree and nothing
// needs installing. It calls settled once another command would have neither to log in nor to copy.
func (s *shell) startRelay(via *sshCommand, settled func()) error {
	survey, err := s.ask(surveyScript)
	if err != nil {
		return err
	}
	program, err := s.install(via, survey)
	if settled(); err != nil {
		return err
	}
	spoken, err := s.ask("exec " + program + " " + Subcommand)
	if err == nil && spoken != protocol {
		return fmt.Errorf("%s on %s is of another release than this sortie; install the same one on both", program, via.address.Host)
	}
	return err
}

// install returns shell text for the program.
func (s *shell) install(via *sshCommand, survey string) (string, error) {
	machine, cached, _ := strings.Cut(survey, " ")
	binary, missing := ssh.OpenBinary(machine)
	if missing != nil {
		path, err := s.ask(installedScript)
		if err == nil && path == "" {
			err = fmt.Errorf("%s is %s, which this sortie does not run on; install sortie there, on the PATH of your login shell", via.address.Host, machine)
		}
		return provider.QuotePOSIX(path), err
	}
	defer binary.Close()
	program := `"$PWD"/` + binary.Folder + "/sortie"
	if slices.Contains(strings.Fields(cached), binary.Folder+"/sortie") {
		return program, nil
	}
	s.copying.Store(true)
	via.notice("copying sortie (%s) to %s:%s, once", task.FormatBytes(binary.Size()), via.address.Host, ssh.CacheDir)
	if _, err := s.ask(fmt.Sprintf(receiveScript, binary.Folder, binary.Size())); err != nil {
		return "", err
	}
	if _, err := io.Copy(s, binary); err != nil {
		return "", errEnded
	}
	_, err := s.answer()
	return program, err
}

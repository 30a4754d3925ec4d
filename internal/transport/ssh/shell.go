package ssh

import (
	"bufio"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/sortie-hpc/sortie/internal/system/binaries"
)

// Mark starts a line that comes from sortie's own script. The files of the login shell may print other lines.
const Mark = "sortie-answer:"

// CacheDir is under the remote home directory. It holds a folder for each binary that was copied there.
const CacheDir = ".cache/sortie"

// errEnded says that ssh or the remote shell has exited. The exit code and the standard error say why.
var errEnded = errors.New("ssh has ended")

// Shell is a /bin/sh on another host. Reading and writing it reach its standard output and input.
type Shell struct {
	*bufio.Reader
	io.WriteCloser
	output  io.Closer
	copying atomic.Bool // Install has begun a copy, which explains any wait
}

func startShell(ssh *exec.Cmd) (*Shell, error) {
	in, err := ssh.StdinPipe()
	if err != nil {
		return nil, err
	}
	out, err := ssh.StdoutPipe()
	if err != nil {
		return nil, err
	}
	return &Shell{Reader: bufio.NewReader(out), WriteCloser: in, output: out}, ssh.Start()
}

// Close closes both pipes, which ends the remote shell and any call that waits for it.
func (s *Shell) Close() error { return errors.Join(s.WriteCloser.Close(), s.output.Close()) }

// Run runs shell text, and returns what it printed. If the text fails, the shell exits.
// The text travels on standard input, so the login shell never parses it, and no process's arguments show it.
func (s *Shell) Run(script string) (string, error) {
	const mark, exitIfFailed = "echo; echo " + Mark, `code=$?; [ $code = 0 ] || exit $code`
	_, err := s.Begin(mark + "; {\n" + script + "\n} </dev/null; " + exitIfFailed + "; " + mark)
	if err != nil {
		return "", err
	}
	output, _, err := s.readToMark()
	return output, err
}

// Begin starts shell text that prints a line with [Mark], and returns the rest of that line. The text may then
// read standard input. A shell reads ahead, so nothing may be written to it before Begin has returned.
func (s *Shell) Begin(script string) (string, error) {
	// With the braces, nothing runs if the connection breaks halfway.
	if _, err := fmt.Fprintf(s, "{ %s; }\n", script); err != nil {
		return "", errEnded
	}
	_, rest, err := s.readToMark()
	return rest, err
}

// readToMark returns the output before the next marked line, and the rest of that line.
func (s *Shell) readToMark() (before, rest string, err error) {
	for {
		line, err := s.ReadString('\n')
		if err != nil {
			return "", "", errEnded
		}
		if rest, marked := strings.CutPrefix(line, Mark); marked {
			return strings.TrimSpace(before), strings.TrimSpace(rest), nil
		}
		before += line
	}
}

// surveyScript prints the host's architecture, and then the binaries that the host has.
const surveyScript = `cd; uname -m; echo ` + CacheDir + `/*/sortie`

// receiveScript takes a folder, a unique suffix and a size. Hosts may share a home directory, so the file gets
// its name only when it is whole.
const receiveScript = `mkdir -p %[1]s || exit; part=%[1]s/part-%[2]s; echo ` + Mark + `
head -c %[3]d >$part && test $(wc -c <$part) -eq %[3]d && chmod 755 $part && mv $part %[1]s/sortie ||
	{ rm -f $part; exit 1; }
echo ` + Mark

// NoBinaryError says that this host has no sortie for the architecture of the other host.
type NoBinaryError struct {
	error
	Machine string // as `uname -m` prints it
}

// Install copies this release of sortie to the host, unless it is there already, and returns shell text for its
// path. Before a copy it calls copying with the size.
func (s *Shell) Install(copying func(bytes int64)) (string, error) {
	survey, err := s.Run(surveyScript)
	if err != nil {
		return "", err
	}
	machine, cached, _ := strings.Cut(survey, "\n")
	binary, err := binaries.Open(machine)
	if err != nil {
		return "", NoBinaryError{err, machine}
	}
	defer binary.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, binary); err != nil {
		return "", err
	}
	folder := fmt.Sprintf("%s/%.8x", CacheDir, hash.Sum(nil))
	path := `"$HOME"/` + folder + "/sortie"
	if slices.Contains(strings.Fields(cached), folder+"/sortie") {
		return path, nil
	}
	s.copying.Store(true)
	copying(binary.Size())
	if _, err := s.Begin(fmt.Sprintf(receiveScript, folder, rand.Text(), binary.Size())); err != nil {
		return "", err
	}
	if _, err := io.Copy(s, io.NewSectionReader(binary, 0, binary.Size())); err != nil {
		return "", errEnded
	}
	_, _, err = s.readToMark()
	return path, err
}

package clusterdir

import (
	"bufio"
	"context"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/system/self"
)

const (
	// ProbeArgument makes this program call [RunProbe] on the directory that follows it.
	ProbeArgument = "--probe-directory"
	// maxLinks is where Linux, too, takes a chain of symbolic links for a loop.
	maxLinks = 40
)

// Probe tries the directory in a child process, because a process with a thread in a hung file
// system may be unable to exit. The channel gives the directory's path, and gives it again after each
// symbolic link that is followed. It closes once the directory has answered, or if no child can start.
// The end of ctx kills the child.
func (d Dir) Probe(ctx context.Context) <-chan string {
	paths := make(chan string, maxLinks+1)
	child, out, err := startProbe(ctx, d)
	if err != nil {
		close(paths)
		return paths
	}
	go func() {
		for lines := bufio.NewReader(out); ; {
			path, err := lines.ReadString(0)
			if err != nil {
				break
			}
			paths <- strings.TrimSuffix(path, "\x00")
		}
		close(paths)
		_ = child.Wait()
	}()
	return paths
}

func startProbe(ctx context.Context, d Dir) (*exec.Cmd, io.Reader, error) {
	program, argv, err := self.Command(ProbeArgument, string(d))
	if err != nil {
		return nil, nil, err
	}
	child := exec.CommandContext(ctx, program, argv[1:]...)
	out, err := child.StdoutPipe()
	if err != nil {
		return nil, nil, err
	}
	return child, out, child.Start()
}

// RunProbe is the child of [Dir.Probe]. It reads what a command needs to find the server.
func RunProbe(d Dir, out io.Writer) {
	resolve(string(d), func(path string) { _, _ = io.WriteString(out, path+"\x00") })
	if access, err := d.Access(); err == nil {
		d.Describes(access)
	}
}

// resolve follows the symbolic links in an absolute path. Unlike [filepath.EvalSymlinks] it tells
// how far it has come before each step that may hang, and it takes a path that does not exist.
func resolve(path string, progress func(path string)) string {
	progress(path)
	done, rest := "/", strings.Split(path, "/")
	for links := 0; len(rest) > 0; {
		next := filepath.Join(done, rest[0])
		rest = rest[1:]
		target, err := os.Readlink(next)
		if err != nil || links == maxLinks {
			done = next
			continue
		}
		links++
		if filepath.IsAbs(target) {
			done = "/"
		}
		rest = append(strings.Split(target, "/"), rest...)
		for len(rest) > 0 && rest[0] == ".." {
			done, rest = filepath.Dir(done), rest[1:]
		}
		progress(strings.TrimSuffix(done, "/") + "/" + joinNames(rest))
	}
	return done
}

// joinNames keeps each "..", whose meaning depends on whether the name before it is a link.
func joinNames(names []string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return name == "" || name == "."
	}), "/")
}

// Package binaries finds, on this host, the sortie binary for a node of any architecture. That is either
// the running program, or the file sortie-linux-GOARCH beside it. Start with [Open].
package binaries

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/sortie-hpc/sortie/internal/system/posix"
)

// Architectures maps what `uname -m` prints to Go's name, for each architecture that sortie is built for.
var Architectures = map[string]string{"x86_64": "amd64", "aarch64": "arm64"}

// Path returns where the binary for an architecture belongs. The file need not exist.
func Path(goarch string) (string, error) {
	self, err := os.Executable()
	if err != nil || goarch == runtime.GOARCH {
		return self, err
	}
	return filepath.Join(filepath.Dir(self), "sortie-linux-"+goarch), nil
}

// File is an open binary.
type File struct {
	*io.SectionReader
	io.Closer
}

// Open opens the binary for a node on which `uname -m` prints machine.
func Open(machine string) (*File, error) {
	machine = strings.TrimSpace(machine)
	goarch := cmp.Or(Architectures[machine], machine)
	path, err := Path(goarch)
	if err != nil {
		return nil, err
	}
	info, err := os.Stat(path)
	if err != nil {
		return nil, fmt.Errorf(howToBuild, goarch, posix.Quote(path))
	}
	file, err := os.Open(path)
	return &File{io.NewSectionReader(file, 0, info.Size()), file}, err
}

const howToBuild = "there is no sortie for %[1]s nodes; copy the release's sortie-linux-%[1]s to %[2]s, " +
	"build one in the source tree with `CGO_ENABLED=0 GOOS=linux GOARCH=%[1]s go build -o %[2]s ./cmd/sortie`, " +
	"or set the pool's binary to the path of one on the nodes"

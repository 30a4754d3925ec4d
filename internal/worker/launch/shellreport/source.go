package shellreport

import (
	"crypto/rand"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/worker/node/scratch"
)

// Source makes the pipe when a shell first needs it, and again if a cleaner of /tmp removes it. It is safe for
// concurrent use.
type Source struct {
	Folder scratch.Folder

	latest   atomic.Pointer[Pipe]
	complain sync.Once
}

// Open returns the pipe, and the path by which a shell reaches it. It returns nil if the pipe cannot be made. A failing
// command still fails its task then, but the message cannot name the command.
func (s *Source) Open(inContainer bool) (p *Pipe, path string) {
	p = s.latest.Load()
	if p == nil || !p.reachable(inContainer) {
		fresh, err := s.make()
		if err != nil {
			s.complain.Do(func() {
				log.Printf("%v, so a failed task cannot name its command; check $TMPDIR on this node", err)
			})
			return nil, ""
		}
		p = fresh
		s.latest.Store(p) // the last one stays open for the shells that have it
	}
	if p.lasting != "" && !inContainer {
		return p, p.lasting
	}
	return p, p.path
}

func (s *Source) make() (*Pipe, error) {
	if err := s.Folder.Make(""); err != nil {
		return nil, err
	}
	p, err := open(filepath.Join(string(s.Folder), "shell-reports-"+rand.Text()))
	if err != nil {
		return nil, err
	}
	// Children may look into this process only if it is dumpable.
	dumpable, _ := unix.PrctlRetInt(unix.PR_GET_DUMPABLE, 0, 0, 0, 0)
	if lasting := fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), p.fd); dumpable == 1 && p.isAt(lasting) {
		p.lasting = lasting
	}
	return p, nil
}

func (p *Pipe) reachable(inContainer bool) bool {
	return (p.lasting != "" && !inContainer) || p.isAt(p.path)
}

func (p *Pipe) isAt(path string) bool {
	own, closed := p.file.Stat()
	found, err := os.Stat(path)
	return closed == nil && err == nil && os.SameFile(own, found)
}

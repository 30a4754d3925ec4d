package cluster

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/sortie-hpc/sortie/internal/provider/allocation"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

// launcherExitTimeout is how long the launcher has to end by itself once its workers have left.
const launcherExitTimeout = 5 * time.Second

// nodeWorkers is the launcher that runs a worker on each node of an allocation.
type nodeWorkers struct {
	command *exec.Cmd
	running context.Context // ends when the launcher has exited
}

func startOnNodes(
	ctx context.Context, job *allocation.Allocation, access *wire.Access, log *os.File,
) (*nodeWorkers, error) {
	command, err := job.Workers(ctx, access)
	if err == nil {
		command.Stdout, command.Stderr = log, log
		command.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // so that Ctrl-C reaches only this process
		err = command.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("cannot start workers in %s: %w; pass --local-workers 1 to stay on this host",
			job.Name, err)
	}
	running, exited := context.WithCancel(context.Background())
	go func() {
		_ = command.Wait()
		exited()
	}()
	return &nodeWorkers{command, running}, nil
}

func (n *nodeWorkers) ended() bool { return n != nil && n.running.Err() != nil }

// wait returns when the launcher has ended. SIGTERM makes srun or pbsdsh end the processes that it started.
func (n *nodeWorkers) wait() {
	if n == nil {
		return
	}
	for _, signal := range []os.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		select {
		case <-n.running.Done():
			return
		case <-time.After(launcherExitTimeout):
			_ = n.command.Process.Signal(signal)
		}
	}
}

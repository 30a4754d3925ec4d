// Package local starts workers on the server's own host, as plain [Workers] or as the blocks of a pool ([Kind]).
// Each runs in a session of its own, so that it outlives the server and the terminal.
package local

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
)

// Workers says how many workers to keep, and the size of each. A size that is 0 or nil means an equal
// share of the machine.
type Workers struct {
	Count int   `json:"count"`
	CPUs  int   `json:"cpus,omitempty"`
	GPUs  *int  `json:"gpus,omitempty"`
	Mem   int64 `json:"mem,omitempty"`
}

// Start starts one of the workers, numbered from 1. The caller must wait for it.
func (w Workers) Start(dir clusterdir.Dir, number int) (*exec.Cmd, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	log, err := dir.OpenLog()
	if err != nil {
		return nil, err
	}
	defer log.Close()
	command := exec.Command(self,
		"worker", "--dir", string(dir), fmt.Sprint("--local=", number), fmt.Sprint("--sharing=", w.Count))
	if w.CPUs > 0 {
		command.Args = append(command.Args, fmt.Sprint("--cpus=", w.CPUs))
	}
	if w.GPUs != nil {
		command.Args = append(command.Args, fmt.Sprint("--gpus=", *w.GPUs))
	}
	if w.Mem > 0 {
		command.Args = append(command.Args, fmt.Sprintf("--mem=%dK", (w.Mem+1023)>>10))
	}
	command.Dir = "/"
	command.Stdout, command.Stderr = log, log
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return command, command.Start()
}

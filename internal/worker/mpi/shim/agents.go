package shim

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/system/inherit"
)

// The sortie binary acts as an agent, or as $SORTIE_MPIEXEC, under these names. Launchers and
// scripts want one word for a program.
const (
	AgentName   = "sortie-agent"
	MpiexecName = "sortie-mpiexec"
)

// Agent stands in for rsh: the worker on the host runs the command.
func Agent(args []string) (Reply, error) {
	host := slices.IndexFunc(args, func(arg string) bool { return !strings.HasPrefix(arg, "-") })
	if host < 0 {
		return Reply{}, errors.New("usage: " + AgentName + " HOST COMMAND")
	}
	command := strings.Join(args[host+1:], " ")
	if command == "echo $SHELL" { // Open MPI asks which shell to write for
		_, err := fmt.Println("/bin/bash")
		return Reply{}, err
	}
	return (&Request{Host: args[host], Argv: []string{"/bin/sh", "-c", command}}).Send(0)
}

// Mpiexec asks the workers to start the ranks of a task that is a script.
func Mpiexec(args []string) (Reply, error) {
	dir, err := os.Getwd()
	if err != nil {
		return Reply{}, err
	}
	own, _ := json.Marshal(inherit.Own()) // strings and numbers cannot fail
	return (&Request{Argv: args, Env: os.Environ(), Dir: dir, Settings: string(own)}).Send(0, 0, 1, 2)
}

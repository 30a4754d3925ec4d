package shim

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"

	"github.com/sortie-hpc/sortie/internal/system/self"
)

func init() {
	if len(os.Args) != 3 || os.Args[1] != self.ShimArgument {
		return
	}
	farewell, err := shim(os.Args[2])
	if err != nil {
		farewell = Reply{Code: 1, Message: err.Error()}
	}
	if farewell.Message != "" {
		fmt.Fprintln(os.Stderr, "sortie:", farewell.Message)
	}
	os.Exit(farewell.Code)
}

// shim stands in for a rank. It hands over its environment, and the descriptors that this names.
func shim(rankText string) (Reply, error) {
	rank, err := strconv.Atoi(rankText)
	if err != nil {
		return Reply{}, errors.New("the launcher gave this process no rank; name the right one with --mpi")
	}
	visit := Request{Rank: rank, Env: os.Environ()}
	var descriptors []int
	for _, variable := range visit.Env {
		name, list, _ := strings.Cut(variable, "=")
		if !strings.HasSuffix(name, "_FD") || (!strings.HasPrefix(name, "PMI") && !strings.HasPrefix(name, "PALS")) {
			continue
		}
		for number := range strings.SplitSeq(list, ",") {
			if fd, _ := strconv.Atoi(number); fd > 2 && inherited(fd) && len(descriptors) < MaxDescriptors {
				visit.Variables, descriptors = append(visit.Variables, name), append(descriptors, fd)
			}
		}
	}
	for part, count := range strings.Split(os.Getenv(LayoutVariable), ",") {
		ranks, _ := strconv.Atoi(count)
		if rank -= ranks; rank < 0 {
			return visit.Send(part, descriptors...)
		}
	}
	return Reply{}, fmt.Errorf("the task has no rank %s; take any count of ranks out of the pool's mpi_args", rankText)
}

// inherited tells a descriptor that came with the process from one that is closed, or Go's own.
func inherited(fd int) bool {
	flags, _, errno := syscall.Syscall(syscall.SYS_FCNTL, uintptr(fd), syscall.F_GETFD, 0)
	return errno == 0 && flags&syscall.FD_CLOEXEC == 0
}

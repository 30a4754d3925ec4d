package shim

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"

	"github.com/sortie-hpc/sortie/internal/transport/unixmsg"
)

// Rank stands in for a rank. It sends the worker its environment, and the PMI descriptors that the environment names.
func Rank(rankText string) (Reply, error) {
	rank, err := strconv.Atoi(rankText)
	if err != nil {
		return Reply{}, errors.New("the launcher gave this process no rank; name the right one with --mpi")
	}
	request := Request{Rank: rank, Env: os.Environ()}
	var descriptors []int
	for _, variable := range request.Env {
		name, list, _ := strings.Cut(variable, "=")
		if !strings.HasSuffix(name, "_FD") || (!strings.HasPrefix(name, "PMI") && !strings.HasPrefix(name, "PALS")) {
			continue
		}
		for number := range strings.SplitSeq(list, ",") {
			if fd, _ := strconv.Atoi(number); fd > 2 && inherited(fd) && len(descriptors) < unixmsg.MaxDescriptors {
				request.Variables = append(request.Variables, name)
				descriptors = append(descriptors, fd)
			}
		}
	}
	for part, count := range strings.Split(os.Getenv(LayoutVariable), ",") {
		ranks, _ := strconv.Atoi(count)
		rank -= ranks
		if rank < 0 {
			return request.Send(part, descriptors...)
		}
	}
	return Reply{}, fmt.Errorf("the task has no rank %s; take any count of ranks out of the pool's mpi_args", rankText)
}

// inherited tells a descriptor that came with the process from one that is closed, or Go's own.
func inherited(fd int) bool {
	flags, _, errno := syscall.Syscall(syscall.SYS_FCNTL, uintptr(fd), syscall.F_GETFD, 0)
	return errno == 0 && flags&syscall.FD_CLOEXEC == 0
}

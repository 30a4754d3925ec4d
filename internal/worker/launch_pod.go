package worker

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/sortie-hpc/sortie/internal/system/program"
)

// checkLasting refuses files that would be written into a pod's image, and so would go with the pod.
func (w *worker) checkLasting(l *launch) error {
	if os.Getenv("KUBERNETES_SERVICE_HOST") == "" {
		return nil
	}
	cwd, paths := l.cwd, append([]string{l.command.Stdout, l.command.Stderr}, l.command.Creates...)
	return w.tryFiles(l.attempt, cwd, func() error { return checkDevices(cwd, paths) })
}

func checkDevices(cwd string, paths []string) error {
	for _, path := range paths {
		if _, stream := ownStreams[path]; path != "" && !stream && deviceOf(program.Within(cwd, path)) == deviceOf("/") {
			return fmt.Errorf("%s would be lost with its pod; put it on one of the pool's volumes, "+
				"or leave output to sortie", program.Within(cwd, path))
		}
	}
	return nil
}

// deviceOf tells the file system that holds a path, or would hold it.
// It asks a folder, as a file of an overlay shows the device of its layer.
func deviceOf(path string) uint64 {
	var info syscall.Stat_t
	for (syscall.Stat(path, &info) != nil || info.Mode&syscall.S_IFMT == syscall.S_IFREG) && path != filepath.Dir(path) {
		path = filepath.Dir(path)
	}
	return info.Dev
}

package launch

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/sortie-hpc/sortie/internal/creates/origin"
	"github.com/sortie-hpc/sortie/internal/system/program"
)

// checkPodFiles refuses output files and results that would be written into a pod's image, and so be lost with the pod.
func (l *Launch) checkPodFiles() error {
	if !l.Attempt.Host.OwnEnv || os.Getenv("KUBERNETES_SERVICE_HOST") == "" {
		return nil
	}
	cwd := l.Cwd
	paths := append([]string{l.Command.Stdout, l.Command.Stderr}, l.Command.Creates...)
	if !filepath.IsAbs(l.Command.Cwd) {
		paths = slices.DeleteFunc(paths, origin.Travels)
	}
	return l.Attempt.TryFiles(cwd, func() error {
		for _, path := range paths {
			_, isStream := ownStreams[path]
			if whole := program.Within(cwd, path); path != "" && !isStream && deviceOf(whole) == deviceOf("/") {
				return fmt.Errorf("%s would be lost with its pod; put it on one of the pool's volumes, "+
					"or give a relative path, which comes back to you", whole)
			}
		}
		return nil
	})
}

// deviceOf returns the device of the file system that holds a path, or would hold it.
// It asks a folder, because a file in an overlay shows the device of its layer.
func deviceOf(path string) uint64 {
	var info syscall.Stat_t
	for {
		err := syscall.Stat(path, &info)
		if (err == nil && info.Mode&syscall.S_IFMT != syscall.S_IFREG) || path == filepath.Dir(path) {
			return info.Dev
		}
		path = filepath.Dir(path)
	}
}

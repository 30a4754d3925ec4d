// Package taskfiles looks at the files that a task names: its container image and its script. The submitter checks
// them before it submits and the worker checks them again, so this package imports nothing of either.
package taskfiles

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

var imageExtensions = []string{".sif", ".simg", ".img", ".sqsh"}

// IsImagePath reports whether an image's name can only mean a file or a folder, and not an image in a registry.
func IsImagePath(image string) bool {
	return filepath.IsAbs(image) || strings.HasPrefix(image, ".") || strings.HasSuffix(image, "/") ||
		!strings.Contains(image, ":") && slices.Contains(imageExtensions, filepath.Ext(image))
}

// FindImage looks for an image in each directory. It returns "" for a name that may belong to a registry, and an error
// for a path that is missing.
func FindImage(image string, dirs ...string) (string, error) {
	for _, dir := range dirs {
		file := image
		if !filepath.IsAbs(file) {
			file = filepath.Join(dir, image)
		}
		info, err := os.Stat(file)
		if errors.Is(err, os.ErrPermission) && IsImagePath(image) {
			return "", fmt.Errorf("cannot read the image: %w", err)
		}
		// A folder of sources often has the name of the image that was built from it.
		if err == nil && (IsImagePath(image) || info.Mode().IsRegular() || isRootFileSystem(file)) {
			return file, nil
		}
	}
	if IsImagePath(image) {
		return "", fmt.Errorf("there is no image %s; check its path, which every node must see", image)
	}
	return "", nil
}

func isRootFileSystem(dir string) bool {
	_, err := os.Lstat(filepath.Join(dir, "bin", "sh"))
	return err == nil
}

// ReadStart returns the first bytes of a regular file, or as many of them as can be read.
func ReadStart(path string, limit int64) string {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, limit))
	return string(text)
}

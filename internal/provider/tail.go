package provider

import (
	"io"
	"os"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/system/disk"
)

// The limits keep a tail short enough to read in a status, and long enough for a Python traceback.
const (
	tailLines = 20
	tailBytes = 4 << 10
)

// fileTimeout keeps a hung file system from holding up the release of blocks.
const fileTimeout = 3 * time.Second

// Tail returns the last lines of a file, or "" if it cannot be read.
func Tail(path string) string {
	return disk.Within(fileTimeout, func() string { return readTail(path) })
}

func readTail(path string) string {
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	_, _ = file.Seek(-tailBytes, io.SeekEnd) // a shorter file stays at its start
	text, _ := io.ReadAll(io.LimitReader(file, tailBytes))
	return lastLines(string(text))
}

func lastLines(text string) string {
	lines := strings.Split(strings.TrimSpace(text[max(len(text)-tailBytes, 0):]), "\n")
	return strings.ToValidUTF8(strings.Join(lines[max(len(lines)-tailLines, 0):], "\n"), "\uFFFD")
}

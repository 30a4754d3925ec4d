package blobs

import (
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"strings"
)

// A blob may lie for months before it is read, and may be damaged meanwhile. Its checksum is the end of its name,
// because a second file would cost an inode.
const checksumMark = ".crc-"

func checksumOf(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	sum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	_, err = io.CopyBuffer(sum, struct{ io.Reader }{file}, make([]byte, 256<<10))
	return fmt.Sprintf("%08x", sum.Sum32()), err
}

// WithChecksum adds the checksum of a file to the name of the blob that it will become.
// It leaves the name as it is if the file cannot be read, which whoever stores it finds out too.
func WithChecksum(name, path string) string {
	sum, err := checksumOf(path)
	if err != nil {
		return name
	}
	return name + checksumMark + sum
}

// WithDataChecksum is [WithChecksum] for a blob whose content is in memory.
func WithDataChecksum(name string, data []byte) string {
	return fmt.Sprintf("%s%s%08x", name, checksumMark, crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)))
}

// WithoutChecksum returns the name that a blob had before its checksum was added.
func WithoutChecksum(name string) string {
	plain, _, _ := strings.Cut(name, checksumMark)
	return plain
}

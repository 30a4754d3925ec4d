package blobs

import (
	"fmt"
	"hash/crc32"
	"io"
	"os"
)

// A result's blob may lie for months before it is read. Its name ends in its checksum, as a second file would cost an inode.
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

package blobs

import (
	"crypto/sha256"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"strings"
)

// A user's file travels between nodes as a value too, but never becomes a blob: the server reads it where it is.
const filePrefix = "file-"

// IsFile reports whether a value is the content of a user's file.
func IsFile(name string) bool { return strings.HasPrefix(name, filePrefix) }

// NameOfFile names a file by its content, so that the server and the node that made the file agree on its name.
func NameOfFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	digest, checksum := sha256.New(), crc32.New(crc32.MakeTable(crc32.Castagnoli))
	_, err = io.Copy(io.MultiWriter(digest, checksum), file)
	return fmt.Sprintf("%s%x%s%08x", filePrefix, digest.Sum(nil), checksumMark, checksum.Sum32()), err
}

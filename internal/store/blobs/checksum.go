package blobs

import (
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"io"
	"os"
	"runtime/debug"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/system/disk"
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

// Checked returns a reader of a blob's content that fails with [disk.ErrDamaged] at the end, unless the content has
// had a size, and the checksum that the blob's name gives, if any.
func Checked(name string, size int64, content io.Reader) io.Reader {
	c := &checked{content: content, name: name, left: size}
	if _, want, hasSum := strings.Cut(name, checksumMark); hasSum {
		c.want, c.sum = want, crc32.New(crc32.MakeTable(crc32.Castagnoli))
	}
	return c
}

type checked struct {
	content    io.Reader
	name, want string
	sum        hash.Hash32 // nil if the name has no checksum
	left       int64
}

// Read holds back the last bytes of a damaged blob, because a caller that knows the size need not read on to the end.
func (c *checked) Read(into []byte) (int, error) {
	n, err := c.content.Read(into)
	c.left -= int64(n)
	if c.sum != nil {
		c.sum.Write(into[:n])
	}
	if c.left > 0 && !errors.Is(err, io.EOF) {
		return n, err
	}
	if c.left != 0 || (c.sum != nil && fmt.Sprintf("%08x", c.sum.Sum32()) != c.want) {
		return 0, fmt.Errorf("the value %s has changed since it was written, so %w", c.name, disk.ErrDamaged)
	}
	return n, err
}

// WithMappedChecksum is [WithChecksum] for a file on the node that has just been written, which it need not copy.
func WithMappedChecksum(name string, file *os.File, size int64) (result string) {
	data, err := unix.Mmap(int(file.Fd()), 0, int(size), unix.PROT_READ, unix.MAP_SHARED|unix.MAP_POPULATE)
	if err != nil {
		return WithChecksum(name, file.Name())
	}
	// A disk that fails must not kill the process.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		_ = unix.Munmap(data)
		if recover() != nil {
			result = name
		}
	}()
	return WithDataChecksum(name, data)
}

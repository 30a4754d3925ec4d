package disk

import "golang.org/x/sys/unix"

// Medium is what holds the files of a file system.
type Medium int

// The media. Unknown covers network file systems, and overlays, whose files may be anywhere.
const (
	Unknown Medium = iota
	Memory
	LocalDisk
)

// MediumOf tells the medium of a path by the type of its file system.
func MediumOf(path string) Medium {
	const zfs = 0x2fc12fc1
	var system unix.Statfs_t
	if unix.Statfs(path, &system) != nil {
		return Unknown
	}
	switch uint32(system.Type) {
	case unix.TMPFS_MAGIC, unix.RAMFS_MAGIC:
		return Memory
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC, zfs:
		return LocalDisk
	default:
		return Unknown
	}
}
